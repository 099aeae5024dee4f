"""Minimum fragmentation increment: take the GPU and start that strand the fewest future slices."""

from slicewise.gpu.geometry import GpuModel
from slicewise_placement.cluster.candidates import Option
from slicewise_placement.policies.base import Policy
from slicewise_placement.policies.scoring import Cost, by_cost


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


def _increment(option: Option) -> Cost:
    model = option.group.model
    return lambda before, after: fragmentation(model, after) - fragmentation(model, before)


POLICY = Policy(by_cost(_increment, "it changes fragmentation by {cost:+d}, the least of any place"))
