"""A pool's settings, from the command line."""

import re
from typing import cast, get_args

from slicewise.errors import BadInput
from slicewise.events.base import DEFAULT, NAME_PATTERN, REPLAY_POOL
from slicewise_cli.options import check_choice, check_range
from slicewise_placement.policies import POLICIES
from slicewise_placement.settings import Order, PoolSettings, SizingName


def pool_name(pool: str | None) -> str:
    if pool is not None and not re.fullmatch(NAME_PATTERN, pool):
        raise BadInput("--pool must be a short name of letters, digits, '-' and '_'")
    if pool == REPLAY_POOL:
        raise BadInput(
            f"the pool {pool} is kept for replays, which must never reach a node; choose another name"
        )
    return pool or DEFAULT


def pool_settings(
    pool: str | None,
    policy: str,
    sizing: str,
    order: str,
    restart_s: float | None = None,
    trim_declared: bool = False,
) -> PoolSettings:
    check_choice("--policy", policy, POLICIES)
    check_choice("--sizing", sizing, get_args(SizingName))
    check_choice("--order", order, get_args(Order))
    check_range("--restart-s", restart_s or 0, 0, 86400)
    return PoolSettings(
        pool_name(pool), policy, cast(SizingName, sizing), cast(Order, order), trim_declared, restart_s
    )
