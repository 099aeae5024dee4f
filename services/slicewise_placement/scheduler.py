"""One pass over the queue: give each job that can have a place its place."""

from slicewise.events.base import Place
from slicewise.events.inbox import Need
from slicewise_placement import gangs, orders
from slicewise_placement.policies.base import Policy
from slicewise_placement.pool import Pool
from slicewise_placement.records import JobRecord
from slicewise_placement.reservation import nearest_to_free

_RESERVATION = "reservation"


def place_waiting(pool: Pool, policy: Policy) -> None:
    reserved: Place | None = None
    for job in pool.waiting.turns():
        if _try_to_place(pool, policy, job):
            continue
        if pool.settings.order == "fifo":
            break
        if reserved is None and pool.waiting.line_count > 1:
            reserved = _reserve(pool, job)
    if reserved:
        pool.fleet.release(_RESERVATION, reserved)
    pool.may_place = False


def waiting_reason(pool: Pool, job: JobRecord) -> str:
    if not pool.fit.options(job.need):
        return "waiting for an agent to announce a GPU that could hold it"
    return f"waiting its turn for {pool.fit.describe(job.need)}"


def _try_to_place(pool: Pool, policy: Policy, job: JobRecord) -> bool:
    found = _search(pool, policy, job.need)
    if not found and job.live:
        # The larger slice may be one that takes in the job's own.
        pool.fleet.release(job.live.key, job.live.place)
        found = _search(pool, policy, job.need)
        pool.fleet.hold(job.live.key, job.live.place)
    if not found:
        return False
    place, reason = found
    pool.note(job, "place", f"{place}: {reason}")
    if job.live:
        orders.secure(pool, job, place)
        orders.stop(pool, job, "restarted", job.outgrowing)
    else:
        orders.start(pool, job, place)
    return True


def _search(pool: Pool, policy: Policy, need: Need) -> tuple[Place, str] | None:
    for option in pool.fit.options(need, roomy=len(pool.waiting) == 1):
        if choice := gangs.choose(option.kind, need.gpus) if need.gpus > 1 else policy(option):
            return pool.fleet.place(option.kind, choice.seats, choice.slice), choice.reason
    return None


def _reserve(pool: Pool, job: JobRecord) -> Place | None:
    place = nearest_to_free(pool.fleet, pool.fit.options(job.need), job.need.gpus)
    if place:
        pool.fleet.hold(_RESERVATION, place)
        reason = f"first in the queue for {pool.fit.describe(job.need)}; later jobs keep off {place}"
        if job.state == "queued" and job.reason != reason:
            job.reason = reason
            pool.note(job, "wait", reason)
    return place
