"""The bus in one SQLite file, for the processes of one machine."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from slicewise.bus.embedded.database import Database, Write
from slicewise.bus.embedded.erasure import Eraser
from slicewise.bus.embedded.retention import Retention
from slicewise.bus.embedded.watcher import PIPES_FOLDER, Watcher
from slicewise.bus.protocol import BATCH_RECORDS, END, Message, Record
from slicewise.bus.topics import Topic, family
from slicewise.errors import BadInput, Unavailable
from slicewise.files.locks import hold_lock, try_lock
from slicewise.files.private import close_to_others, make_folder, private_file

T = TypeVar("T")
FILE_NAME = "bus.sqlite"
_STANDBY_POLL_S = 0.1
_TRIM_PAUSE_S = 0.02


class EmbeddedBus:
    """Writes wait for the disk in a thread. Reads never block, and stay in the event loop."""

    trim_every_s = 5.0
    """The file never shrinks, so it must not get far past the limits."""

    def __init__(self, folder: Path, *, create: bool) -> None:
        self.address = str(folder)
        self._folder = folder
        path = folder / FILE_NAME
        if create:
            _create_file(path)
        elif not _exists(path):
            raise Unavailable(
                f"there is no bus in {folder}; start `slicewise dev`, name one with --bus, "
                "or join a shared cluster with `slicewise login`"
            )
        self._reading = Database(path)
        if self._reading.format_version() == 0:
            raise Unavailable(f"the bus in {folder} is still being made; try again")
        self._writing = Database(path)
        self._thread = ThreadPoolExecutor(1, "bus")
        self._watcher = Watcher(self._reading, folder)
        self._retention, self._trimming = Retention(path), asyncio.Lock()
        self._eraser, self._erasing = Eraser(path), asyncio.Lock()
        self._queued: list[tuple[Write, asyncio.Future[None]]] = []
        self._appender: asyncio.Task[None] | None = None

    async def close(self) -> None:
        if self._appender:
            await asyncio.wait([self._appender])
        self._watcher.close()
        self._thread.shutdown()
        self._writing.close()
        self._reading.close()

    async def create(self, topics: Iterable[Topic]) -> None:
        await self._write(lambda database: database.create(topics))

    async def topics(self) -> set[str]:
        return self._reading.topics()

    async def send(self, messages: Sequence[Message]) -> None:
        await self._append(Write(messages))

    async def trim(self, topic: Topic, partition: int, before_offset: int) -> None:
        """It trims the other topics too, as no broker does. In steps, since a deletion stops all writers."""
        async with self._trimming:
            await self._write_each(
                self._retention.expired(topic, before_offset), lambda database, old: database.delete(*old)
            )

    async def erase(self, topic: Topic, partition: int, before_offset: int, in_clear: bool = False) -> None:
        """A compacted topic has lost its earlier values already, but for their copies in the log."""
        async with self._erasing:
            if is_compacted := topic.keeps == "latest":
                while await self._write(Database.wipe_free_pages):
                    await asyncio.sleep(_TRIM_PAUSE_S)
            else:
                await self._write_each(
                    self._eraser.rewrites(topic, before_offset, in_clear), Database.rewrite
                )
            await asyncio.to_thread(self._eraser.truncate_wal, is_compacted)

    async def is_trimmed(self, topic: str) -> bool:
        return self._reading.trimmed_to(topic) > 0

    async def lag(self, topic: str, *, group: str | None = None, offset: int = 0) -> int:
        start = self._reading.group_offset(group) if group else offset
        return self._reading.count_from(family(topic, self._reading.topics()), start)

    @asynccontextmanager
    async def reader(
        self, topic: str, *, offset: int = 0, key: str | None = None, since_s: float = 0
    ) -> AsyncIterator["_Reader"]:
        """`since_s` is a hint that it has no use for: a key's records have an index."""
        self._reading.require(topic)
        yield _Reader(self, topic, self._reading.end_offset() if offset == END else offset, key)

    @asynccontextmanager
    async def group(self, name: str, topic: str) -> AsyncIterator["_GroupReader"]:
        """One member reads everything; the others stand by."""
        async with self._exclusive(f"group-{name}"):
            yield _GroupReader(self, topic, name)

    @asynccontextmanager
    async def lease(self, topic: str, writes: Sequence[str] = ()) -> AsyncIterator["_Lease"]:
        async with self._exclusive(topic):
            yield _Lease(self, topic, await self._write(lambda database: database.take_lease(topic)))

    @asynccontextmanager
    async def _exclusive(self, name: str) -> AsyncIterator[None]:
        # Whoever can open a lock can hold it.
        while not (lock := try_lock(private_file(self._folder / f"{name}.lock"))):
            await asyncio.sleep(_STANDBY_POLL_S)
        with lock:
            yield

    async def _write(self, action: Callable[[Database], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, action, self._writing)

    async def _write_each(self, steps: Iterator[T], action: Callable[[Database, T], None]) -> None:
        """Finding a step takes no lock, and storing it holds the lock briefly."""
        while step := await asyncio.to_thread(next, steps, None):
            await self._write(lambda database: action(database, step))
            # SQLite's lock is not fair, so other processes need a gap.
            await asyncio.sleep(_TRIM_PAUSE_S)

    async def _append(self, write: Write) -> None:
        done = asyncio.get_running_loop().create_future()
        self._queued.append((write, done))
        self._appender = self._appender or asyncio.create_task(self._append_queued())
        await done

    async def _append_queued(self) -> None:
        """Whatever comes in while the disk is busy shares the next commit."""
        try:
            while self._queued:
                queued, self._queued = self._queued, []
                writes = [write for write, _ in queued]
                failures: Sequence[Exception | None]
                try:
                    failures = await self._write(partial(Database.append, writes=writes))
                except Exception as error:
                    failures = [error] * len(queued)
                for (_, done), failure in zip(queued, failures, strict=True):
                    if not done.cancelled():
                        done.set_exception(failure) if failure else done.set_result(None)
                if any(write.messages for write in writes):
                    self._watcher.committed()
        finally:
            self._appender = None


class _Reader:
    def __init__(self, bus: EmbeddedBus, topic: str, offset: int, key: str | None) -> None:
        self._bus = bus
        self._topic = topic
        self._offset = offset
        self._key = key
        # What was deleted before a reader began at the start is nothing to it.
        self._needs_tombstones_from = offset or bus._reading.end_offset()

    async def read(self, timeout_s: float) -> list[Record]:
        # Without this, a reader with a long backlog would never let other tasks run.
        await asyncio.sleep(0)
        deadline_s = time.monotonic() + timeout_s
        while not (records := self._fetch()) and (left_s := deadline_s - time.monotonic()) > 0:
            await self._bus._watcher.wait(self._topic, self._key, left_s)
        return records

    async def backlog(self) -> AsyncIterator[list[Record]]:
        # It reads until nothing is left: compaction can move a key past any end fixed beforehand.
        while True:
            records = await self.read(0)
            if records:
                yield records
            if len(records) < BATCH_RECORDS:
                return

    def _fetch(self) -> list[Record]:
        if records := self._bus._reading.fetch(self._topics(), self._offset, self._key):
            self._check_tombstones()
            self._offset = records[-1].offset + 1
        return records

    def _check_tombstones(self) -> None:
        """A reader that has missed one would keep the key for ever. Its service starts afresh instead."""
        database, needed = self._bus._reading, max(self._offset, self._needs_tombstones_from)
        follows_table = self._key is None and database.is_compacted(self._topic)
        if follows_table and database.trimmed_to(self._topic) > needed:
            raise Unavailable(f"this reader has fallen too far behind {self._topic}; try again")

    def _topics(self) -> list[str]:
        return [self._topic]


class _GroupReader(_Reader):
    def __init__(self, bus: EmbeddedBus, topic: str, name: str) -> None:
        super().__init__(bus, topic, bus._reading.group_offset(name), None)
        self._name = name

    async def commit(self) -> None:
        await self._bus._append(Write(group_offset=(self._name, self._offset)))

    async def committed(self) -> dict[tuple[str, int], int]:
        return {(topic, 0): self._bus._reading.group_offset(self._name) for topic in self._topics()}

    def _topics(self) -> list[str]:
        return family(self._topic, self._bus._reading.topics())


class _Lease:
    def __init__(self, bus: EmbeddedBus, topic: str, generation: int) -> None:
        self._bus = bus
        self._lease = topic, generation

    @property
    def confirmed_offset(self) -> int:
        return self._bus._reading.end_offset()

    async def commit(self, messages: Sequence[Message]) -> None:
        if messages:
            await self._bus._append(Write(messages, self._lease))
        else:
            self._bus._reading.check_lease(*self._lease)


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError as error:
        raise Unavailable(f"cannot open {path}: {error.strerror}; a bus is private to its owner") from None


def _create_file(path: Path) -> None:
    """The file holds users' commands and output, so only its owner may read it."""
    try:
        make_folder(path.parent)
        path.with_name(PIPES_FOLDER).mkdir(mode=0o700, exist_ok=True)
        with hold_lock(private_file(path.with_name("create.lock"))):
            # SQLite gives its side files the mode of the main one.
            private_file(path)
            # Or root, by changing an account here, would make a lock that the owner cannot open.
            private_file(path.with_name("accounts.lock"))
            for name in (PIPES_FOLDER, *(FILE_NAME + ending for ending in ("-wal", "-shm", "-journal"))):
                close_to_others(path.with_name(name))
            database = Database(path)
            if database.format_version() == 0:
                database.initialise()
            database.close()
    except OSError as error:
        raise BadInput(
            f"cannot keep state in {path.parent}: {error.strerror}; choose another folder"
        ) from None
