"""How a pool decides."""

from dataclasses import dataclass

from slicewise.events.base import DEFAULT, Restart

_REAL_RESTART_S = 30
_EMULATED_RESTART_S = 0.5
"""A process on an emulated GPU has no CUDA context to make, and no weights to load."""


@dataclass(frozen=True)
class PoolSettings:
    pool: str = DEFAULT
    policy: str = "default"
    sizing: str = "default"
    order: str = "default"
    """These three are names, which `plugins` looks up."""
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
    layout: str = ""
    """For a policy with fixed layouts."""
    moves_per_hour: float | None = None
    """By default, one for each GPU."""
    min_run_s: float | None = None
    """How long an attempt is safe from preemption. By default, ten times the cost of a restart."""
    idle_limit_s: float | None = None
    max_queued: int | None = None
    """Unfinished jobs of one tenant."""
    keep_finished: int | None = None
    seed: int = 0
    restart: Restart = "on-oom"
    """For jobs that give none, and whose tenant has no default."""

    def safe_for_s(self, emulated: bool) -> float:
        return 10 * self.restart_cost_s(emulated) if self.min_run_s is None else self.min_run_s

    def restart_cost_s(self, emulated: bool) -> float:
        assumed_s = _EMULATED_RESTART_S if emulated else _REAL_RESTART_S
        return assumed_s if self.restart_s is None else self.restart_s
