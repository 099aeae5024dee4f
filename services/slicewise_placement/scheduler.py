"""One pass over the queue: give each job that can have a place its place."""

from slicewise.events.base import Place
from slicewise.events.inbox import Need
from slicewise_placement import gangs, orders
from slicewise_placement.fit import Option
from slicewise_placement.policies.base import Policy
from slicewise_placement.pool import Pool
from slicewise_placement.records import JobRecord
from slicewise_placement.reservation import nearest_to_free

_RESERVATION = "reservation"


def place_waiting(pool: Pool, policy: Policy) -> None:
    """First each job is offered what it uses well. What is then left over is better used than idle."""
    if pool.settings.order == "fifo":
        for job in pool.waiting.turns():
            if not _try_to_place(pool, policy, job, roomy=True):
                break
        return
    reserved: Place | None = None
    passed_over = False
    for job in pool.waiting.turns():
        if not _try_to_place(pool, policy, job, roomy=len(pool.waiting) == 1):
            passed_over |= bool(job.need.compute)
            if reserved is None and pool.waiting.line_count > 1:
                reserved = _reserve(pool, job)
    for job in pool.waiting.turns() if passed_over else ():
        if job.need.compute:
            _try_to_place(pool, policy, job, roomy=True)
    if reserved:
        pool.fleet.release(_RESERVATION, reserved)


def waiting_reason(pool: Pool, job: JobRecord) -> str:
    if not pool.fit.options(job.need):
        return "waiting for an agent to announce a GPU that could hold it"
    return f"waiting its turn for {pool.fit.describe(job.need)}"


def search(
    pool: Pool, policy: Policy, job: JobRecord, need: Need, *, roomy: bool
) -> tuple[Place, str] | None:
    """A free place, and why that one. For a running job it may take in the job's own slice."""
    options = pool.fit.options(need, roomy=roomy)
    found = _first_free(pool, policy, options, need.gpus)
    if not found and job.live:
        pool.fleet.release(job.live.key, job.live.place)
        found = _first_free(pool, policy, options, need.gpus)
        pool.fleet.hold(job.live.key, job.live.place)
    return found


def _try_to_place(pool: Pool, policy: Policy, job: JobRecord, *, roomy: bool) -> bool:
    found = search(pool, policy, job, job.need, roomy=roomy)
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


def _first_free(
    pool: Pool, policy: Policy, options: tuple[Option, ...], gpus: int
) -> tuple[Place, str] | None:
    for option in options:
        if choice := gangs.choose(option.kind, gpus) if gpus > 1 else policy(option):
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
