"""Rules for what the end of an attempt teaches: about its workload, and about the pool."""

import heapq
import math
from collections.abc import Iterable

from slicewise.events.inbox import AttemptEnded, Need
from slicewise.events.status import Attempt
from slicewise.events.telemetry import SATURATED
from slicewise.interactive import INTERACTIVE_WORKLOAD
from slicewise_placement import history, sizing
from slicewise_placement.claims import waiting_reason
from slicewise_placement.pool import Pool
from slicewise_placement.records import JobRecord, Run, WorkloadRecord

_KEPT_OF_THE_POOL = 128


def learn(pool: Pool, job: JobRecord, event: AttemptEnded) -> None:
    """Called while the attempt is still the job's live one."""
    if pool.settings.sizing != "default" or not job.spec.workload or event.started_s is None:
        return
    if job.spec.workload == INTERACTIVE_WORKLOAD:
        return
    # A job that failed by itself may have stopped anywhere, or be about to be mended.
    if event.outcome in ("failed", "lost") or not (event.needed_mib or event.outcome == "oom"):
        return
    workload, before = workload_of(pool, job), _advice(pool, job)
    attempt = job.history[-1]
    _learn_compute(workload, attempt, event)
    if event.outcome == "succeeded":
        _learn_success(pool, job, workload, event)
    elif event.outcome == "oom":
        # One that takes a fixed share does not run out, so forecasts are heeded again.
        workload.fixed_share = False
        workload.floor_mib = max(workload.floor_mib, attempt.limit_mib + 1, math.ceil(event.needed_mib))
    else:
        workload.floor_mib = max(workload.floor_mib, min(math.ceil(event.needed_mib), attempt.limit_mib))
    if _advice(pool, job) != before:
        size_again(pool, pool.waiting.of_workload(job.workload_key))


def learn_saturation(pool: Pool, job: JobRecord, compute_share: float) -> None:
    """The workload's waiting jobs need not wait for this one's end to profit."""
    workload, before = workload_of(pool, job), _advice(pool, job)
    history.add_utilisation(workload, compute_share, 1)
    if _advice(pool, job) != before:
        size_again(pool, pool.waiting.of_workload(job.workload_key))


def mark_fixed_share(pool: Pool, job: JobRecord) -> None:
    workload_of(pool, job).fixed_share = True


def workload_of(pool: Pool, job: JobRecord) -> WorkloadRecord:
    key = job.workload_key
    if key not in pool.workloads:
        pool.workloads[key] = WorkloadRecord(job.tenant, job.spec.workload, pool.now_s)
        heapq.heappush(pool.deadlines, (pool.workloads[key].expires_s, "workload", key))
    pool.workloads[key].updated_s = pool.now_s
    pool.changes.workloads[key] = None
    return pool.workloads[key]


def _learn_compute(workload: WorkloadRecord, attempt: Attempt, event: AttemptEnded) -> None:
    share = attempt.place.compute_share
    if event.utilisation is not None:
        # An attempt that ended early may have been idle only because it was loading.
        if event.outcome == "succeeded" or not workload.runs:
            history.add_utilisation(workload, share, event.utilisation)
    elif event.progress_per_s:
        # An emulated slice does not slow a real process, so there is nothing to find out.
        history.add_pace(workload, share, event.progress_per_s, explore=not attempt.place.emulated)


def _learn_success(pool: Pool, job: JobRecord, workload: WorkloadRecord, event: AttemptEnded) -> None:
    attempt, crashes = job.history[-1], [earlier for earlier in job.history if earlier.outcome == "oom"]
    # Samples can miss the spike that made it crash.
    needed_mib = max([event.needed_mib, *(crash.limit_mib + 1 for crash in crashes)])
    resumed = job.spec.checkpoints and len(job.history) > 1
    paged = bool(attempt.overflow) and needed_mib > attempt.place.memory_mib
    duration_s = None if resumed or (paged and workload.access != "regular") else attempt.duration_s
    experience = pool.experience
    if not workload.runs:
        experience.first_peaks_mib.append(needed_mib)
    if duration_s:
        experience.crash_shares += [min(1, (crash.duration_s or 0) / duration_s) for crash in crashes]
        # A run that its slice held back says little about how long others take.
        if job.spec.time_limit_s and (event.utilisation or 0) < SATURATED:
            experience.limit_shares.append(min(1, duration_s / job.spec.time_limit_s))
    for values in (experience.first_peaks_mib, experience.crash_shares, experience.limit_shares):
        del values[:-_KEPT_OF_THE_POOL]
    pool.changes.experience = True
    room_mib = attempt.limit_mib if paged else attempt.place.memory_mib
    history.add_run(workload, Run(needed_mib, room_mib, attempt.place.compute_share, duration_s))
    workload.declared_mib = sizing.declared_mib(pool, job.spec.need)


def _advice(pool: Pool, job: JobRecord) -> object:
    """What the workload's jobs would be offered. While that stays the same, none need be looked at."""
    if not pool.waiting.has_workload(job.workload_key):
        return None
    workload = pool.workloads[job.workload_key]
    need = sizing.learned_need(pool, Need(), workload)
    return pool.fit(need).options, min(workload.runs, sizing.TRIM_AFTER_RUNS), bool(need.memory_mib)


def size_again(pool: Pool, jobs: Iterable[JobRecord]) -> None:
    for job in jobs:
        if job.state != "queued" or job.footprint_mib or job.secured:
            continue
        need, reason = sizing.next_need(pool, job)
        if pool.fit(need).options != pool.fit(job.need).options:
            job.need = need
            pool.note(job, "size", reason)
            pool.move(job, "queued", job.gate or waiting_reason(pool, job))
