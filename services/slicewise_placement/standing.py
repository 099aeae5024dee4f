"""Where a waiting job stands: its position, the cause of its wait, and when it should start."""

import heapq
import math

from slicewise.events.base import job_key
from slicewise.events.inbox import ExplainAsked
from slicewise.events.status import Standing
from slicewise_placement import claims, outlook, tenants
from slicewise_placement.pool import Pool
from slicewise_placement.records import JobRecord
from slicewise_placement.search import eligible, find

_FORESEEN_JOBS = 100
_FORESEEN_ENDS = 2000


def explain(pool: Pool, event: ExplainAsked) -> None:
    if not (job := pool.jobs.get(job_key(event.pool, event.tenant, event.id))):
        return
    pool.touch(job)
    if job.state != "queued":
        return
    if not job.waiting or tenants.why_barred(pool, job):
        retry_s = None if job.unmet or job.spec.hold else job.not_before_s
        cause = claims.waiting_reason(pool, job) if job.waiting else job.reason
        job.standing = Standing(pool.now_s, None, len(pool.waiting), cause, retry_s)
        return
    count, ahead = pool.waiting.ahead_of(job, tenants.turn_of(pool), _FORESEEN_JOBS)
    start_s = _expected_start_s(pool, [*ahead, job]) if count == len(ahead) else None
    job.standing = Standing(pool.now_s, count + 1, len(pool.waiting), _cause(pool, job, count), start_s)


def _cause(pool: Pool, job: JobRecord, ahead: int) -> str:
    fits = pool.fit(job.need)
    if not fits.options:
        return claims.waiting_reason(pool, job)
    if find(pool, job, fits.options):
        return f"there is room for {fits.description}, but it is kept for a job that comes first"
    if not any(eligible(pool, job, option.kind) for option in fits.options):
        return "every GPU that could hold it is drained or out of order, or its node is silent"
    behind = f"; {ahead:,} job{'s' * (ahead > 1)} come{'s' * (ahead == 1)} first" if ahead else ""
    running = (other for jobs in pool.on_node.values() for other in jobs.values())
    if any(other.spec.priority < job.spec.priority and not other.movable for other in running):
        behind += "; jobs of lower priority are preempted only if they checkpoint"
    host = job.spec.host
    if host and (host.cpus or host.memory_mib) and any(option.has_room for option in fits.options):
        return f"no node with room for {fits.description} has its CPUs and host memory free{behind}"
    return f"there is no room for {fits.description}{behind}"


def _expected_start_s(pool: Pool, queue: list[JobRecord]) -> float | None:
    """Plays the queue forward. A job whose length is unknown is taken never to end."""
    live = {key: job for jobs in pool.on_node.values() for key, job in jobs.items()}
    known = ((end_s, key) for key, job in live.items() if (end_s := outlook.end_s(pool, job)) < math.inf)
    ends, now_s = heapq.nsmallest(_FORESEEN_ENDS, known), pool.now_s
    with pool.fleet.suppose() as change:
        for job in (job for job in queue if not job.live and not tenants.why_barred(pool, job)):
            while not (found := find(pool, job, pool.fit(job.need).options)):
                if not ends:
                    return None
                now_s, holder = heapq.heappop(ends)
                change(holder, None)
            change(job.key, pool.hold_of(job, found.places))
            if length_s := outlook.horizon_s(pool, job, found.places[0]):
                heapq.heappush(ends, (now_s + length_s, job.key))
    return now_s
