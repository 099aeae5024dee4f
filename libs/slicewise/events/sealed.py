"""How a sealed environment looks in an event. It takes the variables' place in `env`."""

from collections.abc import Mapping
from typing import Literal

from slicewise.events.base import Event, Name

SEALED = "slicewise.sealed"
SEALED_HASH = "slicewise.hash"
"""Tells a repeat from an edited request, which the sealed value cannot: no two are alike."""
ERASED = {SEALED: "erased"}
"""Not empty, since no job may start without the environment that it was given."""
ARRAY_NAMES = ("SLICEWISE_ARRAY_INDEX", "SLICEWISE_ARRAY_SIZE")
"""Admission adds these beside the sealed value, which all jobs of an array share."""
_PUBLIC = frozenset({SEALED, SEALED_HASH, *ARRAY_NAMES})


class PoolKey(Event):
    """What environments are sealed with for a pool. Only its placement has the private half."""

    type: Literal["pool-key"] = "pool-key"
    pool: Name
    public_key: str

    def route(self) -> tuple[str, str | None]:
        return "keys", self.pool


def is_clear(env: Mapping[str, str]) -> bool:
    return not _PUBLIC.issuperset(env)


def array_part(env: Mapping[str, str]) -> dict[str, str]:
    return {name: env[name] for name in ARRAY_NAMES if name in env}
