"""Feeds `requests` to the admission core, at least once."""

import asyncio
import time
from dataclasses import dataclass, field
from functools import partial

from slicewise.bus import topics
from slicewise.bus.protocol import Bus, GroupReader, Message, Reader, Record, latest
from slicewise.events.base import Event, job_key
from slicewise.events.inbox import Admitted, CancelAsked, Refused
from slicewise.events.redact import rejection
from slicewise.events.status import Rejected
from slicewise.identity.stored_accounts import read_account
from slicewise.service import vitals
from slicewise.service.runner import (
    announce,
    cause_of,
    first_of,
    keep_erasing,
    keep_trimming,
    log,
    note_rejection,
    stand_by,
)
from slicewise_admission.core import AdmissionCore, Incoming
from slicewise_admission.environments import Environments

_GROUP = "admission"
_LOGGED = (Admitted, Refused, CancelAsked)
_MAX_SEND_MESSAGES = 1000
_COMMIT_EVERY_S = 0.2
"""After a crash this much is admitted again, and the pools drop it as repeats."""


async def run(bus: Bus) -> None:
    await bus.create(topics.SHARED)
    vitals.own().lag = partial(bus.lag, topics.REQUESTS.name, group=_GROUP)
    stand_by()
    # Requests wait on the bus until there is a pool, so services may start in any order.
    while not (pools := topics.pools_in(await bus.topics())):
        await asyncio.sleep(0.2)
    async with (
        bus.reader(topics.ACCOUNTS.name) as account_reader,
        bus.reader(topics.KEYS.name) as key_reader,
        bus.group(_GROUP, topics.REQUESTS.name) as requests,
    ):
        environments, done = Environments(key_reader), partial(_committed, requests)
        await environments.catch_up()
        await first_of(
            _Admission(bus, pools, account_reader, environments).run(requests),
            keep_trimming(bus, done),
            keep_erasing(bus, done, environments.lately_in_clear),
        )


async def _committed(requests: GroupReader) -> list[tuple[topics.Topic, int, int]]:
    committed = await requests.committed()
    return [(topics.requests(name), partition, end) for (name, partition), end in committed.items()]


@dataclass
class _Admission:
    bus: Bus
    pools: set[str]
    account_reader: Reader
    environments: Environments
    accounts: dict[str, bytes] = field(default_factory=dict)

    async def run(self, requests: GroupReader) -> None:
        await latest(self.account_reader, self.accounts)
        announce("ready")
        has_uncommitted, commit_at_s = False, 0.0
        while True:
            if records := await requests.read(_COMMIT_EVERY_S if has_uncommitted else 1):
                has_uncommitted = True
                await self._admit([each for each in records if each.key != topics.FILLER_KEY or each.value])
            if has_uncommitted and time.monotonic() >= commit_at_s:
                await requests.commit()
                has_uncommitted, commit_at_s = False, time.monotonic() + _COMMIT_EVERY_S

    async def _admit(self, records: list[Record]) -> None:
        """It lists the pools again, once at most, if a request names one that it does not know."""
        if any(record.topic != topics.REQUESTS.name for record in records):
            await latest(self.account_reader, self.accounts)
        messages: list[Message] = []
        has_listed = False
        for record in records:
            events = self._handle(core := AdmissionCore(self.pools), record)
            if core.met_unknown_pool and not has_listed:
                self.pools, has_listed = topics.pools_in(await self.bus.topics()), True
                events = self._handle(AdmissionCore(self.pools), record)
            await self.environments.seal(record, events)
            _log_outcome(events)
            messages += map(Message.of, events)
            # One request can be an array of thousands.
            if len(messages) >= _MAX_SEND_MESSAGES or record is records[-1]:
                await self.bus.send(messages)
                messages = []

    def _handle(self, core: AdmissionCore, record: Record) -> list[Event]:
        tenant = record.topic.partition(".")[2] or None
        try:
            account = (
                read_account(tenant, self.accounts[tenant]) if tenant and tenant in self.accounts else None
            )
            return core.handle(Incoming(record.value, record.origin, record.time_s, tenant, account))
        except Exception as error:
            log.error("fault", origin=record.origin, exc_info=error)
            return [rejection(record.value, record.origin, record.time_s, cause_of(error))]


def _log_outcome(events: list[Event]) -> None:
    """One line for a request, also for an array."""
    if isinstance(events[0], Rejected):
        note_rejection(events[0])
    if isinstance(last := events[-1], _LOGGED):
        array = last.spec.member_of.array if isinstance(last, Admitted) and last.spec.member_of else None
        size = {"array": len(events)} if array else {}
        log.info(last.type, job=job_key(last.pool, last.tenant, array or last.id), origin=last.origin, **size)
