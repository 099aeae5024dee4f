"""One pass over the queue: give each job that can have a place its place."""

from slicewise_placement import (
    claims,
    defragmentation,
    moves,
    overflow,
    preemption,
    speedups,
    tenants,
)
from slicewise_placement.fit import Fits, Option
from slicewise_placement.fleet import describe
from slicewise_placement.pool import Pool
from slicewise_placement.records import JobRecord
from slicewise_placement.reservation import Reservation
from slicewise_placement.search import Found, find, find_again
from slicewise_placement.waiting import Walk, needs_free_place

_FREE_FAILURES = 32
_FAILURES_PER_S = 200
"""After a pass that tried many jobs in vain, passes are short for a while."""


def schedule(pool: Pool) -> None:
    pool.meta.wake_s = None
    if pool.claimants:
        claims.settle_all(pool)
    if pool.running.movable_on_whole_gpus:
        moves.before_the_queue(pool)
    if pool.waiting:
        tenants.age(pool)
        _Pass(pool).run()
    if pool.recent.held_back:
        pool.recent.insists = True
        _Pass(pool).run()
        pool.recent.held_back = pool.recent.insists = False
    if pool.running.movable_on_whole_gpus:
        moves.after_the_queue(pool)
    if pool.running.saturated and not pool.waiting:
        speedups.use_idle_gpus(pool)


def start_at_once(pool: Pool, job: JobRecord) -> bool:
    """The short way for a new job that finds the queue empty."""
    if pool.waiting or pool.has_terms or job.gate or job.spec.oversubscribe or pool.policy.sensitive_first:
        return False
    if found := find(pool, job, pool.fit(job.need).roomy_options):
        pool.note(job, "place", f"{describe(found.places)}: {found.reason}")
        claims.take(pool, job, found)
    return bool(found)


class _Pass:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._strict = pool.settings.order == "fifo" or pool.policy.passing == "never"
        self._reserves = pool.settings.order == "default" and pool.policy.passing == "guarded"
        self._may_displace = bool(pool.running.movable or (pool.has_terms and pool.running.groups))
        self._walks: list[Walk] = []
        self._first: JobRecord | None = None
        """The first job that must wait."""
        self._first_fits: Fits | None = None
        self._reservation: Reservation | None = None
        self._gangs: list[JobRecord] = []

    def run(self) -> None:
        """First each job is offered what it uses well. What is then left over is better used than idle."""
        pool, passed_over = self._pool, False
        for job, fits in self._walk():
            if pool.has_terms and (barred := tenants.why_barred(pool, job)):
                pool.explain_wait(job, barred)
                continue
            if not needs_free_place(job) or fits.has_room:
                roomy = self._strict or len(pool.waiting) == 1
                if self._place(job, fits.roomy_options if roomy else fits.options):
                    continue
            if self._may_displace and self._make_room(job):
                continue
            if tenants.is_bar(job.reason):
                pool.explain_wait(job, claims.waiting_reason(pool, job))
            if self._strict:
                break
            passed_over = passed_over or bool(job.need.compute)
            if not self._first and self._reserves and fits.options:
                self._first, self._first_fits = job, fits
        for job, fits in self._walk() if passed_over else ():
            if job.need.compute and not tenants.why_barred(pool, job):
                self._place(job, fits.roomy_options)
        self._finish()

    def _walk(self) -> Walk:
        pool = self._pool
        short = pool.now_s < pool.meta.full_pass_s
        self._walks.append(pool.waiting.walk(tenants.turn_of(pool), self._is_hopeless, short=short))
        return self._walks[-1]

    def _is_hopeless(self, job: JobRecord, fits: Fits) -> bool:
        """Whether no later job of its size could start either."""
        if self._may_displace or not needs_free_place(job) or fits.has_room:
            return False
        # A job that its tenant's terms keep back does not get the reservation, but a later one may.
        return bool(self._first or not (self._reserves and fits.options))

    def _finish(self) -> None:
        pool, meta = self._pool, self._pool.meta
        failures = sum(walk.failures for walk in self._walks)
        if any(walk.left_out for walk in self._walks):
            pool.wake_at(meta.full_pass_s)
        elif failures > _FREE_FAILURES and meta.full_pass_s <= pool.now_s:
            meta.full_pass_s = pool.now_s + failures / _FAILURES_PER_S
        if self._reservation:
            self._reservation.release()
        # Once others have been kept off a place for it, a shift in the tenants' shares must not undo that.
        first = self._first.tenant if self._first else ""
        tenants.keep_ahead(pool, first if self._reservation or first == meta.reserving_tenant else "")
        if self._gangs:
            moves.sensitive_first(pool, self._gangs)
            claims.settle_all(pool)

    def _place(self, job: JobRecord, options: tuple[Option, ...]) -> bool:
        pool = self._pool
        kept, options = self._kept(job), tenants.within_terms(pool, job, options)
        found, borrowing = (
            self._find_beside(kept, job, options) if kept else (self._find(job, options), False)
        )
        if not found:
            return False
        pool.note(job, "place", f"{describe(found.places)}: {found.reason}")
        if not self._first and pool.meta.reserving_tenant == job.tenant:
            # The tenant has had the turn that it was kept ahead for.
            tenants.keep_ahead(pool, "")
        if job.state != "queued":
            claims.restart_on(pool, job, found, job.outgrowing)
            return True
        job.borrowing = borrowing
        if job.need.gpus and pool.policy.sensitive_first:
            claims.secure(pool, job, found)
            pool.index(job)
            self._gangs.append(job)
        else:
            claims.take(pool, job, found)
        return True

    def _find_beside(
        self, kept: Reservation, job: JobRecord, options: tuple[Option, ...]
    ) -> tuple[Found | None, bool]:
        """Also says whether the job borrows the kept place."""
        if kept.might_admit(job):
            kept.release()
            found = self._find(job, options)
            if (
                not found
                or not kept.is_touched_by(job, found.places)
                or kept.is_clear_after(job, found.places[0])
            ):
                return found, False
            if kept.may_lend_to(job):
                return found, True
        kept.hold()
        return self._find(job, options), False

    def _find(self, job: JobRecord, options: tuple[Option, ...]) -> Found | None:
        if job.state != "queued":
            return find_again(
                self._pool, job, options, overflow.find_holding if job.spec.oversubscribe else find
            )
        return (overflow.find_best if job.spec.oversubscribe else find)(self._pool, job, options)

    def _make_room(self, job: JobRecord) -> bool:
        pool = self._pool
        if job.state != "queued":
            return False
        if job.look_s > pool.now_s:
            pool.wake_at(job.look_s)
            return False
        for way in (defragmentation, preemption):
            if way.could_help(pool, job):
                if kept := self._kept(job):
                    kept.hold()
                if way.make_room(pool, job):
                    return True
        return False

    def _kept(self, job: JobRecord) -> Reservation | None:
        """What this job must respect. It is worked out only when a later job might start."""
        first = self._first
        if first and self._first_fits and first is not job and first.waiting:
            if not self._reservation:
                self._reservation = Reservation.nearest_to_free(self._pool, first, self._first_fits)
                self._reservation.announce(self._first_fits)
            return self._reservation
        if self._reservation:
            self._reservation.release()
        return None
