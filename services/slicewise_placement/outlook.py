"""What the predictor is told about an attempt, so that telemetry carries all that a forecast needs."""

import statistics

from slicewise.events.base import Place, Watch
from slicewise_placement import history, sizing
from slicewise_placement.pool import Pool
from slicewise_placement.records import JobRecord


def watch(pool: Pool, job: JobRecord, place: Place) -> Watch | None:
    """None if no forecast could lead to anything."""
    settings, workload = pool.settings, pool.workloads.get(job.workload_key)
    if job.spec.restart != "early" or settings.sizing not in ("linear", "default"):
        return None
    if (workload and workload.fixed_share) or not sizing.larger_need(pool, job, place, 0):
        return None
    return Watch(settings.sizing, horizon_s(pool, job, place), settings.restart_cost_s(place.emulated))


def horizon_s(pool: Pool, job: JobRecord, place: Place) -> float | None:
    """From earlier runs; else the share of its time limit that this pool's jobs usually take."""
    limit_s, workload = job.spec.time_limit_s, pool.workloads.get(job.workload_key)
    if pool.settings.sizing != "default":
        return limit_s
    if workload and (usual_s := history.duration_s(workload, place.compute_share)):
        return min(usual_s, limit_s or usual_s)
    shares = pool.experience.limit_shares
    share = statistics.median(shares) if len(shares) >= 10 else 1
    slowdown = max(1, job.need.compute / place.compute_share)
    return limit_s and limit_s * min(1, share * slowdown)
