"""Copies a pool's topics from a bus to a recording. It only reads."""

from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any, BinaryIO

from slicewise.bus import topics
from slicewise.bus.protocol import END, Bus, Reader, Record, latest
from slicewise.errors import BadInput, suggest
from slicewise.service.runner import first_of
from slicewise_placement.state import changelog
from slicewise_placement.state.records import Meta
from slicewise_sim.replay import recording


class Recorder:
    def __init__(self, bus: Bus, pool: str, file: BinaryIO) -> None:
        self._bus = bus
        self._pool = pool
        self._file = file
        self.records = 0

    async def record(self, until: Callable[[], Coroutine[Any, Any, None]] | None) -> None:
        """From now until `until` returns. With None, all that the topics still hold."""
        if self._pool not in (pools := topics.pools_in(await self._bus.topics())):
            raise BadInput(f"there is no pool {self._pool!r}; {suggest(self._pool, pools)}")
        async with AsyncExitStack() as stack:
            # Opened before the snapshot is taken, so that nothing falls between the two.
            readers = [
                await stack.enter_async_context(self._bus.reader(topic.name, offset=END if until else 0))
                for topic in (topics.TELEMETRY, topics.commands(self._pool))
            ]
            offset = await self._write_snapshot(from_the_start=until is None)
            inbox = self._bus.reader(topics.inbox(self._pool).name, offset=offset)
            readers.insert(0, await stack.enter_async_context(inbox))
            if until:
                await first_of(*map(self._follow, readers), until())
            for reader in readers:
                async for records in reader.backlog():
                    self._write(records)

    async def _write_snapshot(self, *, from_the_start: bool) -> int:
        """Gives the offset in the inbox that the snapshot stands at."""
        async with self._bus.reader(topics.state(self._pool).name) as reader:
            values = await latest(reader)
        if not (meta := changelog.stored_meta(self._pool, values)):
            raise BadInput(f"the pool {self._pool} has no state yet; start its placement service first")
        if from_the_start:
            meta = Meta(meta.epoch, settings=meta.settings)
            values = dict([changelog.meta_entry(meta)])
        self._file.write(recording.header_line(self._pool))
        self._file.writelines(recording.snapshot_line(key, value) for key, value in sorted(values.items()))
        self._file.flush()
        return meta.inbox_offset

    async def _follow(self, reader: Reader) -> None:
        while True:
            self._write(await reader.read(1))

    def _write(self, records: list[Record]) -> None:
        lines = list(filter(None, (recording.record_line(record, self._pool) for record in records)))
        self.records += len(lines)
        self._file.writelines(lines)
        self._file.flush()
