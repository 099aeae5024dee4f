"""How to choose among free places. The names in `__all__` are public, for policies of your own."""

from dataclasses import replace

from slicewise_placement.policies import by_demand, by_speed
from slicewise_placement.policies.base import Choice, GpuSearch, Policy, SliceSearch

__all__ = ["Choice", "GpuSearch", "Policy", "SliceSearch"]


def completed(policy: Policy) -> Policy:
    """With the default filled in for the jobs that it does not cover."""
    if not policy.choose_slice:
        policy = replace(policy, choose_slice=by_demand.choose, defragments=True, slices_avoid_slow_gpus=True)
    if not policy.choose_gpus:
        policy = replace(policy, choose_gpus=by_speed.choose, gangs_avoid_slow_gpus=True)
    return policy
