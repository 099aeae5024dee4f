from tests.e2e.cluster import eventually, gated, python


def test_a_node_is_drained_emptied_and_resumed(cluster, tmp_path):
    [node] = cluster.client.nodes()
    stays = cluster.running(gated(tmp_path, "stays"), restart="never")
    leaves = cluster.running(gated(tmp_path, "leaves"), restart="early")

    shown = cluster.cli("drain", node.name, "--reason", "new fan", "--evict")
    assert "draining: new fan" in shown.stdout, shown.stderr
    eventually(lambda: cluster.client.job(leaves).reason_code == "drained")
    assert cluster.client.job(stays).state == "running"

    cluster.start("drain", "drain", node.name, "--wait")
    cluster.wait_for_log("drain", "still running there: 1")
    for name in ("stays", "leaves"):
        (tmp_path / f"{name}.go").touch()
    assert cluster.processes.pop("drain").wait(60) == 0
    assert [cluster.client.job(job).state for job in (stays, leaves)] == ["succeeded", "queued"]

    assert cluster.json("resume", node.name)["drained"] == ""
    assert cluster.client.wait(leaves, 60).attempts == 2

    drained = cluster.client.drain(node.name, gpu=0)
    assert [bool(gpu.drained) for gpu in drained.gpus] == [True, False]
    assert cluster.run(python("pass")).history[0].place.indices == (1,)

    typo = cluster.cli("drain", f"{node.name}x")
    assert (typo.returncode, node.name in typo.stderr) == (2, True)
