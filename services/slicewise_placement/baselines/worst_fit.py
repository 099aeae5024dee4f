"""The emptiest GPU with a legal start."""

from slicewise_placement.cluster.candidates import Option
from slicewise_placement.policies.base import Policy
from slicewise_placement.policies.scoring import Cost, by_cost


def _busy(option: Option) -> Cost:
    return lambda before, after: before.bit_count()


POLICY = Policy(by_cost(_busy, "its GPU has {cost} busy memory slices, the fewest of any with room"))
