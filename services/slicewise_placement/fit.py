"""Which profiles of the pool's hardware could hold a need, busy or not."""

import math
from typing import NamedTuple

from slicewise.errors import suggest
from slicewise.events.inbox import Need
from slicewise.gpu.geometry import WHOLE, Profile
from slicewise.units import format_memory
from slicewise_placement import pace
from slicewise_placement.fleet import Fleet, Kind

_MAX_CACHED = 10_000


class Option(NamedTuple):
    kind: Kind
    profiles: tuple[Profile, ...]
    """All of one size, the most compute first."""


class _Fits(NamedTuple):
    options: tuple[Option, ...]
    roomy_options: tuple[Option, ...]
    sizes_mib: list[int]


class Fit:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._cached_version = -1
        self._cache: dict[Need, _Fits] = {}

    def options(self, need: Need, *, roomy: bool = False) -> tuple[Option, ...]:
        """Where to look, in order. With `roomy`, nobody else wants the place, so waste does not count."""
        fits = self._fits(need)
        return fits.roomy_options if roomy else fits.options

    def sizes_mib(self, need: Need) -> list[int]:
        """The memory of every profile that could hold it, rising."""
        return self._fits(need).sizes_mib

    def _fits(self, need: Need) -> _Fits:
        if self._cached_version != self._fleet.hardware_version or len(self._cache) > _MAX_CACHED:
            self._cached_version, self._cache = self._fleet.hardware_version, {}
        if need not in self._cache:
            suitable = {
                kind: found for kind in self._fleet.kinds.values() if (found := _suitable(kind, need))
            }
            sizes_mib = sorted({profile.memory_mib for profiles in suitable.values() for profile in profiles})
            if need.compute:
                options, roomy = (_by_compute(suitable, need.compute, roomy=flag) for flag in (False, True))
            else:
                tightest = (Option(kind, _tightest(profiles, need)) for kind, profiles in suitable.items())
                options = roomy = tuple(sorted(tightest, key=_least_memory))
            self._cache[need] = _Fits(options, roomy, sizes_mib)
        return self._cache[need]

    def describe(self, need: Need) -> str:
        if need.gpus:
            return "1 whole GPU" if need.gpus == 1 else f"{need.gpus} whole GPUs in one node"
        names = list(dict.fromkeys(p.name for option in self.options(need) for p in option.profiles))
        slices = " or ".join(name for name in names if name != WHOLE)
        return f"a {slices} slice" if slices else "a whole GPU"

    def why_never(self, need: Need) -> str | None:
        """None if some GPU could hold it, or if no GPU has described itself yet."""
        if self.options(need) or not any(report.model for report in self._fleet.reports()):
            return None
        kinds = list(self._fleet.kinds.values())
        if not kinds:
            return "the pool's GPUs are only observed; start an agent without --observe-only"
        if need.gpu_model and not (named := [kind for kind in kinds if _is_model(kind, need.gpu_model)]):
            return (
                f"the pool has no {need.gpu_model}; {suggest(need.gpu_model, (k.model.name for k in kinds))}"
            )
        return _shortfall(named if need.gpu_model else kinds, need)


def _is_model(kind: Kind, name: str) -> bool:
    return kind.model.name.lower() == name.lower()


def _suitable(kind: Kind, need: Need) -> list[Profile]:
    asked = kind.model.by_name.get(need.profile or "")
    if (need.gpu_model and not _is_model(kind, need.gpu_model)) or (need.profile and not asked):
        return []
    if need.gpus > 1 and need.gpus > max(kind.per_node.values()):
        return []
    return [
        profile
        for profile in kind.profiles
        if profile.memory_mib >= need.memory_mib
        and (not asked or (profile.memory_mib >= asked.memory_mib and profile.compute >= asked.compute))
        and (need.gpus == 0 or profile.size == kind.model.memory_slices)
        # NCCL does not work across MIG slices.
        and (need.gpus < 2 or profile.name == WHOLE)
    ]


def _tightest(suitable: list[Profile], need: Need) -> tuple[Profile, ...]:
    size = min(profile.size for profile in suitable)
    asked = [profile for profile in suitable if profile.name == need.profile]
    return tuple(asked or sorted((p for p in suitable if p.size == size), key=lambda p: -p.compute))


def _by_compute(suitable: dict[Kind, list[Profile]], compute: float, *, roomy: bool) -> tuple[Option, ...]:
    ranked = []
    for kind, profiles in suitable.items():
        offers = pace.offers(kind.model, profiles, compute)
        budget = math.inf if roomy else pace.AFFORDABLE * min(offer.cost for offer in offers)
        ranked += [(offer, Option(kind, (offer.profile,))) for offer in offers if offer.cost <= budget]
    ranked.sort(key=lambda entry: (entry[0].slowdown, _least_memory(entry[1]), entry[0].cost))
    return tuple(option for _, option in ranked)


def _least_memory(option: Option) -> tuple[int, str, int]:
    return option.profiles[0].memory_mib, option.kind.model.name, len(option.kind.profiles)


def _shortfall(kinds: list[Kind], need: Need) -> str:
    profiles = [profile for kind in kinds for profile in kind.profiles]
    if need.profile and not any(need.profile in kind.model.by_name for kind in kinds):
        fix = suggest(need.profile, (profile.name for profile in profiles))
        return f"no GPU of the pool has the profile {need.profile}; {fix}"
    largest_mib = max(profile.memory_mib for profile in profiles)
    if need.memory_mib > largest_mib:
        return (
            f"it needs {format_memory(need.memory_mib)}, but the most that one GPU of the pool can give is "
            f"{format_memory(largest_mib)}; ask for less, or for several GPUs"
        )
    most = max(count for kind in kinds for count in kind.per_node.values())
    if need.gpus > most:
        return f"it needs {need.gpus} GPUs in one node, but no node has more than {most} alike; ask for fewer"
    return "no GPU of the pool can give that in its present MIG mode; start the agents with --switch-mig"
