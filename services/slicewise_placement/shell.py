"""Owns a pool: feeds its inbox to the core, and commits outputs, state and offset together."""

import asyncio
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager

from slicewise.bus import lag, topics, vitals
from slicewise.bus.protocol import BATCH_RECORDS, Bus, Lease, Message, Reader, Record, publish
from slicewise.bus.runner import announce, first_of, keep_erasing, keep_trimming, log, set_aside, stand_by
from slicewise.errors import BadInput, Unavailable
from slicewise.events.base import Event
from slicewise.events.codec import Decoder
from slicewise.events.commands import Start
from slicewise.events.inbox import Inbox, Tick
from slicewise.events.sealed import is_clear
from slicewise_placement import changelog, policies
from slicewise_placement.core import PlacementCore
from slicewise_placement.environments import Environments, KeyCheck, KeyOptions
from slicewise_placement.membership import TICK_S
from slicewise_placement.metrics import PoolMetrics, restart_cause
from slicewise_placement.node_turns import NodeTurns
from slicewise_placement.pool import Changes, Pool
from slicewise_placement.settings import PoolSettings
from slicewise_placement.steps import Follower, Steps
from slicewise_placement.views import job_view, node_view, tenant_view, workload_view

_SAVE_OFFSET_S = 60
_LONGEST_BATCH_S = 0.5
"""Deciding slows the commit under way, which must end well within the broker's limit on a transaction."""
_RECORDS_BETWEEN_PAUSES = 100
_CATCH_UP_S = 0.1
_REPUBLISHED_PER_COMMIT = 1000
_SHOWN = (topics.JOBS, topics.NODES, topics.WORKLOADS, topics.TENANTS, topics.REJECTED)
_decode = Decoder[Inbox](Inbox)


