"""Feeds `requests` to the admission core, at least once."""

import asyncio
import time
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
_MOST_AT_ONCE = 1000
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
        environments, done = Environments(key_reader), partial(_done, requests)
        await environments.catch_up()
        await first_of(
            _admit(bus, pools, requests, account_reader, environments),
            keep_trimming(bus, done),
            keep_erasing(bus, done, environments.lately_in_clear),
        )


async def _done(requests: GroupReader) -> list[tuple[topics.Topic, int, int]]:
    committed = await requests.committed()
    return [(topics.requests(name), partition, end) for (name, partition), end in committed.items()]


async def _admit(
    bus: Bus, pools: set[str], requests: GroupReader, account_reader: Reader, environments: Environments
) -> None:
    accounts = await latest(account_reader)
    announce("ready")
    has_uncommitted, commit_at_s = False, 0.0
    while True:
        if records := await requests.read(_COMMIT_EVERY_S if has_uncommitted else 1):
            has_uncommitted = True
            records = [record for record in records if record.key != topics.FILLER_KEY or record.value]
            if any(record.topic != topics.REQUESTS.name for record in records):
                await latest(account_reader, accounts)
            pools = await _pass_on(bus, pools, accounts, environments, records)
        if has_uncommitted and time.monotonic() >= commit_at_s:
            await requests.commit()
            has_uncommitted, commit_at_s = False, time.monotonic() + _COMMIT_EVERY_S


async def _pass_on(
    bus: Bus, pools: set[str], accounts: dict[str, bytes], environments: Environments, records: list[Record]
) -> set[str]:
    """Gives the pools, which it looks up again if a request names another."""
    messages: list[Message] = []
    looked_again = False
    for record in records:
        events = _handle(core := AdmissionCore(pools), accounts, record)
        if core.met_unknown_pool and not looked_again:
            pools, looked_again = topics.pools_in(await bus.topics()), True
            events = _handle(AdmissionCore(pools), accounts, record)
        await environments.seal(record, events)
        _tell(events)
        messages += map(Message.of, events)
        # One request can be an array of thousands.
        if len(messages) >= _MOST_AT_ONCE or record is records[-1]:
            await bus.send(messages)
            messages = []
    return pools


def _handle(core: AdmissionCore, accounts: dict[str, bytes], record: Record) -> list[Event]:
    tenant = record.topic.partition(".")[2] or None
    try:
        account = read_account(tenant, accounts[tenant]) if tenant and tenant in accounts else None
        return core.handle(Incoming(record.value, record.origin, record.time_s, tenant, account))
    except Exception as error:
        log.error("fault", origin=record.origin, exc_info=error)
        return [rejection(record.value, record.origin, record.time_s, cause_of(error))]


def _tell(events: list[Event]) -> None:
    """One line for a request, also for an array."""
    if isinstance(events[0], Rejected):
        note_rejection(events[0])
    if isinstance(last := events[-1], _LOGGED):
        array = last.spec.member_of.array if isinstance(last, Admitted) and last.spec.member_of else None
        size = {"array": len(events)} if array else {}
        log.info(last.type, job=job_key(last.pool, last.tenant, array or last.id), origin=last.origin, **size)
