"""Looks up a pool's policy, sizing and order by name, and builds its core with them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from typing import TypeVar

from slicewise.errors import BadInput, suggest
from slicewise_placement import baselines, policies
from slicewise_placement.core import PlacementCore, Rules
from slicewise_placement.policies import Choice, GpuSearch, Policy, SliceSearch, by_demand, by_speed
from slicewise_placement.queue.order import Order
from slicewise_placement.rebalance.moves import Moves, SingleMoves
from slicewise_placement.settings import PoolSettings
from slicewise_placement.sizing.base import Sizing
from slicewise_placement.sizing.learned import LearnedSizing
from slicewise_placement.state import changelog

ENTRY_POINTS = "slicewise.policies"
POLICIES = {"default": Policy()} | baselines.POLICIES
SIZINGS: dict[str, type[Sizing]] = {"default": LearnedSizing} | baselines.SIZINGS
ORDERS = {"default": Order()} | baselines.ORDERS
S = TypeVar("S", SliceSearch, GpuSearch)


def restore(settings: PoolSettings, values: Mapping[str, bytes], new_epoch: str) -> PlacementCore:
    """From the records of a changelog. `new_epoch` is used only if there are none."""
    return PlacementCore(settings, rules_for(settings), changelog.load(settings.pool, values, new_epoch))


def policy_names() -> list[str]:
    return [*POLICIES, *_installed()]


def rules_for(settings: PoolSettings) -> Rules:
    name = settings.policy
    if name not in POLICIES and name not in _installed():
        raise BadInput(f"unknown --policy {name[:40]!r}; {suggest(name, policy_names())}")
    if name in POLICIES and name in _installed():
        raise BadInput(
            f"the installed policy {name} ({_installed()[name].value}) has the name of a built-in one; "
            "rename its entry point"
        )
    for option, value, known in (("--sizing", settings.sizing, SIZINGS), ("--order", settings.order, ORDERS)):
        if value not in known:
            raise BadInput(f"unknown {option} {value[:40]!r}; {suggest(value, known)}")
    policy = POLICIES.get(name) or _load(_installed()[name])
    moves = baselines.MOVES.get(name, Moves) if policy.choose_gpus else SingleMoves
    return Rules(policies.completed(policy), moves, SIZINGS[settings.sizing], ORDERS[settings.order])


@cache
def _installed() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=ENTRY_POINTS)}


def _load(entry: EntryPoint) -> Policy:
    try:
        policy = entry.load()
    except Exception as error:
        raise BadInput(f"the policy {entry.name} ({entry.value}) does not load: {error!r}") from None
    if not isinstance(policy, Policy):
        raise BadInput(f"the policy {entry.name} ({entry.value}) must be a {policies.__name__}.Policy")
    return replace(
        policy,
        choose_slice=policy.choose_slice
        and partial(_checked, entry.name, policy.choose_slice, by_demand.choose),
        choose_gpus=policy.choose_gpus and partial(_checked, entry.name, policy.choose_gpus, by_speed.choose),
    )


def _checked(
    name: str, choose: Callable[[S], Choice | None], fallback: Callable[[S], Choice | None], search: S
) -> Choice | None:
    """A fault in someone's policy must cost no job, and never put two on one slice."""
    try:
        choice = choose(search)
        if choice is None or search.allows(choice):
            return choice and choice._replace(reason=str(choice.reason or f"the policy {name} chose it"))
        fault = "chose a place that is not free or not legal"
    except Exception as error:
        fault = f"raised {error!r:.200}"
    choice = fallback(search)
    return choice and choice._replace(reason=f"the policy {name} {fault}, so the default chose")
