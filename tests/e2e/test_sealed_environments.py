"""A job gets its submitter's environment, which is never at rest in clear and is erased with the job."""

import asyncio
import re
import secrets
import signal
import stat
import subprocess
from contextlib import ExitStack

import orjson
import pytest

from slicewise.bus import open_bus, topics
from slicewise.bus.kafka import topics as kafka_topics
from slicewise.bus.protocol import Message
from slicewise.events.sealed import SEALED
from tests.broker import NoBroker, address_of, docker_answers, unstarted_broker
from tests.conftest import missing
from tests.e2e.cluster import Cluster, eventually

# It prints the secret backwards, or the job's log would hold it.
SHOW = ["sh", "-c", "echo $SLICEWISE_ARRAY_INDEX $SECRET | rev"]


def raw(folder):
    """Through `cat`, since closing a database's file would drop this process's locks on it."""
    files = [path for path in folder.rglob("*") if path.is_file() and "index" not in path.suffix]
    return subprocess.run(["cat", *files], capture_output=True).stdout


def is_gone(folder, *texts):
    content = raw(folder)
    return not any(text in content for text in texts)


def new_secret():
    return secrets.token_hex(12)


def produce(cluster, value):
    async def send():
        async with open_bus(cluster.address) as bus:
            await bus.send(
                [Message("requests", None, value if isinstance(value, bytes) else orjson.dumps(value))]
            )

    asyncio.run(send())


def ended(cluster, name):
    return eventually(lambda: [job for job in cluster.client.jobs() if job.id == name and job.finished])[0]


def start(cluster, *services):
    for service in services:
        cluster.start(service, "serve", service)
    return cluster


@pytest.fixture
def embedded(tmp_path):
    with Cluster(str(tmp_path / "state"), tmp_path) as cluster:
        yield cluster


def test_on_the_embedded_bus(embedded, tmp_path):
    cluster, secret, plain, misspelt = embedded.start_dev(), new_secret(), new_secret(), new_secret()
    # Long enough for overflow pages, which SQLite frees whole.
    env = {"SECRET": secret, "PATH": "/usr/bin:/bin", "LONG": secrets.token_hex(20_000)}
    job = cluster.client.submit(SHOW, env=env, memory="1GiB", hold=True)
    assert secret.encode() not in raw(tmp_path)
    pieces = {value[100:132] for value in re.findall(rb"[A-Za-z0-9+/]{3000,}", raw(tmp_path))}

    cluster.client.release(job)
    assert cluster.client.wait(job, 60).state == "succeeded"
    assert cluster.output(job) == f"{secret[::-1]}\n"
    assert secret.encode() not in raw(tmp_path)
    assert pieces
    eventually(lambda: is_gone(tmp_path, *pieces))

    produce(cluster, {"id": "plain", "command": SHOW, "env": {"SECRET": plain}, "array": 2, "hold": True})
    produce(cluster, orjson.dumps({"command": SHOW, "evn": {"SECRET": misspelt}}).decode().encode("utf-16"))
    eventually(lambda: len(cluster.client.jobs()) == 3)
    eventually(lambda: is_gone(tmp_path, plain.encode(), misspelt.encode(), misspelt.encode("utf-16-le")))
    cluster.client.release("plain")
    assert cluster.output(ended(cluster, "plain.1")) == f"{plain[::-1]} 1\n"

    recording = tmp_path / "past.jsonl"
    assert cluster.cli("record", "--past", str(recording)).returncode == 0
    replayed = cluster.json("replay", str(recording))
    assert replayed["commands_checked"] > 3 and replayed["commands_differing"] == 0
    for file in (recording, cluster.state / "environment.key"):
        assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_on_kafka(tmp_path):
    with ExitStack() as stack:
        try:
            broker = stack.enter_context(unstarted_broker())
        except NoBroker as error:
            (pytest.skip if docker_answers() else missing)(f"this broker is run from its jars: {error}")
        broker.settings |= {
            "log.retention.check.interval.ms": 500,
            "log.initial.task.delay.ms": 0,
            "log.segment.delete.delay.ms": 0,
        }
        broker.start()
        cluster = stack.enter_context(Cluster(address_of([broker]), tmp_path))
        asyncio.run(_make_requests_with_short_segments(cluster.address))
        start(cluster, "admission", "placement").start_agent()
        eventually(cluster.client.nodes)
        secret, plain, logs = new_secret(), new_secret(), broker.folder / "data"

        job = cluster.client.submit(SHOW, env={"SECRET": secret}, memory="1GiB", hold=True)
        assert SEALED.encode() in raw(logs) and secret.encode() not in raw(logs)
        cluster.client.release(job)
        assert cluster.output(cluster.client.wait(job, 60)) == f"{secret[::-1]}\n"
        assert secret.encode() not in raw(logs) + raw(tmp_path)

        produce(cluster, {"id": "plain", "command": SHOW, "env": {"SECRET": plain}, "memory": "1GiB"})
        assert plain.encode() in raw(logs)
        assert cluster.output(ended(cluster, "plain")) == f"{plain[::-1]}\n"
        eventually(lambda: is_gone(logs, plain.encode()))
        assert cluster.client.rejected() == []


async def _make_requests_with_short_segments(address):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kafka_topics, "REQUESTS_SEGMENT_S", 1)
        async with open_bus(address) as bus:
            await bus.create([topics.REQUESTS])


def test_with_the_services_stopped_and_then_with_the_key_lost(embedded, tmp_path):
    cluster, secret, key = embedded.start_dev(), new_secret(), embedded.state / "environment.key"
    cluster.kill("dev", signal.SIGINT)
    ran = ["sh", "-c", f"echo $SECRET | rev >> {tmp_path}/ran"]
    kept = cluster.client.submit(ran, env={"SECRET": secret}, memory="1GiB")
    assert secret.encode() not in raw(tmp_path)
    assert cluster.start_dev().client.wait(kept, 60).state == "succeeded"
    doomed = cluster.client.submit(ran, env={"SECRET": secret}, memory="1GiB", hold=True)
    cluster.kill("dev", signal.SIGINT)

    key.unlink()
    refused = cluster.cli("serve", "placement")
    assert (refused.returncode, str(key) in refused.stderr, key.exists()) == (2, True, False)
    fingerprint = re.search(r"--replace-key (\w+)", refused.stderr)[1]
    cluster.start("placement", "serve", "placement", "--replace-key", fingerprint)
    start(cluster, "admission").start_agent()
    cluster.wait_for_log("placement", "ready")
    cluster.client.release(doomed)
    failed = cluster.client.wait(doomed, 60)
    assert (failed.state, failed.attempts, failed.reason_code) == ("failed", 1, "failed")
    assert (tmp_path / "ran").read_text() == f"{secret[::-1]}\n"
    assert cluster.cli("submit", "--wait", "--memory", "1GiB", "--", "true").returncode == 0

    # A standby says so at once.
    (other := tmp_path / "other.key").write_text("A" * 43 + "=")
    other.chmod(0o600)
    assert cluster.cli("serve", "placement", "--key-file", str(other)).returncode == 2
