"""Chooses by a cost that depends only on occupancy, worked out once for each mask."""

import math
from collections.abc import Callable

from slicewise.gpu.geometry import UNDIVIDED, Slice
from slicewise_placement.cluster.candidates import Option
from slicewise_placement.policies.base import Choice, SliceSearch

Cost = Callable[[int, int], float]
"""Of a GPU's mask before, and with the new slice."""


class CostTable(dict[int, float]):
    """By mask: the least cost of any start."""

    def __init__(self, option: Option, cost: Cost) -> None:
        self._option = option
        self._cost = cost
        self.ties: dict[float, list[tuple[int, int, int, Slice]]] = {}
        """By cost: what gives it, the fuller GPU first, and then more compute."""

    def __missing__(self, mask: int) -> float:
        free = ((slice_, bits) for slice_, bits in self._option.placements.items() if not bits & mask)
        costs = {slice_: self._cost(mask, mask | bits) for slice_, bits in free}
        self[mask] = least = min(costs.values(), default=math.inf)
        tied = self.ties.setdefault(least, [])
        tied += [(-mask.bit_count(), rank, mask, s) for rank, s in enumerate(costs) if costs[s] == least]
        tied.sort()
        return least


def cheapest(search: SliceSearch, table: CostTable, reason: str) -> Choice:
    """Ties go to a slice that is already cut. `reason` may name the {cost}."""
    group, by_mask = search.option.group, search.by_mask
    least = min(map(table.__getitem__, by_mask))
    reason, to_create = reason.format(cost=least) if "{" in reason else reason, None
    for _, _, mask, slice_ in table.ties[least]:
        if gpus := by_mask.get(mask):
            if idle := gpus & group.with_slice.get(slice_, 0):
                return Choice((group.first(idle),), slice_, f"{reason}, and needs no repartition")
            to_create = to_create or (gpus, slice_)
    assert to_create
    gpus, slice_ = to_create
    # A change of MIG mode is slow, and undivided GPUs are what gangs need.
    undivided = gpus & group.with_slice.get(UNDIVIDED, 0)
    return Choice((group.first(gpus ^ undivided or gpus),), slice_, reason)


def by_cost(make_cost: Callable[[Option], Cost], reason: str) -> Callable[[SliceSearch], Choice]:
    def choose(search: SliceSearch) -> Choice:
        option = search.option
        if make_cost not in option.tables:
            option.tables[make_cost] = CostTable(option, make_cost(option))
        return cheapest(search, option.tables[make_cost], reason)

    return choose