class Placement:
    _environments: Environments

    def __init__(self, settings: PoolSettings, key: KeyOptions | None = None) -> None:
        policies.lookup(settings.policy)
        self._settings = settings
        self._key = key or KeyOptions()
        self._inbox = topics.inbox(settings.pool)
        self._state_topic = topics.state(settings.pool).name
        self._writes = [self._state_topic, *(each.name for each in (topics.commands(settings.pool), *_SHOWN))]
        self._committed_offset = 0
        self._committed_s = 0.0
        self._poisoned: dict[int, Exception] = {}
        self._metrics = PoolMetrics(settings.pool)

    async def run(self, bus: Bus) -> None:
        vitals.own().metrics = self._metrics.collect
        await bus.create(topics.of_pool(self._settings.pool))
        async with AsyncExitStack() as stack:
            lease, replica = await self._take_over(bus, stack)
            core = PlacementCore(replica.restore(self._settings, secrets.token_hex(4)))
            self._committed_offset = core.pool.meta.inbox_offset
            inbox = await stack.enter_async_context(
                bus.reader(self._inbox.name, offset=self._committed_offset)
            )
            stack.enter_context(self._leading(bus, core.pool))
            await first_of(
                self._decide(core, inbox, lease, replica),
                self._tick(bus),
                keep_trimming(bus, self._inbox_read),
                keep_erasing(bus, self._with_environments, lambda *_: False),
            )

    async def _inbox_read(self) -> list[tuple[topics.Topic, int, int]]:
        return [(self._inbox, 0, self._committed_offset)]

    async def _with_environments(self) -> list[tuple[topics.Topic, int, int]]:
        written = topics.commands(self._settings.pool), topics.state(self._settings.pool)
        return [*await self._inbox_read(), *((topic, 0, sys.maxsize) for topic in written)]

    @contextmanager
    def _leading(self, bus: Bus, pool: Pool) -> Iterator[None]:
        own, self._metrics.pool = vitals.own(), pool
        own.lag = lambda: lag.from_offset(bus, self._inbox.name, pool.meta.inbox_offset)
        announce("ready", pool=self._settings.pool, jobs=len(pool.jobs))
        try:
            yield
        finally:
            own.lag = self._metrics.pool = None

    async def _take_over(self, bus: Bus, stack: AsyncExitStack) -> tuple[Lease, changelog.Replica]:
        """Tail the changelog while standing by, so that little is left to read once elected."""
        async with bus.reader(self._state_topic) as state, bus.reader(topics.KEYS.name) as keys:
            key = KeyCheck(bus, keys, self._settings.pool, self._key)
            await key.check()
            replica, is_behind = changelog.Replica(), False
            leasing = bus.lease(self._inbox.name, self._writes)
            elected = asyncio.create_task(stack.enter_async_context(leasing))
            try:
                await _catch_up(state, replica)
                stand_by(pool=self._settings.pool)
                while not elected.done():
                    records = await state.read(0 if is_behind else 0.05)
                    _copy(records, replica)
                    await key.check_news()
                    # In a backlog most records are soon replaced, so decoding waits for its end.
                    is_behind = len(records) < BATCH_RECORDS and replica.decode(BATCH_RECORDS)
                    await asyncio.sleep(0)
            finally:
                elected.cancel()
                await asyncio.wait([elected])
            lease = elected.result()
            pair, _ = await asyncio.gather(key.settle(), _catch_up(state, replica))
            self._environments = Environments(pair)
            return lease, replica

    async def _tick(self, bus: Bus) -> None:
        while True:
            await publish(bus, [Tick(pool=self._settings.pool)])
            await asyncio.sleep(TICK_S)

    async def _decide(
        self, core: PlacementCore, inbox: Reader, lease: Lease, replica: changelog.Replica
    ) -> None:
        """It decides on while a commit is under way, so the slower the commits, the more each carries."""
        turns, follower = NodeTurns(core.pool, time.monotonic()), Follower(core.pool)
        # What the owner before published last may not have lasted, so it is published again.
        doubtful, confirmed_offset = list(replica.unconfirmed), replica.confirmed_offset
        doubtful += [f"job/{key}" for key, job in core.pool.jobs.items() if is_clear(job.spec.env)]
        # A new epoch is stored before any command names it.
        committing = asyncio.create_task(lease.commit([self._meta(core.pool, confirmed_offset)]))
        try:
            while True:
                outputs = await self._take_in(
                    core, inbox, committing, _CATCH_UP_S if turns.behind or doubtful else TICK_S
                )
                for key in doubtful[-_REPUBLISHED_PER_COMMIT:]:
                    changelog.touch(core.pool, key)
                del doubtful[-_REPUBLISHED_PER_COMMIT:]
                if not doubtful:
                    confirmed_offset = max(confirmed_offset, lease.confirmed_offset)
                changes = core.take_changes()
                messages = [*map(Message.of, outputs), *self._changes(core.pool, changes, turns)]
                if messages or time.monotonic() - self._committed_s > _SAVE_OFFSET_S:
                    messages.append(self._meta(core.pool, confirmed_offset))
                offset, steps = core.pool.meta.inbox_offset, follower.steps(changes.jobs)
                committing = asyncio.create_task(self._commit(lease, messages, offset, steps))
        finally:
            committing.cancel()
            await asyncio.gather(committing, return_exceptions=True)

    async def _take_in(
        self, core: PlacementCore, inbox: Reader, committing: asyncio.Task[None], timeout_s: float
    ) -> list[Event]:
        """Handles records until the commit before has succeeded and none is at hand, or time is up."""
        outputs: list[Event] = []
        records = await inbox.read(timeout_s)
        deadline_s = time.monotonic() + _LONGEST_BATCH_S
        while True:
            for count, record in enumerate(records, start=1):
                outputs += self._handle(core, record)
                if count % _RECORDS_BETWEEN_PAUSES == 0:
                    await asyncio.sleep(0)
            if time.monotonic() > deadline_s or (committing.done() and len(records) < BATCH_RECORDS):
                await committing
                return outputs
            if not records:
                await committing
            records = await inbox.read(0)

    async def _commit(self, lease: Lease, messages: list[Message], offset: int, steps: Steps) -> None:
        began_s = time.monotonic()
        await lease.commit(messages)
        if messages:
            self._committed_offset, self._committed_s = offset, time.monotonic()
            self._metrics.committed(steps, self._committed_s - began_s)
            log_steps(steps)

    def _handle(self, core: PlacementCore, record: Record) -> list[Event]:
        core.pool.meta.inbox_offset = record.offset + 1
        if error := self._poisoned.get(record.offset):
            return [set_aside(record, error)]
        try:
            event = _decode(record.value)
            if event.pool != self._settings.pool:
                raise BadInput(
                    f"it is for pool {event.pool}, but was sent to the inbox of {self._settings.pool}"
                )
        except BadInput as bad:
            return [set_aside(record, bad)]
        try:
            outputs = core.handle(event, record.time_s)
        except Exception as fault:
            # The state may be half changed, so it is restored and this record skipped.
            self._poisoned[record.offset] = fault
            raise Unavailable(f"the record at {record.origin} caused an internal error") from fault
        # At once, since a later record may bring the node's next key.
        return [
            self._environments.for_agent(each, core.pool.nodes.get(each.node))
            if isinstance(each, Start) and each.env
            else each
            for each in outputs
        ]

    def _meta(self, pool: Pool, confirmed_offset: int) -> Message:
        key, value = changelog.meta_entry(pool)
        return Message(self._state_topic, key, changelog.with_confirmed_offset(value, confirmed_offset))

    def _changes(self, pool: Pool, changes: Changes, turns: NodeTurns) -> list[Message]:
        for key in changes.jobs:
            if job := pool.jobs.get(key):
                self._environments.seal(job)
        messages = [Message(self._state_topic, *entry) for entry in changelog.entries(pool, changes)]
        for key in changes.jobs:
            job = pool.jobs.get(key)
            messages.append(
                Message.of(job_view(job, self._settings.order))
                if job
                else Message(topics.JOBS.name, key, None)
            )
        for name in turns.due(changes.node_views, time.monotonic()):
            gone = Message(topics.NODES.name, f"{self._settings.pool}/{name}", None)
            messages.append(Message.of(node_view(pool, name)) if name in pool.nodes else gone)
        for key in changes.workloads:
            gone = Message(topics.WORKLOADS.name, f"{self._settings.pool}/{key}", None)
            messages.append(
                Message.of(workload_view(pool, pool.workloads[key])) if key in pool.workloads else gone
            )
        return messages + [Message.of(tenant_view(pool, pool.tenants[name])) for name in changes.tenants]


async def _catch_up(state: Reader, replica: changelog.Replica) -> None:
    async for records in state.backlog():
        _copy(records, replica)


def _copy(records: list[Record], replica: changelog.Replica) -> None:
    for record in records:
        if record.key:
            replica.put(record.key, record.value, record.offset)


def log_steps(steps: Steps) -> None:
    """After the commit, so that the log never tells of what did not happen."""
    for job, attempt in steps.restarts:
        log.info("restarting", job=job, attempt=attempt.number, cause=restart_cause(attempt))
    for job, state, attempts, reason in steps.states:
        # The agent logs the start too.
        (log.debug if state == "starting" else log.info)(state, job=job, attempt=attempts, reason=reason)
