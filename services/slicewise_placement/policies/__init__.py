"""Slice policies, one per file. A policy picks a GPU and a start among those where a profile is legal."""

from slicewise.errors import BadInput, suggest
from slicewise_placement.policies import mfi
from slicewise_placement.policies.base import Policy

POLICIES: dict[str, Policy] = {"default": mfi.choose, "mfi": mfi.choose}


def lookup(name: str) -> Policy:
    if name not in POLICIES:
        raise BadInput(f"unknown policy {name!r}; {suggest(name, POLICIES)}")
    return POLICIES[name]
