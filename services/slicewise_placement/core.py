"""The placement core: inbox events in, commands out. It has no I/O, clock or randomness."""

import heapq

from slicewise.events import inbox
from slicewise.events.base import Event
from slicewise.units import format_duration
from slicewise_placement import attempts, forecasts, intake, membership, orders, policies, speedups
from slicewise_placement.pool import Changes, Pool
from slicewise_placement.records import JobRecord
from slicewise_placement.scheduler import place_waiting


class PlacementCore:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._policy = policies.lookup(pool.settings.policy)

    def handle(self, event: inbox.Inbox, time_s: float) -> list[Event]:
        """`time_s` is when the inbox took the event."""
        pool = self.pool
        pool.meta.now_s = max(pool.now_s, time_s)
        new_job = self._apply(event)
        self._place()
        if new_job and new_job.state == "queued" and new_job.decisions[-1].kind != "wait":
            pool.note(new_job, "wait", new_job.reason)
        self._meet_deadlines()
        self._place()
        outputs, pool.outputs = pool.outputs, []
        return outputs

    @property
    def next_deadline_s(self) -> float | None:
        """When the core next wants a tick."""
        first_s = self.pool.deadlines[0][0] if self.pool.deadlines else None
        return min((due_s for due_s in (first_s, self.pool.meta.review_s) if due_s is not None), default=None)

    def take_changes(self) -> Changes:
        changes, self.pool.changes = self.pool.changes, Changes()
        return changes

    def _apply(self, event: inbox.Inbox) -> JobRecord | None:
        pool = self.pool
        match event:
            case inbox.Admitted():
                return intake.admit(pool, event)
            case inbox.Refused():
                intake.refuse(pool, event)
            case inbox.CancelAsked():
                intake.cancel(pool, event)
            case inbox.AttemptStarted():
                attempts.started(pool, event.node, event.attempt.key, event.started_s, event.log_file)
            case inbox.AttemptEnded():
                attempts.ended(pool, event)
            case inbox.Forecast():
                forecasts.forecast(pool, event)
            case inbox.Saturated():
                speedups.saturated(pool, event)
            case inbox.Inventory():
                membership.inventory(pool, event)
            case inbox.GpuChanged():
                membership.gpu_changed(pool, event)
            case inbox.Heartbeat():
                membership.heartbeat(pool, event)
            case inbox.Leaving():
                membership.leaving(pool, event)
            case inbox.Tick():
                membership.tick(pool)
        return None

    def _place(self) -> None:
        if self.pool.may_place:
            place_waiting(self.pool, self._policy)
            speedups.use_idle_gpus(self.pool, self._policy)
            self.pool.may_place = False

    def _meet_deadlines(self) -> None:
        pool = self.pool
        if pool.meta.review_s is not None and pool.meta.review_s <= pool.now_s:
            pool.meta.review_s = None
            intake.review_waiting(pool)
        # Entries are never removed early, so each is checked against the state.
        while pool.deadlines and pool.deadlines[0][0] <= pool.now_s:
            due_s, kind, key = heapq.heappop(pool.deadlines)
            if kind == "job" and (job := pool.jobs.get(key)) and pool.due_s(job) == due_s:
                self._overdue(job)
            elif kind == "marker" and (marker := pool.markers.get(key)) and marker.expires_s == due_s:
                del pool.markers[key]
                pool.changes.markers[key] = None
            elif kind == "workload" and (expires_s := pool.workloads[key].expires_s) > due_s:
                heapq.heappush(pool.deadlines, (expires_s, kind, key))
            elif kind == "workload":
                del pool.workloads[key]
                pool.changes.workloads[key] = None

    def _overdue(self, job: JobRecord) -> None:
        pool = self.pool
        if job.finished:
            del pool.jobs[job.key]
            pool.touch(job)
        elif job.state == "queued":
            waited = format_duration(pool.now_s - job.submitted_s)
            attempts.finish(pool, job, "rejected", f"the pool was full for {waited}; submit it again later")
        else:
            reason = f"it reached its time limit of {format_duration(job.spec.time_limit_s or 0)}"
            pool.note(job, "stop", reason)
            orders.stop(pool, job, "timed-out", reason)
