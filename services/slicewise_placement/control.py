"""Rules for what users ask of a job that they have submitted, or of all jobs of an array."""

import heapq
from dataclasses import replace

from slicewise.events.base import job_key
from slicewise.events.inbox import CancelAsked, ChangeAsked
from slicewise.events.status import Rejected, why_not_allowed
from slicewise_placement import attempts, claims, gates, orders
from slicewise_placement.pool import Pool
from slicewise_placement.records import JobRecord, Marker, StopOrder

KEEP_MARKER_S = 3600
CANCELLED = "cancelled on request"


def cancel(pool: Pool, event: CancelAsked) -> None:
    key = job_key(event.pool, event.tenant, event.id)
    if key not in pool.jobs:
        # The job, or more of the array, may still be on its way.
        pool.markers[key] = marker = Marker(pool.now_s + KEEP_MARKER_S)
        pool.changes.markers[key] = None
        heapq.heappush(pool.deadlines, (marker.expires_s, "marker", key))
    for job in _named(pool, key):
        if job.state == "queued":
            attempts.finish(pool, job, "cancelled", CANCELLED)
        elif job.live and job.stop != (order := StopOrder("cancelled", CANCELLED)):
            claims.drop(pool, job)
            pool.note(job, "stop", order.reason)
            orders.stop(pool, job, order.outcome, order.reason)
            attempts.give_up_lost_members(pool, job)


def change(pool: Pool, event: ChangeAsked) -> None:
    if not (jobs := _named(pool, job_key(event.pool, event.tenant, event.id))):
        cause = f"tenant {event.tenant} has no job or array {event.id} to change; check the id"
        pool.outputs.append(Rejected(origin=event.origin, time_s=pool.now_s, cause=cause))
    for job in jobs:
        pool.touch(job)
    unfinished = [job for job in jobs if not job.finished]
    causes = (why_not_allowed(job, event.held, event.priority) for job in unfinished)
    if event.as_tenant and (cause := next(filter(None, causes), "")):
        pool.outputs.append(Rejected(origin=event.origin, time_s=pool.now_s, cause=cause))
        return
    for job in unfinished:
        _change(pool, job, event)


def _change(pool: Pool, job: JobRecord, event: ChangeAsked) -> None:
    pool.may_place = True
    if not event.as_tenant and event.priority is not None:
        job.max_priority = event.priority
    if not event.as_tenant and event.held is not None:
        job.held_by_operator = event.held
    if event.priority is not None and event.priority != job.spec.priority:
        pool.note(job, "wait", f"its priority was changed from {job.spec.priority} to {event.priority}")
        job.spec = replace(job.spec, priority=event.priority)
        pool.index(job)
    if event.held is None or event.held == job.spec.hold:
        return
    job.spec = replace(job.spec, hold=event.held)
    pool.note(job, "wait", "held on request" if event.held else "released on request")
    if job.state == "queued":
        claims.drop(pool, job)
        gates.enqueue(pool, job)
    elif event.held and job.spec.checkpoints and job.spec.restart != "never" and not job.stop:
        orders.stop(pool, job, "restarted", "held on request", "held")


def _named(pool: Pool, key: str) -> list[JobRecord]:
    """The job, or the array's members."""
    members = pool.arrays[key].members if key in pool.arrays else set()
    return sorted(members | ({pool.jobs[key]} if key in pool.jobs else set()), key=lambda job: job.serial)
