"""How long a job is expected to run, and how much of that remains."""

import math
import statistics

from slicewise.events.base import Place
from slicewise_placement.models import history, speed
from slicewise_placement.state.records import JobRecord, PoolHistory, WorkloadRecord

UNKNOWN_LENGTH_S = 1800
_LEAST_LEFT_S = 600
_RUNS_TO_TRUST = 3
_LIMITS_TO_TRUST = 10
_MARGIN = 1.1


def expected_s(
    job: JobRecord, place: Place, workload: WorkloadRecord | None, pool: PoolHistory
) -> float | None:
    """From earlier runs; else the share of its time limit that this pool's jobs usually take."""
    limit_s = job.spec.time_limit_s
    if workload and (usual_s := history.duration_s(workload, place.compute_share)):
        return min(usual_s, limit_s or usual_s)
    if not limit_s:
        return None
    share = statistics.median(pool.limit_shares) if len(pool.limit_shares) >= _LIMITS_TO_TRUST else 1
    return limit_s * min(1, share * speed.slowdown(job.need.compute, place.compute_share))


def at_full_speed_s(job: JobRecord, workload: WorkloadRecord | None) -> float:
    """With all the memory and compute that it wants."""
    return (
        (history.duration_s(workload, 1) if workload else None) or job.spec.time_limit_s or UNKNOWN_LENGTH_S
    )


def longest_s(job: JobRecord, place: Place, workload: WorkloadRecord | None) -> float | None:
    """What it should not pass: its time limit, or a little more than the longest of several earlier runs."""
    runs_s = history.durations_s(workload, place.compute_share) if workload else []
    bounds_s = [_MARGIN * max(runs_s)] if len(runs_s) >= _RUNS_TO_TRUST else []
    if job.spec.time_limit_s:
        bounds_s.append(job.spec.time_limit_s)
    return min(bounds_s, default=None)


def expected_gpu_s(job: JobRecord, workload: WorkloadRecord | None) -> float:
    """For the order of the queue. A slice counts as a GPU, since its size may yet change."""
    if not (workload or job.spec.time_limit_s or job.need.gpus > 1):
        return 0
    usual_s = history.duration_s(workload, 1) if workload else None
    known_s = min(filter(None, (usual_s, job.spec.time_limit_s)), default=0)
    if job.need.gpus > 1:
        return job.need.gpus * (known_s or _LEAST_LEFT_S)
    return min(known_s, _LEAST_LEFT_S)


def elapsed_s(job: JobRecord, now_s: float) -> float:
    began_s = job.current.began_s
    return 0 if began_s is None else now_s - began_s


def remaining_s(done_s: float, length_s: float | None, at_least_s: float = 0) -> float:
    """With no end in sight, a job is taken to be half done."""
    return length_s - done_s if length_s and length_s > done_s else max(at_least_s, done_s)


def left_s(job: JobRecord, now_s: float) -> float:
    """Of its live attempt. One that resumed from a checkpoint says nothing of its length."""
    live = job.current
    done_s = elapsed_s(job, now_s) + job.served_gpu_s / live.gpu_share
    guess_s = remaining_s(done_s, None if job.served_gpu_s else live.expected_s, _LEAST_LEFT_S)
    return min(guess_s, end_s(job, now_s) - now_s) if job.spec.time_limit_s else guess_s


def end_s(job: JobRecord | None, now_s: float) -> float:
    """When its live attempt should end. Infinite unless there is evidence."""
    if job and (live := job.live):
        began_s = now_s if live.began_s is None else live.began_s
        for length_s in (live.expected_s, job.spec.time_limit_s):
            if length_s and began_s + length_s > now_s:
                return began_s + length_s
    return math.inf
