"""What keeps a job out of the queue: a hold, jobs that must come first, or the pause before a retry."""

from slicewise.events.base import job_key
from slicewise.units import format_duration
from slicewise_placement import claims
from slicewise_placement.pool import Array, Pool
from slicewise_placement.records import JobRecord

IN_FLIGHT_S = 60
"""Requests can overtake each other, so a job that is named but unknown is waited for this long."""


def enqueue(pool: Pool, job: JobRecord) -> None:
    was_out = job.gate or job.state != "queued"
    job.gate = why_gated(pool, job)
    if was_out:
        job.queued_s = pool.now_s
        if not pool.fit(job.need).options:
            # The hardware changed while it was away.
            pool.meta.review_s = pool.meta.review_s or pool.now_s + 1
    pool.move(job, "queued", job.gate or claims.waiting_reason(pool, job))


def why_gated(pool: Pool, job: JobRecord) -> str:
    if job.spec.hold:
        return "held until it is released"
    if job.unmet:
        more = f" and {len(job.unmet) - 3} more" if job.unmet[3:] else ""
        unknown = "; not all of that has been submitted yet" if job.not_before_s is not None else ""
        return f"waiting for {', '.join(job.unmet[:3])}{more} to succeed{unknown}"
    if job.not_before_s is not None:
        return f"pausing for {format_duration(job.not_before_s - pool.now_s)} before its next try"
    return ""


def key_of(job: JobRecord, name: str) -> str:
    return job_key(job.pool, job.tenant, name)


def register(pool: Pool, job: JobRecord) -> None:
    if job.spec.member_of:
        array = pool.arrays.setdefault(key_of(job, job.spec.member_of.array), Array())
        array.members.add(job)
        if not job.finished:
            array.unfinished.add(job)
        elif job.state != "succeeded":
            array.failed.add(job)
    for name in job.unmet:
        pool.dependents.setdefault(key_of(job, name), set()).add(job)


def forget(pool: Pool, job: JobRecord) -> None:
    if job.spec.member_of:
        key = key_of(job, job.spec.member_of.array)
        pool.arrays[key].members.discard(job)
        pool.arrays[key].failed.discard(job)
        if not pool.arrays[key].members:
            del pool.arrays[key]


def on_finish(pool: Pool, job: JobRecord) -> list[JobRecord]:
    """Gives the jobs that waited for it, and must be looked at again."""
    _set_unmet(pool, job, ())
    keys = [job.key]
    if job.spec.member_of:
        array = pool.arrays[key := key_of(job, job.spec.member_of.array)]
        array.unfinished.discard(job)
        if job.state != "succeeded":
            array.failed.add(job)
        keys += [key] if array.failed or not array.unfinished else []
    return sorted({other for key in keys for other in pool.dependents.get(key, ())}, key=lambda j: j.serial)


def review(pool: Pool, job: JobRecord) -> str:
    """Strike off what has succeeded. Gives the cause, if the rest can never be met."""
    patient = pool.now_s < job.submitted_s + IN_FLIGHT_S
    unmet, job.not_before_s = [], None
    for name in job.unmet:
        first, array = pool.jobs.get(key_of(job, name)), pool.arrays.get(key_of(job, name))
        if array and array.failed:
            first = min(array.failed, key=lambda member: member.serial)
        if first and first.finished and first.state != "succeeded":
            return f"it was to run after {first.id}, which ended as {first.state}; submit both again"
        if not (first or array or patient):
            return f"it was to run after {name}, but its tenant has no such job in this pool; check the id"
        if not (first or array) or (array and patient and _is_partial(array)):
            job.not_before_s = job.submitted_s + IN_FLIGHT_S
            unmet.append(name)
        elif (first and not first.finished) or (array and array.unfinished):
            unmet.append(name)
    _set_unmet(pool, job, tuple(unmet))
    return ""


def why_circular(pool: Pool, job: JobRecord) -> str:
    """Follows those that wait for the new job, since there are seldom any."""
    wanted, seen, frontier = {key_of(job, name) for name in job.unmet}, {job}, [job]
    if not any(key in pool.arrays or (key in pool.jobs and pool.jobs[key].unmet) for key in wanted):
        return ""
    for later in frontier:
        keys = {later.key} | ({key_of(later, later.spec.member_of.array)} if later.spec.member_of else set())
        if circle := keys & wanted:
            name = min(circle).rpartition("/")[2]
            return f"it was to run after {name}, which itself waits for this job; break the circle"
        fresh = {other for key in keys for other in pool.dependents.get(key, ())} - seen
        seen |= fresh
        frontier += sorted(fresh, key=lambda other: other.serial)
    return ""


def _is_partial(array: Array) -> bool:
    member_of = next(iter(array.members)).spec.member_of
    return bool(member_of and len(array.members) < member_of.size)


def _set_unmet(pool: Pool, job: JobRecord, unmet: tuple[str, ...]) -> None:
    for name in set(job.unmet).difference(unmet):
        waiting = pool.dependents[key_of(job, name)]
        waiting.discard(job)
        if not waiting:
            del pool.dependents[key_of(job, name)]
    job.unmet = unmet
