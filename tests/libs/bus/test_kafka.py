import asyncio
from dataclasses import replace

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from slicewise.bus import open_bus, topics
from slicewise.bus.kafka.address import KafkaAddress
from slicewise.bus.kafka.election import Election
from slicewise.bus.protocol import Message
from slicewise.errors import BadInput, Unavailable
from tests.broker import free_port
from tests.libs.bus.test_contract import WIDE, everything


def test_faust_can_import_this_aiokafka():
    from faust.transport.drivers.aiokafka import Transport

    assert "aiokafka" in Transport.driver_version


async def settings_on_broker(address, topic):
    where = KafkaAddress.parse(address)
    admin = AIOKafkaAdminClient(bootstrap_servers=where.servers)
    await admin.start()
    try:
        [response] = await admin.describe_configs(
            [ConfigResource(ConfigResourceType.TOPIC, where.prefix + topic)]
        )
        [described] = await admin.describe_topics([where.prefix + topic])
    finally:
        await admin.close()
    return {entry[0]: entry[1] for entry in response.resources[0][4]} | {
        "partitions": len(described["partitions"])
    }


async def test_topics_get_their_settings(kafka_address):
    async with open_bus(kafka_address) as bus:
        await bus.create(topics.of_pool("main"))
    expected = {
        "inbox.main": {"partitions": 1, "retention.ms": "-1", "message.timestamp.type": "LogAppendTime"},
        "state.main": {"partitions": 1, "cleanup.policy": "compact"},
        "jobs": {"cleanup.policy": "compact"},
        "requests": {"retention.ms": "-1", "retention.bytes": "-1"},
        "telemetry": {"partitions": 12, "retention.ms": "86400000", "retention.bytes": str(2**30)},
    }
    for topic, wanted in expected.items():
        assert wanted.items() <= (await settings_on_broker(kafka_address, topic)).items()


@pytest.mark.parametrize(
    ("wrong", "message"),
    [({"partitions": 3}, "has 3 partitions but needs 1"), ({"keeps": "recent"}, "delete but needs compact")],
)
async def test_a_topic_made_wrongly_is_refused(kafka_address, wrong, message):
    async with open_bus(kafka_address) as bus:
        await bus.create([replace(topics.state("main"), **wrong)])
        with pytest.raises(BadInput, match=message):
            await bus.create([topics.state("main")])


async def test_keys_go_where_any_other_producer_puts_them(kafka_address):
    where, keys = KafkaAddress.parse(kafka_address), [f"clé-{number}" for number in range(20)]
    async with open_bus(kafka_address) as bus, AIOKafkaProducer(bootstrap_servers=where.servers) as other:
        await bus.create([WIDE])
        await bus.send([Message("wide", key, b"") for key in keys])
        for key in keys:
            await other.send_and_wait(f"{where.prefix}wide", b"", key.encode())
        places = [(record.key, record.partition) for record in await everything(bus, "wide")]
    assert (len(places), len(set(places))) == (40, 20)


async def test_a_reader_can_start_at_a_time(kafka_address):
    async with open_bus(kafka_address) as bus:
        await bus.create([WIDE])
        await bus.send([Message("wide", f"old-{number}", b"") for number in range(20)])
        since_s = max(record.time_s for record in await everything(bus, "wide")) + 0.002
        await asyncio.sleep(0.01)
        await bus.send([Message("wide", "new", b"")])
        async with bus.reader("wide", since_s=since_s) as reader:
            assert [record.key async for records in reader.backlog() for record in records] == ["new"]


def test_the_latest_owner_keeps_the_topic_whoever_joins():
    def claim(generation):
        election = Election()
        election._owned_in_generation = generation
        return election.metadata(["inbox"])

    members = {"a-new": claim(0), "b-woken": claim(255), "c-owner": claim(256)}
    assigned = Election().assign(None, members)
    assert [member for member in members if assigned[member].partitions()] == ["c-owner"]


async def test_a_broker_that_is_down_is_named():
    port = free_port()
    async with open_bus(f"kafka://127.0.0.1:{port}") as bus:
        with pytest.raises(Unavailable, match=f"Kafka at 127.0.0.1:{port}"):
            await bus.topics()


@pytest.mark.parametrize("address", ["kafka://", "kafka://host", "kafka://h:99999", "kafka://h:1?prefx=a"])
def test_bad_addresses(address):
    with pytest.raises(BadInput):
        KafkaAddress.parse(address)
