import asyncio
import os
import sqlite3
from contextlib import closing

import pytest

from slicewise.bus import open_bus, resolve_address, topics
from slicewise.bus.embedded import retention, watcher
from slicewise.bus.embedded.database import ROW_BYTES, Database
from slicewise.bus.protocol import Message, latest
from slicewise.bus.topics import Topic
from slicewise.errors import BadInput, Unavailable
from tests.libs.bus.test_contract import everything, numbered, numbers


async def test_the_file_is_private(tmp_path):
    async with open_bus(tmp_path / "new", create=True) as bus:
        await bus.create([Topic("any", 1, "recent")])
        files = list((tmp_path / "new").glob("bus.sqlite*"))
        assert len(files) == 3
        assert {path.stat().st_mode & 0o077 for path in [tmp_path / "new", *files]} == {0}


async def test_a_client_does_not_make_a_bus(tmp_path):
    with pytest.raises(Unavailable, match="start `slicewise dev`"):
        async with open_bus(tmp_path / "typo"):
            pass
    assert not (tmp_path / "typo").exists()


async def test_a_newer_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "bus.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(BadInput, match="newer slicewise"):
        async with open_bus(tmp_path, create=True):
            pass


async def test_age_and_size_limits_drop_the_oldest_but_no_live_key(tmp_path):
    unread = Topic("unread", 1, "unread", max_age_s=0, max_bytes=0)
    async with open_bus(tmp_path, create=True) as bus:
        await bus.create(
            [
                unread,
                Topic("small", 1, "recent", max_bytes=3 * (ROW_BYTES + 1)),
                Topic("brief", 1, "recent", max_age_s=0),
                Topic("table", 1, "latest", max_age_s=0),
            ]
        )
        for topic in ("unread", "small", "brief"):
            await bus.send(numbered(topic, range(5)))
        await bus.send([Message("table", "kept", b"7"), Message("table", "gone", None)])
        await bus.trim(unread, 0, 0)
        left = {topic: numbers(await everything(bus, topic)) for topic in await bus.topics()}
    assert left == {"unread": [0, 1, 2, 3, 4], "small": [2, 3, 4], "brief": [], "table": [7]}


@pytest.mark.parametrize("address", ["localhost:9092", "http://localhost:9092"])
def test_a_broker_without_its_scheme_is_not_taken_for_a_folder(address):
    with pytest.raises(BadInput, match="kafka://HOST:PORT"):
        resolve_address(address)


async def test_writes_that_share_a_commit_fail_alone(tmp_path):
    async with open_bus(tmp_path, create=True) as bus:
        await bus.create([Topic("any", 1, "recent")])
        writes = [
            numbered("any", [1]),
            [*numbered("any", [2]), *numbered("absent", [2])],
            numbered("any", [3]),
        ]
        results = await asyncio.gather(*map(bus.send, writes), return_exceptions=True)
        assert [isinstance(result, Unavailable) for result in results] == [False, True, False]
        assert numbers(await everything(bus, "any")) == [1, 3]


@pytest.mark.parametrize("by", ["bell", "poll"])
async def test_a_sleeping_reader_is_woken_by_another_connection(tmp_path, monkeypatch, by):
    async with open_bus(tmp_path, create=True) as bus, open_bus(tmp_path) as other:
        await bus.create([Topic("any", 1, "recent")])
        if by == "bell":
            monkeypatch.setattr(watcher, "_POLL_S", 600)
            os.mkfifo(tmp_path / "bells/of-a-killed-reader")
        else:
            (tmp_path / "bells").rmdir()
        async with bus.reader("any", key="mine") as reader, asyncio.timeout(30):
            sleeping = asyncio.create_task(reader.read(600))
            await asyncio.sleep(0.05)
            await other.send([*numbered("any", [1], "mine"), *numbered("any", [2], "another")])
            assert numbers(await sleeping) == [1]
    assert list(tmp_path.glob("bells/*")) == []


