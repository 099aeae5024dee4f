"""What a policy is given, and what it answers."""

from collections.abc import Callable
from typing import NamedTuple

from slicewise.gpu.geometry import Slice
from slicewise_placement.fit import Option
from slicewise_placement.fleet import Seat


class Choice(NamedTuple):
    seats: list[Seat]
    slice: Slice
    reason: str


Policy = Callable[[Option], Choice | None]
