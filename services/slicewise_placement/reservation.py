"""The place to keep for the first job that must wait, so that later jobs cannot starve it.

Nothing new starts on the kept place, so it only empties. The choice is made again on every pass and
moves only to a place that is nearer to free, so the wait ends.
"""

from slicewise.events.base import Place
from slicewise.gpu.geometry import UNDIVIDED, Slice
from slicewise_placement.fit import Option
from slicewise_placement.fleet import Fleet, Kind, Seat

_Candidate = tuple[int, list[Seat], Slice]
"""Busy memory slices in the way, and where."""


def nearest_to_free(fleet: Fleet, options: tuple[Option, ...], gpus: int) -> Place | None:
    found = [
        (min(candidates), number)
        for number, option in enumerate(options)
        if (candidates := _gangs(fleet, option.kind, gpus) if gpus > 1 else _slices(fleet, option))
    ]
    if not found:
        return None
    (_, seats, slice_), number = min(found)
    return fleet.place(options[number].kind, seats, slice_)


def _slices(fleet: Fleet, option: Option) -> list[_Candidate]:
    wanted = [(Slice(p.name, start), p.mask(start)) for p in option.profiles for start in p.starts]
    candidates = []
    for mask, seats in option.kind.by_mask.items():
        for slice_, bits in wanted:
            # A stranger's process may never end.
            if seat := next((seat for seat in seats if not fleet.taken_mask(seat) & bits), None):
                candidates.append(((mask & bits).bit_count(), [seat], slice_))
    return candidates


def _gangs(fleet: Fleet, kind: Kind, count: int) -> list[_Candidate]:
    candidates = []
    for masks in kind.usable.values():
        ours = sorted((mask.bit_count(), seat) for seat, mask in masks.items() if not fleet.taken_mask(seat))
        if len(ours) >= count:
            seats = sorted((seat for _, seat in ours[:count]), key=lambda seat: seat.gpu_index)
            candidates.append((sum(busy for busy, _ in ours[:count]), seats, UNDIVIDED))
    return candidates
