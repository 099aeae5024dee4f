"""A table's changes as server-sent events: `reset`, the present rows, `synced`, and then each change."""

import asyncio
import re
from collections.abc import Callable, Container, Iterator, Set
from dataclasses import dataclass
from typing import Generic

import orjson

from slicewise_gateway.api.streams import Parts, event
from slicewise_gateway.mirror.table import R, Table

_KEYS_AT_ONCE = 500
_PART_BYTES = 64 * 1024


@dataclass
class ChangeEvents(Generic[R]):
    """It keeps a revision and no queue. A reader that falls behind gets each row's latest state, once."""

    name: str
    table: Table[R]
    keys: Container[str]
    show: Callable[[R], bytes]
    epoch: str = ""
    """The first part of events' ids. Without it a stream cannot be resumed."""
    is_initial: Callable[[R], bool] = lambda _: True
    """Which of the present rows are sent."""

    async def parts(self, position: str = "") -> Parts:
        revision = self._revision_at(position)
        while True:
            async for part in self._until_compacted(revision):
                yield part
            revision = None

    async def _until_compacted(self, revision: int | None) -> Parts:
        """It ends if compaction drops a deletion that the reader has not had."""
        # What changed after `began` is a change to this reader, and the rest is the present state.
        table, began, is_synced = self.table, revision or 0, False
        if revision is None:
            yield event("reset")
            began, revision = table.revision, 0
            if isinstance(self.keys, Set):
                revision = began
                for part in self._batches(list(self.keys), began):
                    yield part
        while max(revision, began) >= table.compacted_revision:
            keys, revision = table.since(revision, _KEYS_AT_ONCE)
            is_sent = False
            for part in self._batches(keys, began):
                is_sent = True
                yield part
            if revision == table.revision and (is_sent or not is_synced):
                is_synced = True
                yield event("synced", position=self.epoch and f"{self.epoch}.{revision}")
            await asyncio.sleep(0)
            await table.wait(revision)

    def _revision_at(self, position: str) -> int | None:
        found = re.fullmatch(rf"{re.escape(self.epoch)}\.([0-9]{{1,18}})", position)
        if found and self.table.compacted_revision <= int(found[1]) <= self.table.revision:
            return int(found[1])
        return None

    def _batches(self, keys: list[str], began: int) -> Iterator[bytes]:
        part = bytearray()
        for key in keys:
            if key in self.keys:
                part += self._event(key, is_change=self.table.revision_of(key) > began)
            if len(part) >= _PART_BYTES:
                yield bytes(part)
                part.clear()
        if part:
            yield bytes(part)

    def _event(self, key: str, is_change: bool) -> bytes:
        if (row := self.table.rows.get(key)) is None:
            return event("gone", orjson.dumps({"key": key})) if is_change else b""
        return event(self.name, self.show(row)) if is_change or self.is_initial(row) else b""
