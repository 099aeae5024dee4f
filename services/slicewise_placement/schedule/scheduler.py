"""One pass over the queue: it plans a place for each job that can have one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from slicewise.events import reasons
from slicewise.events.reasons import Reason
from slicewise_placement.cluster.candidates import Candidates
from slicewise_placement.jobs.plans import Explain, Plan, Step, Take
from slicewise_placement.queue.limits import TenantLimits
from slicewise_placement.queue.order import Overtaking
from slicewise_placement.queue.wait_reasons import WaitReasons
from slicewise_placement.queue.waiting import Waiting, Walk, needs_free_place
from slicewise_placement.schedule.overflow import OverflowSearch
from slicewise_placement.schedule.reservation import Reservation
from slicewise_placement.schedule.search import Options, Search
from slicewise_placement.state.clock import Clock
from slicewise_placement.state.phases import Placement, Queued
from slicewise_placement.state.records import JobRecord, Meta

_FREE_FAILURES = 32
_FAILURES_PER_S = 200
"""After a pass that tried many jobs in vain, passes are short for a while."""


class RoomMaker(Protocol):
    """A way to free a place for a waiting job, by stopping running ones."""

    def could_help(self, job: JobRecord) -> bool:
        """A quick look."""

    def plan(self, job: JobRecord) -> Plan: ...


@dataclass
class Scheduler:
    meta: Meta
    clock: Clock
    waiting: Waiting
    limits: TenantLimits
    wait_reasons: WaitReasons
    search: Search
    overflow: OverflowSearch
    overtaking: Overtaking
    room_makers: Sequence[RoomMaker]

    def plan(self) -> Plan:
        return _Pass(self).run()

    def place_at_once(self, job: JobRecord, candidates: Candidates) -> Placement | None:
        """The short way for a new job that finds the queue empty."""
        if self.waiting or self.limits.tenants.have_terms or job.spec.oversubscribe:
            return None
        return self.search.find(job, candidates.options_when_idle)


class _Pass:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._limits = limits = scheduler.limits
        self._may_make_room = bool(
            limits.preemptible.movable or (limits.tenants.have_terms and limits.preemptible.groups)
        )
        self._walks: list[Walk] = []
        self._first: tuple[JobRecord, Candidates] | None = None
        """The first job that must wait."""
        self._reservation: Reservation | None = None
        self._explanations: list[Explain] = []

    def run(self) -> Iterator[Step]:
        """First each job is offered what it uses well. What is then left over is better used than idle."""
        overtaking, passed_over = self._scheduler.overtaking, False
        for job, candidates in self._walk():
            if barred := self._limits.why_barred(job):
                yield Explain(job, barred)
                continue
            yield from self._try(job, candidates)
            if not job.waiting:
                continue
            if job.reason.code in reasons.BY_TENANTS_TERMS:
                yield Explain(job, self._scheduler.wait_reasons.why_queued(job))
            if overtaking == "never":
                break
            passed_over = passed_over or bool(job.need.compute)
            if not self._first and overtaking == "backfill" and candidates.options:
                self._first = job, candidates
        for job, candidates in self._walk() if passed_over else ():
            if job.need.compute and not self._limits.why_barred(job):
                yield from self._place(job, candidates.options_when_idle)
        self._finish()

    def _try(self, job: JobRecord, candidates: Candidates) -> Iterator[Step]:
        if not needs_free_place(job) or candidates.has_room:
            when_idle = self._scheduler.overtaking == "never" or len(self._scheduler.waiting) == 1
            yield from self._place(job, candidates.options_when_idle if when_idle else candidates.options)
        if self._may_make_room and type(job.phase) is Queued:
            if job.phase.search_after_s > self._scheduler.clock.now_s:
                self._scheduler.clock.wake_at(job.phase.search_after_s)
            else:
                yield from self._make_room(job)

    def _place(self, job: JobRecord, options: Options) -> Iterator[Step]:
        reservation, options = self._reservation_before(job), self._limits.allowed(job, options)
        found = reservation.find_beside(job, options, self._find) if reservation else self._find(job, options)
        while self._explanations:
            yield self._explanations.pop(0)
        if found:
            if not self._first and self._scheduler.meta.reserving_tenant == job.tenant:
                # The tenant has had the turn that it was kept ahead for.
                self._limits.keep_ahead("")
            yield Take(job, found)

    def _find(self, job: JobRecord, options: Options) -> Placement | None:
        search, overflow = self._scheduler.search, self._scheduler.overflow
        if job.live:
            return search.find_again(job, options, overflow.find_holding if job.spec.oversubscribe else None)
        found = (overflow.find_best if job.spec.oversubscribe else search.find)(job, options)
        if not isinstance(found, Reason):
            return found
        if job.reason.code != found.code and all(each.job is not job for each in self._explanations):
            self._explanations.append(Explain(job, found))
        return None

    def _make_room(self, job: JobRecord) -> Iterator[Step]:
        for maker in self._scheduler.room_makers:
            if job.waiting and maker.could_help(job):
                if reservation := self._reservation_before(job):
                    reservation.allocate()
                while self._explanations:
                    yield self._explanations.pop(0)
                yield from maker.plan(job)

    def _reservation_before(self, job: JobRecord) -> Reservation | None:
        """What this job must respect. It is worked out only when a later job might start."""
        if not self._first or self._first[0] is job or not self._first[0].waiting:
            if self._reservation:
                self._reservation.release()
            return None
        if not self._reservation:
            overflow = self._scheduler.overflow
            self._reservation = Reservation(overflow.nearest, overflow.sizing.workloads, *self._first)
            if self._reservation.places:
                self._explanations.append(Explain(self._first[0], self._reservation.reason))
        return self._reservation

    def _walk(self) -> Walk:
        short = self._scheduler.clock.now_s < self._scheduler.meta.full_pass_s
        self._walks.append(self._scheduler.waiting.walk(self._limits.turn, self._is_hopeless, short=short))
        return self._walks[-1]

    def _is_hopeless(self, job: JobRecord, candidates: Candidates) -> bool:
        """Whether no later job of its size could start either."""
        if self._may_make_room or not needs_free_place(job) or candidates.has_room:
            return False
        # A job that its tenant's terms keep back does not get the reservation, but a later one may.
        return bool(self._first or not (self._scheduler.overtaking == "backfill" and candidates.options))

    def _finish(self) -> None:
        meta, clock = self._scheduler.meta, self._scheduler.clock
        failures = sum(walk.failures for walk in self._walks)
        if any(walk.left_out for walk in self._walks):
            clock.wake_at(meta.full_pass_s)
        elif failures > _FREE_FAILURES and meta.full_pass_s <= clock.now_s:
            meta.full_pass_s = clock.now_s + failures / _FAILURES_PER_S
        if self._reservation:
            self._reservation.release()
        # Once others have been kept off a place for it, a shift in the tenants' shares must not undo that.
        first = self._first[0].tenant if self._first else ""
        self._limits.keep_ahead(first if self._reservation or first == meta.reserving_tenant else "")
