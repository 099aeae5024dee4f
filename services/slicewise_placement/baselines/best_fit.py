"""The fullest GPU with a legal start."""

from slicewise_placement.cluster.candidates import Option
from slicewise_placement.policies.base import Policy
from slicewise_placement.policies.scoring import Cost, by_cost


def _left_free(option: Option) -> Cost:
    return lambda before, after: option.group.model.memory_slices - after.bit_count()


POLICY = Policy(
    by_cost(_left_free, "it leaves {cost} memory slices of its GPU free, the fewest of any place")
)
