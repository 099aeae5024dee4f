"""Finds a job a free place: narrows down the GPUs, and lets the policy choose among the rest."""

from collections.abc import Callable
from dataclasses import dataclass

from slicewise.events.base import Overflow
from slicewise.events.inbox import Host
from slicewise.gpu.geometry import UNDIVIDED, Slice
from slicewise_placement import tenants
from slicewise_placement.fit import Option
from slicewise_placement.fleet import Places, places_on
from slicewise_placement.policies.base import Choice, GpuSearch, SliceSearch
from slicewise_placement.pool import Pool
from slicewise_placement.records import JobRecord
from slicewise_placement.seats import Kind, Seat, Seats

_ANY_HOST = Host()


@dataclass(slots=True)
class Found:
    places: Places
    reason: str
    layout: tuple[Slice, ...] = ()
    overflow: Overflow | None = None


def find(
    pool: Pool, job: JobRecord, options: tuple[Option, ...], overflow: Overflow | None = None
) -> Found | None:
    if job.footprint_mib and not overflow:
        return None
    for option in options:
        if option.has_room and (choice := (_whole if job.need.gpus else _slice)(pool, job, option, overflow)):
            return Found(
                places_on(option.kind, choice.seats, choice.slice), choice.reason, choice.layout, overflow
            )
    return None


def find_again(
    pool: Pool,
    job: JobRecord,
    options: tuple[Option, ...],
    search: Callable[[Pool, JobRecord, tuple[Option, ...]], Found | None] = find,
) -> Found | None:
    """For a running job, whose new place may take in its old one."""
    if (found := search(pool, job, options)) or not job.live:
        return found
    with pool.fleet.suppose(without=[job.live.key]):
        return search(pool, job, options)


def may_span(pool: Pool, job: JobRecord, kind: Kind) -> bool:
    """Only a job that says what that costs it, or that no node could hold."""
    if job.need.gpus < 2 or job.spec.locality_penalty is not None:
        return job.need.gpus > 1
    if job.need.gpus > kind.largest_node:
        return True
    return bool(job.spec.host) and not _in_one_node(kind, _suiting(pool, job, kind), job.need.gpus)


def could_hold(pool: Pool, job: JobRecord, kind: Kind) -> bool:
    return _enough(kind, _suiting(pool, job, kind), job.need.gpus, spans=True)


def eligible(pool: Pool, job: JobRecord, kind: Kind) -> Seats:
    """The GPUs that it would wait for."""
    seats = kind.usable
    if job.spec.host:
        seats &= pool.fleet.hosts.suiting(kind, job.spec.host)
    if pool.quotas and not tenants.may_take_more_gpus(pool, job):
        seats &= kind.unpreemptible
    shunned = [kind.of_node(node) for node in reversed(job.avoid)] if job.avoid else []
    if job.need.gpus > 1 and pool.speeds.slowdowns and _stays_put(pool, job):
        # One slow GPU would waste the others for the whole run.
        shunned.append(pool.speeds.slow(kind, job.job_class))
    for unwanted in shunned:
        rest = pool.fleet.hosts.trimmed(kind, seats & ~unwanted, job.spec.host or _ANY_HOST, when_empty=True)
        if seats & unwanted and _enough(kind, rest, job.need.gpus, spans=may_span(pool, job, kind)):
            seats &= ~unwanted
    return seats


def _stays_put(pool: Pool, job: JobRecord) -> bool:
    """Under the default, which would otherwise move it."""
    return pool.policy.moves == "singly" and not (job.movable and pool.settings.moves_per_hour != 0)


def _suiting(pool: Pool, job: JobRecord, kind: Kind) -> Seats:
    hosts, host = pool.fleet.hosts, job.spec.host or _ANY_HOST
    seats = hosts.suiting(kind, host)
    return hosts.trimmed(kind, seats, host, when_empty=True) if job.need.gpus > 1 else seats


def _enough(kind: Kind, seats: Seats, count: int, *, spans: bool) -> bool:
    if count < 2:
        return bool(seats)
    return (spans and (seats & kind.networked).bit_count() >= count) or _in_one_node(kind, seats, count)


def _in_one_node(kind: Kind, seats: Seats, count: int) -> bool:
    return any((seats & kind.of_node(node)).bit_count() >= count for node in kind.on_node)


def _allowed(pool: Pool, job: JobRecord, kind: Kind, overflow: Overflow | None) -> Seats:
    seats, hold = eligible(pool, job, kind), pool.hold_of(job, (), overflow)
    if overflow:
        seats &= pool.fleet.hosts.suiting(kind, _ANY_HOST, overflows=True)
    if hold.cpus or hold.host_mib:
        seats &= pool.fleet.hosts.with_room(kind, hold.cpus, hold.host_mib)
    return seats


def _slice(pool: Pool, job: JobRecord, option: Option, overflow: Overflow | None) -> Choice | None:
    kind, choose = option.kind, pool.policy.choose_slice
    assert choose
    slow = (
        pool.speeds.slow(kind, job.job_class) if pool.speeds.slowdowns and pool.policy.follows_demand else 0
    )
    if not (job.spec.host or job.avoid or overflow or slow or pool.quotas):
        return choose(SliceSearch(option, kind.by_mask, pool.recent))
    allowed = _allowed(pool, job, kind, overflow)
    for among in (allowed & ~slow, allowed):
        by_mask = {
            mask: left
            for mask, seats in kind.by_mask.items()
            if option.fits_beside(mask) and (left := seats & among)
        }
        if by_mask:
            return choose(SliceSearch(option, by_mask, pool.recent))
    return None


def _whole(pool: Pool, job: JobRecord, option: Option, overflow: Overflow | None) -> Choice | None:
    kind, count, policy = option.kind, job.need.gpus, pool.policy
    free = kind.by_mask.get(0, 0)
    if free.bit_count() >= count:
        free &= _allowed(pool, job, kind, overflow)
    if count > 1 and job.spec.host:
        free = pool.fleet.hosts.trimmed(kind, free, job.spec.host)
    if free.bit_count() < count:
        return None
    search = GpuSearch(
        kind,
        count,
        free,
        may_span(pool, job, kind),
        job.spec.locality_penalty or 1,
        job.job_class,
        {} if policy.blind else pool.speeds.slowdowns,
        salt=f"{pool.settings.seed}/{job.serial}/{len(job.history)}",
    )
    assert policy.choose_gpus
    choice = policy.choose_gpus(search)
    return choice and choice._replace(slice=_full_size(option, choice.seats[0]))


def _full_size(option: Option, seat: Seat) -> Slice:
    """Undivided or as one slice, whichever needs no change of mode."""
    undivided = UNDIVIDED in seat.report.layout
    return min(option.placements, key=lambda slice_: (slice_ == UNDIVIDED) != undivided)
