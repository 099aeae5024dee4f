"""The placement core: inbox events in, commands out. It has no I/O, clock or randomness."""

import heapq
import math
from collections.abc import Callable
from typing import Any

from slicewise.events import inbox
from slicewise.events.base import Event
from slicewise.units import format_duration
from slicewise_placement import (
    attempts,
    claims,
    control,
    draining,
    forecasts,
    gates,
    idleness,
    intake,
    learning,
    membership,
    orders,
    retention,
    speedups,
    standing,
    tenants,
    thrashing,
    variability,
)
from slicewise_placement.pool import Changes, Pool
from slicewise_placement.records import JobRecord
from slicewise_placement.scheduler import schedule


def _started(pool: Pool, event: inbox.AttemptStarted) -> None:
    attempts.started(pool, event.node, event.attempt.key, event.started_s, event.log_file)


def _activity(pool: Pool, event: inbox.Activity) -> None:
    job = pool.on_node[event.node].get(event.attempt.key)
    if job and job.state == "running" and not job.stop:
        variability.observe(pool, job, event)
        thrashing.judge(pool, job, event)
        idleness.judge(pool, job, event)


def _terms_set(pool: Pool, event: inbox.TermsSet) -> None:
    tenants.set_terms(pool, event)
    _size_to_what_is_allowed(pool)
    for job in pool.waiting:
        if tenants.is_bar(job.reason) or tenants.why_barred(pool, job):
            pool.explain_wait(job, claims.waiting_reason(pool, job))


def _size_to_what_is_allowed(pool: Pool) -> None:
    """A job that gets the most there is has a size that depends on the hardware and the terms."""
    learning.size_again(pool, [job for job in pool.jobs.values() if not job.preemptible])


_RULES: dict[type[Event], Callable[[Pool, Any], JobRecord | None]] = {
    inbox.Admitted: intake.admit,
    inbox.Refused: intake.refuse,
    inbox.CancelAsked: control.cancel,
    inbox.ChangeAsked: control.change,
    inbox.ExplainAsked: standing.explain,
    inbox.DrainAsked: draining.change,
    inbox.TermsSet: _terms_set,
    inbox.Profiled: variability.profiled,
    inbox.AttemptStarted: _started,
    inbox.AttemptEnded: attempts.ended,
    inbox.Activity: _activity,
    inbox.Forecast: forecasts.forecast,
    inbox.Saturated: speedups.saturated,
    inbox.Inventory: membership.inventory,
    inbox.GpuChanged: membership.gpu_changed,
    inbox.Heartbeat: membership.heartbeat,
    inbox.Leaving: membership.leaving,
    inbox.Tick: membership.tick,
}


class PlacementCore:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool

    def handle(self, event: inbox.Inbox, time_s: float) -> list[Event]:
        """`time_s` is when the inbox took the event."""
        pool, meta = self.pool, self.pool.meta
        if time_s > meta.now_s:
            pool.advance(time_s)
        new_job = _RULES[type(event)](pool, event)
        if pool.may_place:
            self._place()
        if new_job and new_job.state == "queued" and new_job.decisions[-1].kind != "wait":
            pool.note(new_job, "wait", new_job.reason)
        if self._is_due():
            self._meet_deadlines()
            self._place()
        if pool.settings.keep_finished:
            retention.enforce(pool, pool.settings.keep_finished)
        outputs, pool.outputs = pool.outputs, []
        return outputs

    @property
    def next_deadline_s(self) -> float | None:
        """When the core next wants a tick."""
        pool = self.pool
        first_s = pool.deadlines[0][0] if pool.deadlines else None
        for due_s in (pool.meta.review_s, pool.meta.wake_s):
            if due_s is not None and (first_s is None or due_s < first_s):
                first_s = due_s
        return first_s

    def take_changes(self) -> Changes:
        changes, self.pool.changes = self.pool.changes, Changes()
        return changes

    def _is_due(self) -> bool:
        pool, meta = self.pool, self.pool.meta
        if pool.deadlines and pool.deadlines[0][0] <= meta.now_s:
            return True
        return (meta.wake_s or math.inf) <= meta.now_s or (meta.review_s or math.inf) <= meta.now_s

    def _place(self) -> None:
        if self.pool.may_place:
            schedule(self.pool)
            self.pool.may_place = False

    def _meet_deadlines(self) -> None:
        pool = self.pool
        if pool.meta.wake_s is not None and pool.meta.wake_s <= pool.now_s:
            pool.may_place = True
        if pool.meta.review_s is not None and pool.meta.review_s <= pool.now_s:
            pool.meta.review_s = None
            _size_to_what_is_allowed(pool)
            intake.review_waiting(pool)
        # Entries are never removed early, so each is checked against the state.
        while pool.deadlines and pool.deadlines[0][0] <= pool.now_s:
            due_s, kind, key = heapq.heappop(pool.deadlines)
            if kind == "job" and (job := pool.jobs.get(key)) and pool.due_s(job) == due_s:
                self._overdue(job)
            elif kind == "marker" and (marker := pool.markers.get(key)) and marker.expires_s == due_s:
                retention.forget_marker(pool, key)
            elif kind == "speed":
                variability.lapse(pool, key)
            elif kind == "workload" and (expires_s := pool.workloads[key].expires_s) > due_s:
                heapq.heappush(pool.deadlines, (expires_s, kind, key))
            elif kind == "workload":
                retention.forget_workload(pool, key)

    def _overdue(self, job: JobRecord) -> None:
        pool = self.pool
        if job.finished:
            retention.forget_job(pool, job)
        elif job.not_before_s is not None and (never := gates.review(pool, job)):
            attempts.finish(pool, job, "rejected", never)
        elif job.gate:
            gates.enqueue(pool, job)
        elif job.state == "queued":
            waited = format_duration(pool.now_s - job.submitted_s)
            attempts.finish(pool, job, "rejected", f"the pool was full for {waited}; submit it again later")
        else:
            reason = f"it reached its time limit of {format_duration(job.spec.time_limit_s or 0)}"
            pool.note(job, "stop", reason)
            orders.stop(pool, job, "timed-out", reason)
