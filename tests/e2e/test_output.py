"""`submit -f` and `logs` print every byte, or else say so and fail."""

import os
import sqlite3
import subprocess
from contextlib import closing

import pytest

from slicewise import IncompleteOutput
from slicewise.client import log_reader
from tests.e2e.cluster import EMULATED, SLICEWISE, Cluster, eventually

FLOOD = ["sh", "-c", r"seq 1 1500000; printf '\377\376 caf\303\251 \303'"]
EXPECTED = b"".join(b"%d\n" % (number + 1) for number in range(1_500_000)) + b"\xff\xfe caf\xc3\xa9 \xc3"


def start(cluster, *options):
    """Gives the ways in: the bus itself, and the gateway."""
    cluster.start("dev", "dev", *EMULATED, "--state", str(cluster.state), "--listen", "0", *options)
    eventually(cluster.client.nodes)
    url, token = (cluster.state / "dashboard-link").read_text().strip().split("/#token=")
    return {"SLICEWISE_BUS": cluster.address}, {"SLICEWISE_BUS": url, "SLICEWISE_TOKEN": token}


def run(way, *arguments, stdout=subprocess.PIPE):
    command = [*SLICEWISE, *arguments]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE, env=os.environ | way
    )


def test_every_byte_arrives(address, tmp_path):
    with Cluster(address, tmp_path) as cluster:
        for number, way in enumerate(start(cluster)):
            for arguments in (["submit", "-f", f"--id=j{number}", "--", *FLOOD], ["logs", f"j{number}"]):
                done = run(way, *arguments)
                assert (done.returncode, done.stdout == EXPECTED) == (0, True), done.stderr


def test_what_the_node_had_no_room_for_is_told_on_standard_error(tmp_path):
    with Cluster(str(tmp_path / "bus"), tmp_path) as cluster:
        on_bus, through_gateway = start(cluster, "--max-log", "8MiB")
        for way, arguments in (
            (on_bus, ["submit", "-f", "--id=long", "--", *FLOOD]),
            (through_gateway, ["logs", "long"]),
        ):
            done = run(way, *arguments)
            head, tail = done.stdout[: -(2**20)], done.stdout[-(2**20) :]
            assert (done.returncode, EXPECTED.startswith(head), EXPECTED.endswith(tail)) == (1, True, True)
            assert f"{len(EXPECTED) - len(done.stdout):,} bytes" in done.stderr.decode()
            assert cluster.client.job("long").history[0].log_file in done.stderr.decode()


def test_output_that_has_expired_or_cannot_be_written_is_not_taken_for_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(log_reader, "PATIENCE_S", 0)
    with Cluster(str(tmp_path / "bus"), tmp_path) as cluster:
        on_bus, _ = start(cluster)
        job = cluster.run(["echo", "result"])
        with open("/dev/full", "wb") as full:  # noqa: PTH123
            done = run(on_bus, "logs", job.id, stdout=full)
        assert (done.returncode != 0, b"Traceback" in done.stderr) == (True, False)
        with closing(sqlite3.connect(tmp_path / "bus/bus.sqlite")) as database, database:
            database.execute("DELETE FROM records WHERE topic = 'logs'")
        with pytest.raises(IncompleteOutput, match=job.history[0].log_file):
            cluster.output(job)
        assert list(cluster.client.logs(job, attempt=2)) == []
