"""MIGM's scheme A: cut a GPU evenly for one size, run the jobs of that size, and only then move on."""

from functools import partial

from slicewise_placement.policies.base import Choice, Policy, SliceSearch
from slicewise_placement.policies.layouts import evenly


def choose(search: SliceSearch, *, spares_awaited: bool = True) -> Choice | None:
    option, group = search.option, search.option.group
    if idle := search.idle_slice("its GPU is cut for jobs of its size"):
        return idle
    empty = search.by_mask.get(0, 0)
    for slice_, gpus in group.with_slice.items() if spares_awaited else ():
        if empty & gpus and search.recent.is_awaited(group, slice_.profile):
            empty &= ~gpus
    if not empty:
        return None
    layout = max(map(evenly, option.profiles), key=len)
    return Choice((group.first(empty),), layout[0], "its GPU is cut evenly for jobs of its size", layout)


# The job that a GPU was spared for may turn out unable to take it.
POLICY = Policy(choose, overtaking="free", choose_slice_again=partial(choose, spares_awaited=False))
