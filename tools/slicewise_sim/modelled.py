"""A simulated job: the request that a policy sees, and the truth that it does not."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Curve:
    """Memory over a run, both as shares: of the run's length, and of its peak. Each holds until the next."""

    at: tuple[float, ...]
    used: tuple[float, ...]

    def index_at(self, share: float) -> int:
        return max(0, bisect_right(self.at, share) - 1)


FLAT = Curve((0.0,), (1.0,))


@dataclass(frozen=True, slots=True)
class ModelledJob:
    name: str
    origin: str
    """The file and line, for messages."""
    submit_s: float
    request: dict[str, Any]
    duration_s: float
    peak_mib: float = 0
    curve: Curve = FLAT
    compute: float = 0
    variability_class: str = ""
