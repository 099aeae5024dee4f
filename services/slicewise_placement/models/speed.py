"""How fast a job runs on a slice, and what that makes each profile cost."""

from dataclasses import replace
from typing import NamedTuple

from slicewise.gpu.geometry import GpuModel, Profile

AFFORDABLE = 1.2
"""While others wait, a job may take this many times the least GPU time that it could run in."""
_UNNOTICED = 0.05


class Offer(NamedTuple):
    slowdown: float
    cost: float
    """GPU time, for each second of the job's work."""
    profile: Profile
    """With only the starts that have this cost."""


def slowdown(compute: float, compute_share: float) -> float:
    """How many times longer a job that can use this much of a GPU takes with that share of one."""
    return max(1, compute / compute_share)


def offers(model: GpuModel, profiles: list[Profile], compute: float) -> list[Offer]:
    """The fastest first. It leaves out what is larger than the job can use."""
    found = []
    for profile in profiles:
        slower = max(1, slowdown(compute * model.compute_slices, profile.compute) - _UNNOTICED)
        by_footprint: dict[float, list[int]] = {}
        for start in profile.starts:
            by_footprint.setdefault(footprint(model, profile, start), []).append(start)
        found += [
            Offer(slower, slower * share, replace(profile, starts=tuple(starts)))
            for share, starts in by_footprint.items()
        ]
    ample = min((offer.profile.size for offer in found if offer.slowdown == 1), default=model.memory_slices)
    return sorted((offer for offer in found if offer.profile.size <= ample), key=lambda offer: offer[:2])


def footprint(model: GpuModel, profile: Profile, start: int) -> float:
    """The share of the GPU's smallest slices that this placement shuts out.

    A GPU can have more memory slices than compute slices, so a profile costs less at the far end.
    """
    smallest = min(model.profiles or (model.whole,), key=lambda other: other.size)
    return sum(bool(smallest.mask(other) & profile.mask(start)) for other in smallest.starts) / len(
        smallest.starts
    )
