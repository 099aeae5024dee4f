"""A real disk that fills. `test_disk.py` runs these in a mount namespace of their own."""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.e2e.cluster import EMULATED, Cluster, eventually
from tests.services.agent.rig import ADA, running_node, tmpfs, until

WAITS = "echo ready; until [ -e go ]; do sleep 0.02; done"


@pytest.fixture
def disk(folder):
    (folder / "disk").mkdir()
    with tmpfs(folder / "disk", "32m") as disk:
        yield disk


def fill(disk):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(b"x" * 2**16)
    assert shutil.disk_usage(disk).free == 0


async def test_endless_output_leaves_room_for_other_jobs(folder, disk):
    async with running_node(disk, folder / "bus") as node:
        await node.add_tenant("ada", ADA)
        endless = await node.running("echo ready; exec yes", tenant="ada")
        await until(lambda: b"are left out" in Path(endless.log_file).read_bytes())
        assert await node.printed("echo unharmed", gpu=1) == "unharmed\n"
        assert Path(endless.log_file).stat().st_size <= 4 * 2**20


async def test_jobs_stop_and_report_on_a_full_disk_and_none_starts(folder, disk):
    async with running_node(disk, folder / "bus") as node:
        talks = await node.running(f"{WAITS}; seq 9999 && echo last words; exit 3", workdir=str(folder))
        stubborn = await node.running("trap '' TERM; echo ready; exec sleep 600", gpu=1)
        fill(disk)
        await until(lambda: not (node.state / "ballast").exists())
        fill(disk)
        refused = await node.run("true", gpu=2)
        assert (refused.outcome, "is full; delete" in refused.reason) == ("unplaced", True)

        await node.down()
        (folder / "go").touch()
        await until((node.folder_of(talks.attempt) / "exit.json").exists)
        fill(disk)
        await node.up()
        assert (await node.ended(talks.attempt)).exit_code == 3
        assert (await node.shipped(talks.attempt)).endswith("9999\nlast words\n")
        for grace_s in (600, 0):
            await node.stop(stubborn.attempt, grace_s)
        assert (await node.ended(stubborn.attempt)).outcome == "cancelled"

        (disk / "filler").unlink()
        assert await node.printed("echo again") == "again\n"


async def test_a_disk_without_room_for_more_files_is_full_too(folder, disk):
    subprocess.run(["mount", "-o", "remount,nr_inodes=100", disk], check=True)
    async with running_node(disk, folder / "bus") as node:
        assert "is full" in node.inventory.gpus[0].problem


def test_dev_names_a_full_disk_as_the_cause(folder, disk):
    with Cluster(str(disk / "state"), folder) as cluster:
        cluster.state = disk / "state"
        cluster.start_dev().kill("dev")
        (cluster.state / "ballast").unlink()
        fill(disk)
        for state in ("state", "new"):
            done = cluster.cli("dev", *EMULATED, "--state", str(disk / state))
            assert (done.returncode, "free some space" in done.stderr) == (2, True), done.stderr


def test_a_job_that_fills_the_embedded_buses_own_disk_is_seen_to_fail(folder, disk):
    with Cluster(str(disk / "state"), folder) as cluster:
        cluster.state = disk / "state"
        job = cluster.start_dev().run(["dd", "if=/dev/zero", "of=filler", "bs=1M"], workdir=disk)
        assert (job.state, job.exit_code) == ("failed", 1)
        assert "No space left" in cluster.output(job)
        eventually(lambda: all("is full" in gpu.problem for gpu in cluster.client.nodes()[0].gpus))
        waiting = cluster.client.submit(["true"])
        assert cluster.client.job(waiting).state == "queued"
        (disk / "filler").unlink()
        assert cluster.client.wait(waiting, 60).state == "succeeded"
        eventually((cluster.state / "ballast").exists)
