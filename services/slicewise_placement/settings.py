"""How a pool decides."""

from dataclasses import dataclass
from typing import Literal

from slicewise.events.base import DEFAULT

Order = Literal["default", "fifo"]
SizingName = Literal["default", "linear", "oom-retry", "declared", "whole-gpu"]


@dataclass(frozen=True)
class PoolSettings:
    pool: str = DEFAULT
    policy: str = "default"
    sizing: SizingName = "default"
    order: Order = "default"
    trim_declared: bool = False
    """Give a job less than it declared, where its workload has never needed that much."""
    restart_s: float | None = None
    """What forecasts take a restart to cost. By default it depends on whether the GPU is emulated."""
    max_wait_s: float | None = None
    """A job that has had no place for this long is rejected."""
    node_timeout_s: float | None = 30
    """A node that is silent for this long is lost. None where there are no heartbeats."""
    stop_grace_s: float = 10
    checkpoint_grace_s: float = 30
