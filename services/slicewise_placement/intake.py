"""Rules for new jobs, repeats and refusals."""

from slicewise.events.base import job_key
from slicewise.events.inbox import Admitted, JobSpec, Refused
from slicewise.events.requests import member_id
from slicewise.events.status import Rejected
from slicewise.repeats import is_repeat
from slicewise_placement import attempts, gates, outlook, retention, scheduler, sizing, tenants
from slicewise_placement.control import CANCELLED
from slicewise_placement.pool import Pool
from slicewise_placement.records import JobRecord
from slicewise_placement.shortfall import why_never

_FULL = "its tenant would pass the limit of"


def admit(pool: Pool, event: Admitted) -> JobRecord | None:
    """Gives the job if it is new."""
    if not (job := _new_job(pool, event, event.spec, event.digest)):
        return None
    if full := _why_queue_is_full(pool, job):
        attempts.finish(pool, job, "rejected", full)
        return job
    job.need, reason = sizing.next_need(pool, job)
    pool.note(job, "size", reason)
    if pool.markers and _was_cancelled(pool, job):
        attempts.finish(pool, job, "cancelled", CANCELLED)
    elif never := why_never(pool, job):
        advice = "; if that estimate is too high, give its memory" if job.spec.estimate_mib else ""
        attempts.finish(pool, job, "rejected", f"{reason}: {never}{advice}" if advice else never)
    elif job.unmet and (never := gates.why_circular(pool, job) or gates.review(pool, job)):
        attempts.finish(pool, job, "rejected", never)
    else:
        _accept(pool, job)
    return job


def refuse(pool: Pool, event: Refused) -> None:
    if job := _new_job(pool, event, JobSpec(command=()), digest=""):
        attempts.finish(pool, job, "rejected", event.reason)


def review_waiting(pool: Pool) -> None:
    """The hardware has changed, and has had time to settle."""
    for job in pool.waiting:
        if job.state == "queued" and (never := why_never(pool, job)):
            attempts.finish(pool, job, "failed" if job.history else "rejected", never)
        elif job.state == "queued" and job.footprint_mib:
            gates.enqueue(pool, job)


def _why_queue_is_full(pool: Pool, job: JobRecord) -> str:
    """An array is taken whole or not at all, so its first job decides."""
    most, member_of = pool.settings.max_queued, job.spec.member_of
    if most is None:
        return ""
    if member_of and member_of.index:
        first = pool.jobs.get(gates.key_of(job, member_id(member_of.array, 0)))
        if first and first.origin == job.origin:
            return first.reason if first.reason.startswith(_FULL) else ""
    if pool.unfinished[job.tenant] + (member_of.size - 1 if member_of else 0) <= most:
        return ""
    return (
        f"{_FULL} {most:,} unfinished jobs; submit it again once some have ended, "
        "or ask an operator to raise --max-queued"
    )


def _accept(pool: Pool, job: JobRecord) -> None:
    workload = pool.workloads.get(job.workload_key)
    job.job_class = job.spec.job_class or (workload.job_class if workload else "")
    job.expected_gpu_s = outlook.expected_gpu_s(job, workload)
    job.gate = gates.why_gated(pool, job) if job.spec.hold or job.unmet else ""
    pool.recent.count(pool.fit(job.need))
    if job.tenant not in pool.tenants:
        tenants.account(pool, job.tenant)
    if not scheduler.start_at_once(pool, job):
        gates.enqueue(pool, job)


def _was_cancelled(pool: Pool, job: JobRecord) -> bool:
    if job.key in pool.markers:
        retention.forget_marker(pool, job.key)
        return True
    return bool(job.spec.member_of and gates.key_of(job, job.spec.member_of.array) in pool.markers)


def _new_job(pool: Pool, event: Admitted | Refused, spec: JobSpec, digest: str) -> JobRecord | None:
    key = job_key(event.pool, event.tenant, event.id)
    known = pool.jobs.get(key)
    if known and known.origin == event.origin:
        return None
    if pool.watermarks and retention.was_handled(pool, event):
        cause = "the pool has handled later requests of this partition, so it takes this one for a repeat"
        pool.outputs.append(Rejected(origin=event.origin, time_s=pool.now_s, cause=cause))
        return None
    # A rejected job never ran, so a corrected request may take its id.
    if known and known.state != "rejected":
        # Publishing the job again is the answer that a repeating client waits for.
        pool.touch(known)
        if not is_repeat(known.digest, digest):
            cause = f"the id {event.id} belongs to a job with a different request; choose another id"
            pool.note(
                known, "conflict", f"ignored the request at {event.origin}, which differs from this job's"
            )
            pool.outputs.append(Rejected(origin=event.origin, time_s=pool.now_s, cause=cause))
        return None
    if (spec.member_of or pool.arrays) and (cause := _clash_with_array(pool, event, spec)):
        pool.outputs.append(Rejected(origin=event.origin, time_s=pool.now_s, cause=cause))
        return None
    if known:
        gates.forget(pool, known)
    job = JobRecord(
        event.pool,
        event.tenant,
        event.id,
        pool.next_serial(),
        event.origin,
        digest,
        spec,
        pool.now_s,
        spec.need,
        requested_s=event.requested_s,
    )
    pool.add(job)
    if spec.after or spec.member_of:
        job.unmet = tuple(dict.fromkeys(spec.after))
        gates.register(pool, job)
    return job


def _clash_with_array(pool: Pool, event: Admitted | Refused, spec: JobSpec) -> str:
    """One id names one job or one array."""
    name = spec.member_of.array if spec.member_of else event.id
    key = job_key(event.pool, event.tenant, name)
    array, job = pool.arrays.get(key), pool.jobs.get(key)
    other = next(iter(array.members)) if array else job if spec.member_of else None
    if not other or (array.failed == array.members if array else other.state == "rejected"):
        return ""
    if spec.member_of and other.spec.member_of and other.spec.member_of.size == spec.member_of.size:
        return ""
    return f"the id {name} belongs to {'another array' if array else 'a job'}; choose another id"
