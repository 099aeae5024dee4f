"""Placement's shell seals what its core only passes on."""

import asyncio
import sqlite3
import zlib
from contextlib import closing

import orjson
import pytest

from slicewise.bus import open_bus, topics
from slicewise.bus.embedded import erasure
from slicewise.bus.kafka import topics as kafka_topics
from slicewise.bus.protocol import Message, latest, publish
from slicewise.client.on_bus.views import records_of
from slicewise.errors import BadInput
from slicewise.events.inbox import Admitted, HostReport, Inventory, JobSpec
from slicewise.events.sealed import SEALED
from slicewise.gpu.cluster import parse_cluster
from slicewise.gpu.emulated import EmulatedGpu
from slicewise.sealing import KeyPair, Sealer
from slicewise.service import runner
from slicewise.service.runner import first_of
from slicewise_agent.core import AgentCore
from slicewise_agent.core.instructions import Identity
from slicewise_agent.node.gpu_actions import observe
from slicewise_placement import plugins
from slicewise_placement.settings import PoolSettings
from slicewise_placement.shell import key_file
from slicewise_placement.shell.service import Placement
from slicewise_placement.state import changelog
from tests.e2e.test_sealed_environments import is_gone

ENV = {"TOKEN": "what-nobody-may-read"}


def inventory(public_key) -> Inventory:
    [[model]] = parse_cluster("1xA100-80GB").values()
    identity = Identity("default", "n", "j", 1, True, host=HostReport(public_key=public_key))
    return AgentCore(identity, [observe(EmulatedGpu(model, "n", 0))]).inventory()


def admitted(tenant, env):
    spec = JobSpec(("true",), env=env)
    return Admitted(pool="default", tenant=tenant, id="a", origin=tenant, digest="", spec=spec)


async def started_env(bus):
    async with bus.reader("commands.default") as reader:
        while True:
            for record in await reader.read(1):
                if (command := orjson.loads(record.value))["type"] == "start":
                    return command["env"]


@pytest.fixture
async def bus(tmp_path):
    async with open_bus(tmp_path, create=True) as bus:
        await bus.create(topics.of_pool("default"))
        yield bus


async def beside_placement(bus, story):
    await asyncio.wait_for(first_of(Placement(PoolSettings()).run(bus), story), 30)


@pytest.mark.parametrize("tenant", ["ann", "bob"])
@pytest.mark.parametrize("agent", [KeyPair(), None], ids=["this release's agent", "an earlier one"])
async def test_only_its_own_tenants_job_gets_a_sealed_environment(bus, tmp_path, tenant, agent):
    sealed = Sealer(key_file.make(tmp_path / "environment.key").public_key).seal(ENV, "ann")
    await publish(bus, [inventory(agent.public_key if agent else ""), admitted(tenant, sealed)])

    async def story():
        env = await started_env(bus)
        if tenant == "bob":
            assert "\0" in env[SEALED]
        elif agent:
            assert (agent.open(env, "ann"), list(env)) == (ENV, [SEALED])
        else:
            assert env == ENV

    await beside_placement(bus, story())


async def test_what_an_earlier_release_left_in_clear_is_sealed_and_still_runs(bus, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "ERASE_EVERY_S", 0.05)
    monkeypatch.setattr(erasure, "_COMMANDS_STALE_S", 0)
    await publish(bus, [event := admitted("ann", ENV)])
    core = plugins.restore(PoolSettings(), {}, "epoch")
    core.handle(event, 1e12)
    core.store.meta.inbox_offset = 2
    entries = [
        *changelog.entries(core.store, core.store.take_changes()),
        changelog.meta_entry(core.store.meta),
    ]
    await bus.send([Message("state.default", *entry) for entry in entries])
    await bus.send([Message("commands.default", "old", orjson.dumps({"type": "old", "env": ENV}))])
    with closing(sqlite3.connect(tmp_path / "bus.sqlite")) as sql, sql:
        sql.execute("PRAGMA secure_delete = FAST")
        sql.execute("INSERT INTO records (topic, time_s, value) VALUES ('x', 0, ?)", [b"freed-page" * 10**6])
        sql.execute("DELETE FROM records WHERE topic = 'x'")
    assert not is_gone(tmp_path, b"freed-page")

    async def story():
        while not is_gone(tmp_path, ENV["TOKEN"].encode(), b"freed-page"):
            await asyncio.sleep(0.1)
        async with bus.reader("state.default") as state:
            assert SEALED.encode() in (await latest(state))["job/default/ann/a"]
        await publish(bus, [inventory((agent := KeyPair()).public_key)])
        assert agent.open(await started_env(bus), "ann") == ENV

    await beside_placement(bus, story())


@pytest.mark.parametrize(
    "packed",
    [b"junk", *map(zlib.compress, [b"[]", b'{"A=B":""}', b'{"A":1}', b'{"A":"%b"}' % (b"x" * 10**7)])],
    ids=["not compressed", "a list", "a bad name", "a number", "too large"],
)
def test_an_agent_checks_what_admission_could_not_see(packed):
    agent = KeyPair()
    with pytest.raises(BadInput):
        agent.open(Sealer(agent.public_key).seal_packed(packed, "ann"), "ann")


@pytest.mark.parametrize(("text", "mode"), [("", 0o600), ("abcd", 0o600), ("A" * 43 + "=", 0o644)])
def test_a_key_file_that_will_not_do_is_refused_and_kept(tmp_path, text, mode):
    (file := tmp_path / "key").write_text(text)
    file.chmod(mode)
    with pytest.raises(BadInput, match=str(file)):
        key_file.make(file)
    assert file.read_text() == text


async def test_kafka_keeps_what_carries_environments_only_for_its_own_limit(kafka_address, monkeypatch):
    monkeypatch.setattr(kafka_topics, "ENVIRONMENTS_KEPT_S", 0)
    inbox = topics.inbox("default")
    async with open_bus(kafka_address) as bus:
        await bus.create([inbox])
        await bus.send([Message(inbox.name, None, value) for value in (b"read", b"unread")])
        await asyncio.sleep(0.01)
        await bus.trim(inbox, 0, 1)
        assert [record.value for record in await records_of(bus, inbox.name)] == [b"unread"]
