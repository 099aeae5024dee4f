"""`random`: any free GPUs, drawn from the pool's seed."""

from slicewise.events.base import digest
from slicewise_placement.policies import packing
from slicewise_placement.policies.base import Choice, GpuSearch, Policy


def choose(search: GpuSearch) -> Choice | None:
    drawn = sorted(search.seats(), key=lambda gpu: digest([search.salt, gpu.node, gpu.uuid]))
    gpus = packing.first_of(search, drawn)
    return Choice(gpus, reason="it was drawn at random") if gpus else None


POLICY = Policy(choose_gpus=choose)
