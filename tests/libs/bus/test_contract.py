"""Both buses keep the same promises."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from slicewise.bus import open_bus
from slicewise.bus.protocol import END, Fenced, Message, latest
from slicewise.bus.topics import Topic
from slicewise.errors import Unavailable

WIDE = Topic("wide", 4, "recent")
ORDERED = Topic("ordered", 1, "unread")
TABLE = Topic("table", 2, "latest")


@pytest.fixture
async def bus(address):
    async with open_bus(address, create=True) as bus:
        await bus.create([WIDE, ORDERED, TABLE])
        yield bus


def numbered(topic, numbers, key=None):
    return [Message(topic, key, b"%d" % number) for number in numbers]


async def take(reader, count):
    records = []
    async with asyncio.timeout(30):
        while len(records) < count:
            records += await reader.read(0.2)
    return records


def numbers(records):
    return [int(record.value) for record in records]


async def everything(bus, topic, **options):
    async with bus.reader(topic, **options) as reader:
        return [record async for batch in reader.backlog() for record in batch]


async def test_creating_topics_again_keeps_their_records(bus):
    await bus.send(numbered("ordered", range(1200)))
    await bus.create([ORDERED])
    assert await bus.topics() == {"wide", "ordered", "table"}
    assert numbers(await everything(bus, "ordered")) == list(range(1200))


async def test_a_reader_of_one_key_gets_only_that_key_in_order(bus):
    await bus.send([Message("wide", f"key-{number % 9}", b"%d" % number) for number in range(90)])
    assert numbers(await everything(bus, "wide", key="key-4")) == list(range(4, 90, 9))


async def test_a_reader_resumes_from_an_offset(bus):
    await bus.send(numbered("ordered", range(5)))
    third = (await everything(bus, "ordered"))[2]
    assert numbers(await everything(bus, "ordered", offset=third.offset + 1)) == [3, 4]


async def test_a_reader_at_the_end_sees_only_what_another_connection_sends_later(bus, address):
    await bus.send(numbered("wide", [1]))
    async with bus.reader("wide", offset=END) as reader, open_bus(address) as other:
        assert await reader.read(0.05) == []
        waiting = asyncio.create_task(take(reader, 1))
        await other.send(numbered("wide", [2]))
        assert numbers(await waiting) == [2]


async def test_a_compacted_topic_gives_the_latest_values_less_deletions(bus):
    await bus.send([Message("table", "a", b"1"), Message("table", "b", b"2"), Message("table", "a", b"3")])
    await bus.send([Message("table", "b", None), Message("table", "c", b"\xff\x00")])
    async with bus.reader("table") as reader:
        assert await latest(reader) == {"a": b"3", "c": b"\xff\x00"}


async def test_a_group_gets_again_only_what_it_did_not_commit(bus):
    await bus.send(numbered("ordered", [1, 2]))
    async with bus.group("readers", "ordered") as group:
        await take(group, 2)
        await group.commit()
        await bus.send(numbered("ordered", [3]))
        await take(group, 1)
    async with bus.group("readers", "ordered") as group:
        assert numbers(await take(group, 1)) == [3]


async def test_a_group_finds_new_topics_of_its_family(bus):
    async with bus.group("readers", "ordered") as group:
        await bus.create([replace(ORDERED, name="ordered.ada"), replace(ORDERED, name="orderedx")])
        await bus.send([*numbered("orderedx", [0]), *numbered("ordered.ada", [1])])
        assert [(record.topic, record.value) for record in await take(group, 1)] == [("ordered.ada", b"1")]


@pytest.mark.parametrize("count", [1, 20])
async def test_a_failed_commit_shows_nothing(bus, count):
    on_kafka = bus.address.startswith("kafka://")
    refused = Message("wide", None, bytes(2**23)) if on_kafka else Message("absent", None, b"2")
    async with bus.lease("ordered") as lease:
        with pytest.raises(Unavailable):
            await lease.commit([*numbered("ordered", [1] * count), refused])
    async with bus.lease("ordered") as lease, bus.reader("ordered") as reader:
        await lease.commit(numbered("ordered", [3]))
        assert numbers(await take(reader, 1)) == [3]


async def test_a_new_owner_fences_the_old_one(bus, address):
    async with AsyncExitStack() as old_stack, open_bus(address) as other:
        old = await old_stack.enter_async_context(bus.lease("ordered"))
        await old.commit(numbered("ordered", [1]))
        await make_unresponsive(old, bus)
        async with other.lease("ordered") as new:
            await new.commit(numbered("ordered", [2]))
            with pytest.raises(Fenced):
                await old.commit(numbered("ordered", [99]))
            await new.commit(numbered("ordered", [3]))
    async with bus.reader("ordered") as reader:
        assert numbers(await take(reader, 3)) == [1, 2, 3]


async def make_unresponsive(lease, bus):
    """Lose the election without noticing, as a frozen process does."""
    if bus.address.startswith("kafka://"):
        await lease._election.client.stop()
    else:
        (bus._folder / "ordered.lock").unlink()


async def test_trimming_spares_what_is_young_or_unread(bus):
    await bus.send(numbered("ordered", range(5)))
    unread = (await everything(bus, "ordered"))[3].offset
    await bus.trim(ORDERED, 0, unread)
    assert numbers(await everything(bus, "ordered")) == [0, 1, 2, 3, 4]
    assert not await bus.is_trimmed("ordered")
    await bus.trim(replace(ORDERED, max_age_s=0), 0, unread)
    assert numbers(await everything(bus, "ordered")) == [3, 4]
    assert await bus.is_trimmed("ordered")


async def test_a_missing_topic_is_named(bus):
    with pytest.raises(Unavailable, match=r"no topic .*absent"):
        await bus.send(numbered("absent", [1]))


async def test_a_send_of_many_megabytes_keeps_each_keys_order(bus):
    await bus.send([Message("wide", f"key-{number % 2}", b"%60000d" % number) for number in range(100)])
    await bus.send(numbered("wide", [101], "key-1"))
    assert numbers(await everything(bus, "wide", key="key-1")) == list(range(1, 102, 2))