async def test_trimming_holds_the_lock_only_to_delete_a_segment(tmp_path, monkeypatch):
    record_bytes, deleted, delete = ROW_BYTES + 1, [], Database.delete
    topic = Topic("busy", 1, "recent", max_bytes=500 * record_bytes)
    monkeypatch.setattr(retention, "_MAX_SEGMENT_BYTES", 20 * record_bytes - 1)
    monkeypatch.setattr(Database, "delete", lambda *given: (deleted.append(given[-1]), delete(*given)))
    async with open_bus(tmp_path, create=True) as bus:
        await bus.create([topic])
        await bus.send([Message("busy", None, b"x")] * 560)
        await bus.trim(topic, 0, 0)
        with closing(sqlite3.connect(tmp_path / "bus.sqlite")) as writer:
            writer.execute("BEGIN IMMEDIATE")
            await asyncio.wait_for(bus.trim(topic, 0, 0), 20)
            assert writer.execute("SELECT count(*) FROM records").fetchall() == [(500,)]
    assert [segment.end - segment.start for segment in deleted] == [20, 20, 20]


async def test_the_size_limit_drops_only_what_was_read(tmp_path):
    inbox = Topic("inbox", 1, "unread", embedded_bytes=2 * (ROW_BYTES + 1))
    async with open_bus(tmp_path, create=True) as bus:
        await bus.create([inbox])
        await bus.send(numbered("inbox", range(9)))
        offsets, left = [record.offset for record in await everything(bus, "inbox")], []
        for read in (2, 5, 7):
            await bus.trim(inbox, 0, offsets[read])
            left.append((numbers(await everything(bus, "inbox")), await bus.is_trimmed("inbox")))
    assert left == [([*range(9)], False), ([*range(3, 9)], True), ([*range(5, 9)], True)]


async def test_the_file_stops_growing_under_steady_traffic(tmp_path):
    inbox = Topic("inbox", 1, "unread", embedded_bytes=2**16)
    pages = []
    async with open_bus(tmp_path, create=True) as bus:
        await bus.create([inbox, Topic("table", 1, "latest", embedded_bytes=2**16)])
        for turn in range(8):
            keys = [f"{turn}-{number}" for number in range(1000)]
            await bus.send([Message(topic, key, b"1") for key in keys for topic in ("inbox", "table")])
            await bus.send([Message("table", key, None) for key in keys])
            await bus.trim(inbox, 0, 2**60)
            with closing(sqlite3.connect(tmp_path / "bus.sqlite")) as database:
                pages += database.execute("PRAGMA page_count").fetchone()
    assert pages[-1] < 1.2 * pages[2]


async def test_a_reader_that_has_missed_a_tombstone_is_told_and_no_other(tmp_path):
    table = Topic("table", 1, "latest", embedded_bytes=2 * ROW_BYTES)
    async with open_bus(tmp_path, create=True) as bus:
        await bus.create([table])
        await bus.send([Message("table", key, b"1") for key in "abcd"])
        async with bus.reader("table") as frozen, bus.reader("table") as following:
            await latest(frozen)
            await bus.send([Message("table", key, None) for key in "abc"])
            await latest(following)
            await bus.trim(table, 0, 0)
            await bus.send([Message("table", "e", b"1")])
            assert list(await latest(following)) == ["e"]
            with pytest.raises(Unavailable):
                await frozen.read(0)
        async with bus.reader("table") as new:
            assert list(await latest(new)) == ["d", "e"]


async def test_a_file_that_was_made_with_other_limits_takes_the_new_ones(tmp_path):
    async with open_bus(tmp_path, create=True) as bus:
        await bus.create([topics.REQUESTS, Topic("any", 1, "recent")])
        await bus.send(numbered("any", range(5)))
        await bus.create([Topic("any", 1, "recent", embedded_bytes=ROW_BYTES + 1)])
        await bus.trim(topics.REQUESTS, 0, 0)
        assert numbers(await everything(bus, "any")) == [4]
