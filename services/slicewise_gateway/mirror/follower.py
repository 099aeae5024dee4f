"""The compacted topics, in memory."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from slicewise.bus import topics
from slicewise.bus.protocol import Bus, Record
from slicewise.bus.runner import first_of
from slicewise.errors import BadInput, Unavailable
from slicewise.events.accounts import Account
from slicewise.events.codec import Decoder, E
from slicewise.events.status import Node, Tenant, Workload
from slicewise.identity.stored_accounts import read_account
from slicewise_gateway.mirror.job_table import JobIndex, JobRow
from slicewise_gateway.mirror.table import Journal

R = TypeVar("R")
_Read = Callable[[str, bytes], R]
_PROBE_EVERY_S = 2


class Mirror:
    """Each journal has its topic's keys. An unreadable record is a deletion, or a removed account."""

    def __init__(self) -> None:
        self.jobs = JobIndex()
        self.nodes: Journal[Node] = Journal()
        self.tenants: Journal[Tenant] = Journal()
        self.workloads: Journal[Workload] = Journal()
        self.accounts: Journal[Account] = Journal()
        self.epoch = secrets.token_hex(4)
        """Serials mean nothing to another mirror."""
        self.current = asyncio.Event()
        """Set while it is in touch with the bus and has read it all."""
        self.lost = asyncio.Event()
        """The opposite."""
        self.lost.set()

    def require_current(self) -> None:
        if not self.current.is_set():
            raise Unavailable("the gateway is not in touch with its bus, or is still reading it; try again")

    async def follow(self, bus: Bus, on_current: Callable[[], None]) -> None:
        """Until the bus fails. The next call reads it all again, and changes only what differs."""
        await bus.create(topics.SHARED)
        tables: list[_Table[Any]] = [
            _Table(topics.JOBS.name, self.jobs, JobRow.of),
            _Table(topics.NODES.name, self.nodes, _reading(Node)),
            _Table(topics.TENANTS.name, self.tenants, _reading(Tenant)),
            _Table(topics.WORKLOADS.name, self.workloads, _reading(Workload)),
            _Table(topics.ACCOUNTS.name, self.accounts, read_account),
        ]

        async def announce() -> None:
            for table in tables:
                await table.caught_up.wait()
            self.lost.clear()
            self.current.set()
            on_current()
            await asyncio.Future()

        try:
            await first_of(announce(), *(table.follow(bus) for table in tables))
        finally:
            self.current.clear()
            self.lost.set()


def _reading(model: type[E]) -> _Read[E]:
    decode = Decoder[E](model)
    return lambda _, value: decode(value)


class _Table(Generic[R]):
    def __init__(self, topic: str, journal: Journal[R], read: _Read[R]) -> None:
        self._topic = topic
        self._journal = journal
        self._read = read
        self.caught_up = asyncio.Event()

    async def follow(self, bus: Bus) -> None:
        async with bus.reader(self._topic) as reader:
            unseen = set(self._journal.rows)
            async for records in reader.backlog():
                self._apply(records, is_replay=True)
                unseen.difference_update(record.key for record in records)
            while unseen:
                self._journal.remove(unseen.pop())
            self.caught_up.set()
            while True:
                probe_s = time.monotonic() + _PROBE_EVERY_S
                while (left_s := probe_s - time.monotonic()) > 0:
                    self._apply(await reader.read(left_s))
                # A broker that is gone looks like a quiet one, until it is asked where the topic ends.
                async for records in reader.backlog():
                    self._apply(records)

    def _apply(self, records: Iterable[Record], is_replay: bool = False) -> None:
        """A pool answers a repeated request with the same record, so outside a replay that is news too."""
        for record in records:
            key = record.key or ""
            try:
                row = self._read(key, record.value) if record.value else None
            except BadInput:
                row = None
            if row is None:
                self._journal.remove(key)
            elif not is_replay or row != self._journal.rows.get(key):
                self._journal.put(key, row)
