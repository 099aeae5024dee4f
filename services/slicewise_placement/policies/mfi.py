"""Minimum fragmentation increment: take the GPU and start that strand the fewest future slices."""

from functools import cache

from slicewise.gpu.geometry import GpuModel, Profile, Slice
from slicewise_placement.fit import Option
from slicewise_placement.policies.base import Choice


def fragmentation(model: GpuModel, mask: int) -> int:
    """The total size of the placements that there is enough free memory for, but that a slice blocks."""
    free = model.memory_slices - mask.bit_count()
    return sum(
        profile.size
        for profile in model.profiles
        if profile.size <= free
        for start in profile.starts
        if profile.mask(start) & mask
    )


class _BestStarts(dict[int, tuple[int, list[Slice]] | None]):
    """By occupancy mask: the least increment and the slices that give it. Each is computed once."""

    def __init__(self, model: GpuModel, profiles: tuple[Profile, ...]) -> None:
        self._model = model
        self._profiles = profiles

    def __missing__(self, mask: int) -> tuple[int, list[Slice]] | None:
        before = fragmentation(self._model, mask)
        increments = {
            Slice(profile.name, start): fragmentation(self._model, mask | profile.mask(start)) - before
            for profile in self._profiles
            for start in profile.starts
            if not profile.mask(start) & mask
        }
        least = min(increments.values(), default=None)
        self[mask] = None if least is None else (least, [s for s, n in increments.items() if n == least])
        return self[mask]


_best_starts = cache(_BestStarts)


def choose(option: Option) -> Choice | None:
    """Ties go to a slice that is already cut, then to the fuller GPU."""
    kind = option.kind
    table = _best_starts(kind.model, option.profiles)
    scored = [(best[0], mask, best[1]) for mask in kind.by_mask if (best := table[mask])]
    if not scored:
        return None
    least = min(increment for increment, _, _ in scored)
    uncut, _, _, seat, slice_ = min(
        (idle is None, -mask.bit_count(), rank, (idle or kind.by_mask[mask])[0], slice_)
        for increment, mask, slices in scored
        if increment == least
        for rank, slice_ in enumerate(slices)
        for idle in [kind.by_idle_slice.get((mask, slice_))]
    )
    reason = f"it changes fragmentation by {least:+d}, the least of any place"
    return Choice([seat], slice_, reason if uncut else f"{reason}, and needs no repartition")
