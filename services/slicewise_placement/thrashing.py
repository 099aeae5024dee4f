"""Rules for a job that has outgrown its slice and pages: it stays, unless a restart would end it sooner."""

import math
from dataclasses import replace

from slicewise.events.inbox import Activity
from slicewise.units import format_memory
from slicewise_placement import claims, learning, overflow, sizing
from slicewise_placement import overflow_costs as costs
from slicewise_placement.attempts import running_reason
from slicewise_placement.pool import Pool
from slicewise_placement.records import JobRecord

_CLEARLY = 0.9
_TELLING_FIT = 0.97
"""With more than this fitting, the classes are too close to tell apart."""


def judge(pool: Pool, job: JobRecord, event: Activity) -> None:
    attempt = job.history[-1]
    if not attempt.overflow or not event.used_mib:
        return
    workload, fit = learning.workload_of(pool, job), attempt.place.memory_mib / event.used_mib
    if fit >= 1:
        if event.steps_per_s:
            workload.fitting_pace = job.full_pace = event.steps_per_s
            pool.touch(job)
        return
    if event.steps_per_s and (full_pace := job.full_pace or workload.fitting_pace):
        slowdown = max(1, full_pace / event.steps_per_s)
        if fit < _TELLING_FIT:
            workload.access = costs.likest_access(fit, slowdown)
    else:
        slowdown = costs.expected_slowdown(costs.access_of(pool, job), fit)
    if not pool.settings.always_overflow and (job.thrashed or not job.outgrowing):
        _choose(pool, job, event.used_mib, slowdown)


def _choose(pool: Pool, job: JobRecord, used_mib: float, slowdown: float) -> None:
    attempt, before = job.history[-1], job.need
    need = sizing.larger_need(pool, job, attempt.place, used_mib) if job.preemptible else None
    if not need:
        return
    job.need, fits = need, pool.fit(need)
    with pool.fleet.suppose(without=[attempt.key]):
        wait_s = 0 if overflow.find_holding(pool, job, fits.options) else costs.expected_wait_s(pool, job)
    done_s, left_s = _work_s(pool, job, slowdown)
    again_s = (
        pool.settings.restart_cost_s(attempt.place.emulated)
        + left_s
        + (0 if job.spec.checkpoints else done_s)
    )
    staying = costs.way(
        pool, job, f"overflowing ({slowdown:.2f} times slower)", job.gpu_share, left_s * slowdown
    )
    leaving = costs.way(pool, job, f"restarting on {fits.description}", fits.gpu_share, again_s, wait_s)
    holds = (
        f"it holds {format_memory(used_mib)} where its slice has {format_memory(attempt.place.memory_mib)}"
    )
    if leaving.cost_s < _CLEARLY * staying.cost_s:
        if not job.thrashed:
            job.thrashed, job.outgrowing = True, f"{holds}: {leaving}; {staying}"
            pool.note(job, "restart", job.outgrowing)
        pool.move(job, job.state, f"{running_reason(attempt)}, and {claims.waiting_reason(pool, job)}")
        return
    job.need = replace(before, memory_mib=max(attempt.place.memory_mib, math.ceil(used_mib)))
    reason = f"{running_reason(attempt)}, and overflowing into host memory"
    if job.reason != reason:
        job.thrashed, job.outgrowing = False, ""
        pool.note(job, "restart", f"{holds}: {staying}; {leaving}")
    pool.move(job, job.state, reason)


def _work_s(pool: Pool, job: JobRecord, slowdown: float) -> tuple[float, float]:
    """Done and left, at full speed. With no end in sight, it is taken to be half done at most."""
    elapsed_s = pool.now_s - (job.began_s or 0)
    done_s = elapsed_s if job.full_pace else elapsed_s / slowdown
    length_s = costs.length_s(pool, job) or costs.UNKNOWN_LENGTH_S
    return done_s, length_s - done_s if length_s > done_s else done_s
