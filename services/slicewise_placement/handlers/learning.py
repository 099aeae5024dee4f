"""What an attempt teaches: about its workload, and about the pool."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from slicewise.events.inbox import AttemptEnded, Need
from slicewise.events.status import Attempt
from slicewise.events.telemetry import SATURATED
from slicewise.interactive import INTERACTIVE_WORKLOAD
from slicewise_placement.handlers.feasibility import Feasibility
from slicewise_placement.models import history
from slicewise_placement.queue.waiting import Waiting
from slicewise_placement.sizing.base import Sizing
from slicewise_placement.sizing.learned import TRIM_AFTER_RUNS, learned_need
from slicewise_placement.state.clock import Clock
from slicewise_placement.state.records import JobRecord, Run, WorkloadRecord
from slicewise_placement.state.store import Table

_KEPT_OF_THE_POOL = 128


@dataclass
class Learning:
    clock: Clock
    workloads: Table[WorkloadRecord]
    waiting: Waiting
    sizing: Sizing
    feasibility: Feasibility

    def workload_of(self, job: JobRecord) -> WorkloadRecord:
        """For changing it."""
        if not (workload := self.workloads.get(job.workload_key)):
            workload = WorkloadRecord(job.tenant, job.spec.workload, self.clock.now_s)
            self.workloads[workload.key] = workload
            self.clock.remind(workload.expires_s, "workload", workload.key)
        workload.updated_s = self.clock.now_s
        return workload

    @contextmanager
    def resizing_after(self, job: JobRecord) -> Iterator[WorkloadRecord]:
        """The workload's waiting jobs profit at once from what is learned."""
        workload = self.workload_of(job)
        before = self._advice(workload)
        yield workload
        if self._advice(workload) != before:
            self.feasibility.size_again(self.waiting.of_workload(workload.key))

    def learn(self, job: JobRecord, event: AttemptEnded) -> None:
        """Called while the attempt is still the job's live one."""
        if (
            not self.sizing.learns
            or job.spec.workload in ("", INTERACTIVE_WORKLOAD)
            or event.started_s is None
        ):
            return
        # A job that failed by itself may have stopped anywhere, or be about to be mended.
        if event.outcome in ("failed", "lost") or not (event.needed_mib or event.outcome == "oom"):
            return
        attempt, needed_mib = job.current.attempt, math.ceil(event.needed_mib)
        with self.resizing_after(job) as workload:
            _learn_compute(workload, attempt, event)
            if event.outcome == "succeeded":
                self._learn_success(job, workload, event)
            elif event.outcome == "oom":
                # One that takes a fixed share does not run out, so forecasts are heeded again.
                workload.fixed_share = False
                workload.floor_mib = max(workload.floor_mib, attempt.limit_mib + 1, needed_mib)
            else:
                workload.floor_mib = max(workload.floor_mib, min(needed_mib, attempt.limit_mib))

    def _learn_success(self, job: JobRecord, workload: WorkloadRecord, event: AttemptEnded) -> None:
        attempt, crashes = (
            job.current.attempt,
            [earlier for earlier in job.history if earlier.outcome == "oom"],
        )
        # Samples can miss the spike that made it crash.
        needed_mib = max([event.needed_mib, *(crash.limit_mib + 1 for crash in crashes)])
        resumed = job.spec.checkpoints and job.history
        paged = bool(attempt.overflow) and needed_mib > attempt.place.memory_mib
        duration_s = None if resumed or (paged and workload.access != "regular") else attempt.duration_s
        pool, asked = self.sizing.pool_history, job.spec.need
        if not workload.runs:
            pool.first_peaks_mib = _with(pool.first_peaks_mib, [needed_mib])
        if duration_s and crashes:
            shares = (min(1, (crash.duration_s or 0) / duration_s) for crash in crashes)
            pool.crash_shares = _with(pool.crash_shares, shares)
        # A run that its slice held back says little about how long others take.
        if duration_s and job.spec.time_limit_s and (event.utilisation or 0) < SATURATED:
            pool.limit_shares = _with(pool.limit_shares, [min(1, duration_s / job.spec.time_limit_s)])
        room_mib = attempt.limit_mib if paged else attempt.place.memory_mib
        history.add_run(workload, Run(needed_mib, room_mib, attempt.place.compute_share, duration_s))
        by_place = self.sizing.candidates_for(asked).smallest_mib if asked.profile or asked.gpus else 0
        workload.declared_mib = asked.memory_mib or by_place

    def _advice(self, workload: WorkloadRecord) -> object:
        """What the workload's jobs would be offered. While that stays the same, none need be looked at."""
        if not self.waiting.has_workload(workload.key):
            return None
        need = learned_need(self.sizing.candidates_for, Need(), workload)
        return (
            self.sizing.candidates_for(need).options,
            min(workload.runs, TRIM_AFTER_RUNS),
            bool(need.memory_mib),
        )


def _with(values: tuple[float, ...], more: Iterable[float]) -> tuple[float, ...]:
    return (*values, *more)[-_KEPT_OF_THE_POOL:]


def _learn_compute(workload: WorkloadRecord, attempt: Attempt, event: AttemptEnded) -> None:
    share = attempt.place.compute_share
    if event.utilisation is not None:
        # An attempt that ended early may have been idle only because it was loading.
        if event.outcome == "succeeded" or not workload.runs:
            history.add_utilisation(workload, share, event.utilisation)
    elif event.progress_per_s:
        # An emulated slice does not slow a real process, so there is nothing to find out.
        history.add_progress(workload, share, event.progress_per_s, explore=not attempt.place.emulated)
