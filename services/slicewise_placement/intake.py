"""Rules for what users ask: new jobs, repeats, refusals and cancels."""

import heapq

from slicewise.events.base import job_key
from slicewise.events.inbox import Admitted, CancelAsked, JobSpec, Refused
from slicewise.events.status import Rejected
from slicewise_placement import attempts, orders, sizing
from slicewise_placement.pool import Pool
from slicewise_placement.records import JobRecord, Marker, StopOrder
from slicewise_placement.scheduler import waiting_reason

KEEP_MARKER_S = 3600
_CANCELLED = "cancelled on request"


def admit(pool: Pool, event: Admitted) -> JobRecord | None:
    """Gives the job if it is new."""
    if not (job := _new_job(pool, event, event.spec, event.digest)):
        return None
    job.need, reason = sizing.next_need(pool, job)
    pool.note(job, "size", reason)
    if pool.markers.pop(job.key, None):
        pool.changes.markers[job.key] = None
        attempts.finish(pool, job, "cancelled", _CANCELLED)
    elif never := pool.fit.why_never(job.need):
        advice = "; if that estimate is too high, give its memory" if job.spec.estimate_mib else ""
        attempts.finish(pool, job, "rejected", f"{reason}: {never}{advice}" if advice else never)
    else:
        pool.move(job, "queued", waiting_reason(pool, job))
    return job


def refuse(pool: Pool, event: Refused) -> None:
    if job := _new_job(pool, event, JobSpec(command=()), digest=""):
        attempts.finish(pool, job, "rejected", event.reason)


def cancel(pool: Pool, event: CancelAsked) -> None:
    key = job_key(event.pool, event.tenant, event.id)
    if not (job := pool.jobs.get(key)):
        pool.markers[key] = marker = Marker(pool.now_s + KEEP_MARKER_S)
        pool.changes.markers[key] = None
        heapq.heappush(pool.deadlines, (marker.expires_s, "marker", key))
    elif job.state == "queued":
        attempts.finish(pool, job, "cancelled", _CANCELLED)
    elif job.live and job.stop != (order := StopOrder("cancelled", _CANCELLED)):
        orders.take_secured(pool, job)
        pool.note(job, "stop", order.reason)
        orders.stop(pool, job, order.outcome, order.reason)
        if pool.nodes[job.live.place.node].lost_s is not None:
            attempts.close(pool, job, "lost", "its node is lost")


def review_waiting(pool: Pool) -> None:
    """The hardware has changed, and has had time to settle."""
    for job in pool.waiting:
        if job.state == "queued" and (never := pool.fit.why_never(job.need)):
            attempts.finish(pool, job, "failed" if job.history else "rejected", never)


def _new_job(pool: Pool, event: Admitted | Refused, spec: JobSpec, digest: str) -> JobRecord | None:
    known = pool.jobs.get(job_key(event.pool, event.tenant, event.id))
    if known and known.origin == event.origin:
        return None
    # A rejected job never ran, so a corrected request may take its id.
    if known and known.state != "rejected":
        # Publishing the job again is the answer that a repeating client waits for.
        pool.touch(known)
        if known.digest != digest:
            cause = f"the id {event.id} belongs to a job with a different request; choose another id"
            pool.note(
                known, "conflict", f"ignored the request at {event.origin}, which differs from this job's"
            )
            pool.outputs.append(Rejected(origin=event.origin, time_s=pool.now_s, cause=cause))
        return None
    job = JobRecord(
        event.pool, event.tenant, event.id, pool.next_serial(), event.origin, digest, spec, pool.now_s
    )
    pool.jobs[job.key] = job
    return job
