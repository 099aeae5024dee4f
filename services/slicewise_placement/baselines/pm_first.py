"""PAL's PM-First: the most sensitive class chooses first, and takes the fastest GPUs wherever they are."""

from slicewise_placement.policies import packing
from slicewise_placement.policies.base import Choice, GpuSearch, Policy


def choose(search: GpuSearch) -> Choice | None:
    gpus = packing.first_of(search, sorted(search.seats(), key=search.slowdown))
    return Choice(gpus, reason="these are the fastest free GPUs for its class") if gpus else None


POLICY = Policy(choose_gpus=choose)
