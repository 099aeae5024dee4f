"""The compacted topics, in memory."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic

from slicewise.bus import topics
from slicewise.bus.protocol import Bus, Record
from slicewise.errors import BadInput, Unavailable
from slicewise.events.accounts import Account
from slicewise.events.codec import Decoder, E
from slicewise.events.status import Node, Tenant, Workload
from slicewise.identity.stored_accounts import read_account
from slicewise.service.runner import first_of
from slicewise_gateway.mirror.job_table import AllJobs, JobRow
from slicewise_gateway.mirror.table import R, Table

_Parse = Callable[[str, bytes], R]
_PROBE_EVERY_S = 2


class Mirror:
    """Each table has its topic's keys. An unreadable record is a deletion, or a removed account."""

    def __init__(self) -> None:
        self.jobs = AllJobs()
        self.nodes: Table[Node] = Table()
        self.tenants: Table[Tenant] = Table()
        self.workloads: Table[Workload] = Table()
        self.accounts: Table[Account] = Table()
        self.epoch = secrets.token_hex(4)
        """Revisions mean nothing to another mirror."""
        self.current = asyncio.Event()
        """Set while it is in touch with the bus and has read it all."""
        self.lost = asyncio.Event()
        """The opposite."""
        self.lost.set()

    async def raise_when_lost(self) -> None:
        await self.lost.wait()
        raise Unavailable("the gateway has lost touch with its bus; connect again")

    async def follow(self, bus: Bus, on_current: Callable[[], None]) -> None:
        """Until the bus fails. The next call reads it all again, and changes only what differs."""
        await bus.create(topics.SHARED)
        followers: list[_Follower[Any]] = [
            _Follower(topics.JOBS.name, self.jobs, JobRow.of),
            _Follower(topics.NODES.name, self.nodes, _parser(Node)),
            _Follower(topics.TENANTS.name, self.tenants, _parser(Tenant)),
            _Follower(topics.WORKLOADS.name, self.workloads, _parser(Workload)),
            _Follower(topics.ACCOUNTS.name, self.accounts, read_account),
        ]

        async def announce() -> None:
            for follower in followers:
                await follower.caught_up.wait()
            self.lost.clear()
            self.current.set()
            on_current()
            await asyncio.Future()

        try:
            await first_of(announce(), *(follower.follow(bus) for follower in followers))
        finally:
            self.current.clear()
            self.lost.set()


def _parser(model: type[E]) -> _Parse[E]:
    decode = Decoder[E](model)
    return lambda _, value: decode(value)


@dataclass
class _Follower(Generic[R]):
    topic: str
    table: Table[R]
    parse: _Parse[R]
    caught_up: asyncio.Event = field(default_factory=asyncio.Event)

    async def follow(self, bus: Bus) -> None:
        async with bus.reader(self.topic) as reader:
            unseen = set(self.table.rows)
            async for records in reader.backlog():
                self._apply(records, is_replay=True)
                unseen.difference_update(record.key for record in records)
            while unseen:
                self.table.remove(unseen.pop())
            self.caught_up.set()
            while True:
                probe_s = time.monotonic() + _PROBE_EVERY_S
                while (left_s := probe_s - time.monotonic()) > 0:
                    self._apply(await reader.read(left_s))
                # A broker that is gone looks like a quiet one, until it is asked where the topic ends.
                async for records in reader.backlog():
                    self._apply(records)

    def _apply(self, records: Iterable[Record], is_replay: bool = False) -> None:
        """A pool answers a repeated request with the same record, which is a change outside a replay."""
        for record in records:
            key = record.key or ""
            try:
                row = self.parse(key, record.value) if record.value else None
            except BadInput:
                row = None
            if row is None:
                self.table.remove(key)
            elif not is_replay or row != self.table.rows.get(key):
                self.table.put(key, row)
