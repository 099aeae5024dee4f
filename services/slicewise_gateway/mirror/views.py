"""The mirror as the bus's backend reads it, cut down to what one caller may see."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Container, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Generic

from slicewise.backends.interface import Feed
from slicewise.backends.views import Views, records_of
from slicewise.bus import topics
from slicewise.bus.protocol import Record
from slicewise.events.codec import E
from slicewise_gateway.api.context import Context
from slicewise_gateway.auth.callers import Caller
from slicewise_gateway.mirror.job_table import JobRow
from slicewise_gateway.mirror.table import Journal, R

_KEYS_AT_ONCE = 500
"""After these, other requests get their turn."""


def views_for(caller: Caller, context: Context) -> Views:
    mirror = context.mirror

    async def requests(key: str) -> list[Record]:
        async with context.throttle.scanning(caller.tenant):
            return await records_of(context.bus, topics.REQUESTS.name, key)

    return Views(
        _View(caller.jobs(mirror), JobRow.job),
        _View(mirror.nodes, caller.shown_node),
        _View(mirror.tenants, lambda row: row if caller.sees(row.name) else None),
        _View(mirror.workloads, lambda row: row if caller.sees(row.tenant) else None),
        _View(mirror.accounts, lambda row: row if caller.sees(row.name) else None),
        requests,
    )


@dataclass(frozen=True)
class _View(Generic[R, E]):
    journal: Journal[R]
    show: Callable[[R], E | None]

    async def rows(self, keys: Container[str]) -> list[E]:
        return list((await _Feed(self, keys).present()).values())

    @asynccontextmanager
    async def follow(self, keys: Container[str], *, only_news: bool = False) -> AsyncIterator[Feed[E]]:
        yield _Feed(self, keys)


class _Feed(Generic[R, E]):
    def __init__(self, view: _View[R, E], keys: Container[str]) -> None:
        self._view = view
        self._keys = keys
        self._serial = view.journal.serial

    async def present(self) -> dict[str, E]:
        keys = self._view.journal.keys_near(self._keys)
        found: dict[str, E] = {}
        for first in range(0, len(keys), _KEYS_AT_ONCE):
            if first:
                await asyncio.sleep(0)
            found |= {
                key: row for key, row in self._shown(keys[first : first + _KEYS_AT_ONCE]).items() if row
            }
        return found

    async def changes(self, timeout_s: float) -> dict[str, E | None]:
        journal, deadline_s = self._view.journal, time.monotonic() + timeout_s
        while (left_s := deadline_s - time.monotonic()) > 0:
            await asyncio.sleep(0)
            await journal.wait(self._serial, left_s)
            keys, self._serial = journal.since(self._serial, _KEYS_AT_ONCE)
            if changed := self._shown(keys):
                return changed
        return {}

    def _shown(self, keys: Iterable[str]) -> dict[str, E | None]:
        rows, show = self._view.journal.rows, self._view.show
        return {key: show(rows[key]) if key in rows else None for key in keys if key in self._keys}
