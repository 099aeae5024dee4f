"""The mirror as the bus's backend reads it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Container, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Generic

from slicewise.client.backend import Feed
from slicewise.events.codec import E
from slicewise_gateway.mirror.table import R, Table

_KEYS_AT_ONCE = 500
"""After these, other requests get their turn."""


@dataclass(frozen=True)
class TableView(Generic[R, E]):
    table: Table[R]
    show: Callable[[R], E | None]
    """Gives None for a row that is hidden."""

    async def rows(self, keys: Container[str]) -> list[E]:
        return list((await _Feed(self, keys).present()).values())

    @asynccontextmanager
    async def follow(self, keys: Container[str], *, only_news: bool = False) -> AsyncIterator[Feed[E]]:
        yield _Feed(self, keys)


class _Feed(Generic[R, E]):
    def __init__(self, view: TableView[R, E], keys: Container[str]) -> None:
        self._view = view
        self._keys = keys
        self._revision = view.table.revision

    async def present(self) -> dict[str, E]:
        keys = self._view.table.candidate_keys(self._keys)
        found: dict[str, E] = {}
        for first in range(0, len(keys), _KEYS_AT_ONCE):
            if first:
                await asyncio.sleep(0)
            found |= {
                key: row for key, row in self._shown(keys[first : first + _KEYS_AT_ONCE]).items() if row
            }
        return found

    async def changes(self, timeout_s: float) -> dict[str, E | None]:
        table, deadline_s = self._view.table, time.monotonic() + timeout_s
        while (left_s := deadline_s - time.monotonic()) > 0:
            await asyncio.sleep(0)
            await table.wait(self._revision, left_s)
            keys, self._revision = table.since(self._revision, _KEYS_AT_ONCE)
            if changed := self._shown(keys):
                return changed
        return {}

    def _shown(self, keys: Iterable[str]) -> dict[str, E | None]:
        rows, show = self._view.table.rows, self._view.show
        return {key: show(rows[key]) if key in rows else None for key in keys if key in self._keys}
