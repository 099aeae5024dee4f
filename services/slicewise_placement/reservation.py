"""The place to keep for the first job that must wait, so that later jobs cannot starve it.

Nothing starts on the kept place that would still be there when the rest has emptied. The choice is
made again on every pass and moves only to a place that is nearer to free, so the wait ends.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

from slicewise.events.base import Place
from slicewise.gpu.geometry import UNDIVIDED, Slice
from slicewise_placement import outlook, preemption
from slicewise_placement.fit import Fits, Option
from slicewise_placement.fleet import Places, describe, places_on
from slicewise_placement.pool import Pool
from slicewise_placement.records import JobRecord
from slicewise_placement.search import eligible, may_span
from slicewise_placement.seats import Kind, Seat, by_node

_HOLDER = "reservation"
_GPUS_IN_VIEW = 256
_Candidate = tuple[tuple[float, ...], list[Seat], Slice]
"""How far from free, and where."""


@dataclass
class Reservation:
    pool: Pool
    job: JobRecord
    places: Places | None

    @classmethod
    def nearest_to_free(cls, pool: Pool, job: JobRecord, fits: Fits) -> "Reservation":
        nearest = _nearest_gang if job.need.gpus > 1 else _nearest_slice
        best: tuple[_Candidate, Kind] | None = None
        for option in fits.options:
            if (candidate := nearest(pool, job, option)) and (not best or candidate[0] < best[0][0]):
                best = candidate, option.kind
        return cls(pool, job, places_on(best[1], *best[0][1:]) if best else None)

    def hold(self) -> None:
        if self.places and _HOLDER not in self.pool.fleet.held:
            hold = self.pool.hold_of(self.job, self.places)
            hold.preemptible = True
            self.pool.fleet.hold(_HOLDER, hold)

    def release(self) -> None:
        self.pool.fleet.release(_HOLDER)

    def announce(self, fits: Fits) -> None:
        if self.places:
            wanted = fits.description
            kept = "the GPUs that come free" if self.job.need.gpus > 1 else describe(self.places)
            self.pool.explain_wait(self.job, f"first in the queue for {wanted}; later jobs keep off {kept}")

    def is_touched_by(self, other: JobRecord, places: Places) -> bool:
        both_use_the_host = self.job.spec.host and (other.spec.host or other.spec.oversubscribe)
        for kept in self.places or ():
            for place in places:
                if place.node == kept.node and (both_use_the_host or self._overlap(kept, place)):
                    return True
        return False

    def might_admit(self, other: JobRecord) -> bool:
        """A quick look, which spares most jobs a second search."""
        workload = self.pool.workloads.get(other.workload_key)
        return bool(other.spec.time_limit_s or workload or (other.spec.checkpoints and other.need.gpus))

    def is_clear_after(self, other: JobRecord, place: Place) -> bool:
        """Backfill: the other job ends before the kept place would be free anyway."""
        longest_s = outlook.longest_s(self.pool, other, place)
        return longest_s is not None and self.pool.now_s + longest_s <= self.clear_s < math.inf

    def may_lend_to(self, other: JobRecord) -> bool:
        """The other job would hand the GPUs back, and the first has longer to wait anyway."""
        if not (other.movable and other.need.gpus and preemption.takes_turns(self.pool)):
            return False
        if other.tenant != self.job.tenant or other.spec.priority > self.job.spec.priority:
            return False
        firm = (job for job in self.blockers if job and not preemption.will_yield(self.pool, job, self.job))
        return any(outlook.end_s(self.pool, job) > self._lent_until_s for job in firm)

    @cached_property
    def clear_s(self) -> float:
        """Infinite if unknown."""
        firm = (job for job in self.blockers if not (job and job.borrowing))
        return max((outlook.end_s(self.pool, job) for job in firm), default=self.pool.now_s)

    @property
    def _lent_until_s(self) -> float:
        return self.pool.now_s + self.pool.settings.safe_for_s(bool(self.places and self.places[0].emulated))

    @cached_property
    def blockers(self) -> list[JobRecord | None]:
        """None stands for a holder that is no running job."""
        on_node, fleet = self.pool.on_node, self.pool.fleet
        holders = ((p.node, holder) for p in self.places or () for holder in fleet.in_the_way((p,)))
        return [on_node[node].get(holder) for node, holder in holders if holder != _HOLDER]

    def _overlap(self, kept: Place, place: Place) -> bool:
        shared = set(kept.gpus).intersection(place.gpus)
        seat = self.pool.fleet.seat(kept.node, shared.pop()) if shared else None
        return bool(
            seat and seat.kind and seat.kind.model.mask(kept.slice) & seat.kind.model.mask(place.slice)
        )


class _Nearest(dict[int, tuple[int, Slice]]):
    """By mask: the fewest busy memory slices in the way of any start."""

    def __init__(self, option: Option) -> None:
        self._placements = option.placements
        self.masks: dict[tuple[int, Slice], set[int]] = {}

    def __missing__(self, mask: int) -> tuple[int, Slice]:
        self[mask] = min(((mask & bits).bit_count(), slice_) for slice_, bits in self._placements.items())
        self.masks.setdefault(self[mask], set()).add(mask)
        return self[mask]


def _nearest_slice(pool: Pool, job: JobRecord, option: Option) -> _Candidate | None:
    kind, allowed = option.kind, eligible(pool, job, option.kind)
    if _Nearest not in option.tables:
        option.tables[_Nearest] = _Nearest(option)
    table: _Nearest = option.tables[_Nearest]
    if allowed is kind.usable and allowed and not kind.shared_with_strangers:
        least = min(map(table.__getitem__, kind.by_mask))
        seats = max(kind.by_mask[mask] for mask in kind.by_mask.keys() & table.masks[least])
        return least[:1], [kind.first(seats)], least[1]
    # A stranger's process may never end.
    ours = allowed & ~kind.shared_with_strangers if kind.shared_with_strangers else allowed
    found: list[tuple[int, Slice, int]] = [
        (*table[mask], -first)
        for mask, seats in kind.by_mask.items()
        if (first := (seats & ours).bit_length())
    ]
    for seat in kind.each(allowed ^ ours) if allowed is not ours else ():
        clear = ((slice_, bits) for slice_, bits in option.placements.items() if not bits & seat.taken_mask)
        found += [((seat.mask & bits).bit_count(), slice_, -seat.number - 1) for slice_, bits in clear]
    if not found:
        return None
    busy, slice_, first = min(found)
    return (busy,), [kind.seats[-first - 1]], slice_


def _nearest_gang(pool: Pool, job: JobRecord, option: Option) -> _Candidate | None:
    kind, count, spans = option.kind, job.need.gpus, may_span(pool, job, option.kind)
    allowed = eligible(pool, job, kind) & ~kind.shared_with_strangers
    if job.spec.host:
        allowed = pool.fleet.hosts.trimmed(kind, allowed, job.spec.host, when_empty=True)
    if spans and (allowed & kind.networked).bit_count() >= count:
        groups = [list(islice(_emptiest_first(kind, allowed & kind.networked), count + _GPUS_IN_VIEW))]
    else:
        groups = list(islice(_nodes_that_will_do(kind, allowed, count), _GPUS_IN_VIEW // 4))
    found: list[_Candidate] = []
    for seats in groups:
        distances = {seat: _distance(pool, job, seat) for seat in seats}
        nearest = sorted(seats, key=distances.__getitem__)[:count]
        found.append(
            (tuple(map(sum, zip(*(distances[seat] for seat in nearest), strict=True))), nearest, UNDIVIDED)
        )
    return min(found, key=lambda candidate: candidate[0], default=None)


def _emptiest_first(kind: Kind, allowed: int) -> Iterator[Seat]:
    masks = sorted(kind.by_mask, key=lambda mask: (mask.bit_count(), mask))
    return chain.from_iterable(kind.each(kind.by_mask[mask] & allowed) for mask in masks)


def _nodes_that_will_do(kind: Kind, allowed: int, count: int) -> Iterator[list[Seat]]:
    """Those with the most empty GPUs first."""
    by_empty = (kind.by_empty_count[empty] for empty in sorted(kind.by_empty_count, reverse=True))
    for seat in chain(chain.from_iterable(map(kind.each, by_empty)), _emptiest_first(kind, allowed)):
        own = allowed & kind.of_node(seat.node) if allowed >> seat.number & 1 else 0
        allowed ^= own
        if own.bit_count() >= count:
            yield from by_node(kind.each(own))


def _distance(pool: Pool, job: JobRecord, seat: Seat) -> tuple[int, int, float]:
    """Memory slices that stay busy, those that would yield, and when the GPU should be empty."""
    if not seat.holds:
        return 0, 0, 0
    holders = [pool.on_node[seat.node].get(holder) for holder in seat.holds]
    if all(holder and preemption.will_yield(pool, holder, job) for holder in holders):
        return 0, seat.mask.bit_count(), 0
    return seat.mask.bit_count(), 0, max(outlook.end_s(pool, holder) for holder in holders)
