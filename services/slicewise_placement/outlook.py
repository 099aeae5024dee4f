"""How long jobs are expected to run, and what the predictor is told about an attempt."""

import math
import statistics

from slicewise.events.base import Place, Watch
from slicewise_placement import history, sizing
from slicewise_placement.pool import Pool
from slicewise_placement.records import JobRecord, WorkloadRecord

_LEAST_LEFT_S = 600
_RUNS_TO_TRUST = 3
_MARGIN = 1.1


def watch(pool: Pool, job: JobRecord, place: Place) -> Watch | None:
    """None if no forecast could lead to anything."""
    settings, workload = pool.settings, pool.workloads.get(job.workload_key)
    if not job.preemptible or settings.sizing not in ("linear", "default"):
        return None
    if (workload and workload.fixed_share) or not sizing.larger_sizes_mib(pool, job, place):
        return None
    return Watch(settings.sizing, job.expected_s, settings.restart_cost_s(place.emulated))


def horizon_s(pool: Pool, job: JobRecord, place: Place) -> float | None:
    """From earlier runs; else the share of its time limit that this pool's jobs usually take."""
    limit_s, workload = job.spec.time_limit_s, pool.workloads.get(job.workload_key)
    if pool.settings.sizing != "default":
        return limit_s
    if workload and (usual_s := history.duration_s(workload, place.compute_share)):
        return min(usual_s, limit_s or usual_s)
    if not limit_s:
        return None
    shares = pool.experience.limit_shares
    share = statistics.median(shares) if len(shares) >= 10 else 1
    slowdown = max(1, job.need.compute / place.compute_share)
    return limit_s * min(1, share * slowdown)


def longest_s(pool: Pool, job: JobRecord, place: Place) -> float | None:
    """What it should not pass: its time limit, or a little more than the longest of several earlier runs."""
    workload = pool.workloads.get(job.workload_key)
    runs_s = history.durations_s(workload, place.compute_share) if workload else []
    bounds_s = [_MARGIN * max(runs_s)] if len(runs_s) >= _RUNS_TO_TRUST else []
    if job.spec.time_limit_s:
        bounds_s.append(job.spec.time_limit_s)
    return min(bounds_s, default=None)


def end_s(pool: Pool, job: JobRecord | None) -> float:
    """When its live attempt should end. Infinite if unknown."""
    if job:
        began_s = pool.now_s if job.began_s is None else job.began_s
        for length_s in (job.expected_s, job.spec.time_limit_s):
            if length_s and began_s + length_s > pool.now_s:
                return began_s + length_s
    return math.inf


def left_s(pool: Pool, job: JobRecord) -> float:
    """With no end in sight, a running job is taken to be half done."""
    elapsed_s = pool.now_s - (pool.now_s if job.began_s is None else job.began_s)
    if job.expected_s and job.expected_s > elapsed_s and not job.served_gpu_s:
        return job.expected_s - elapsed_s
    guess_s = max(_LEAST_LEFT_S, elapsed_s + job.served_gpu_s / job.gpu_share)
    return min(guess_s, end_s(pool, job) - pool.now_s) if job.spec.time_limit_s else guess_s


def expected_gpu_s(job: JobRecord, workload: WorkloadRecord | None) -> float:
    """For the order of the queue. A slice counts as a GPU, since its size may yet change."""
    if not (workload or job.spec.time_limit_s or job.need.gpus > 1):
        return 0
    usual_s = history.duration_s(workload, 1) if workload else None
    known_s = min(filter(None, (usual_s, job.spec.time_limit_s)), default=0)
    if job.need.gpus > 1:
        return job.need.gpus * (known_s or _LEAST_LEFT_S)
    return min(known_s, _LEAST_LEFT_S)
