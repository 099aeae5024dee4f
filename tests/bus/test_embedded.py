import asyncio
import os
import sqlite3
from contextlib import closing

import pytest

from slicewise.bus import open_bus, resolve_address
from slicewise.bus.embedded import watcher
from slicewise.bus.embedded.database import Database
from slicewise.bus.protocol import BATCH_RECORDS, Message
from slicewise.bus.topics import Topic
from slicewise.errors import BadInput, Unavailable
from tests.bus.test_contract import everything, numbered, numbers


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
                Topic("small", 1, "recent", max_bytes=3),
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


async def test_trimming_holds_the_lock_only_to_delete_a_batch(tmp_path, monkeypatch):
    topic, batches, delete = Topic("busy", 1, "recent", max_bytes=10), [], Database.delete
    monkeypatch.setattr(
        Database, "delete", lambda self, offsets: (batches.append(offsets), delete(self, offsets))
    )
    async with open_bus(tmp_path, create=True) as bus:
        await bus.create([topic])
        await bus.send([Message("busy", None, b"x")] * (2 * BATCH_RECORDS + 20))
        await bus.trim(topic, 0, 0)
        with closing(sqlite3.connect(tmp_path / "bus.sqlite")) as writer:
            writer.execute("BEGIN IMMEDIATE")
            await asyncio.wait_for(bus.trim(topic, 0, 0), 20)
            assert writer.execute("SELECT count(*) FROM records").fetchall() == [(10,)]
    assert list(map(len, batches)) == [BATCH_RECORDS, BATCH_RECORDS, 10]
