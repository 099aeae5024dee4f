"""What a running service says of itself, for its probes and metrics."""

from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from prometheus_client import Metric

State = Literal["starting", "standby", "ready", "reconnecting"]


@dataclass
class Vitals:
    service: str = ""
    state: State = "starting"
    reconnects: int = 0
    rejected: int = 0
    lag: Callable[[], Awaitable[int]] | None = None
    """Asks the bus how many records wait for the service."""
    metrics: Callable[[], Iterable["Metric"]] | None = None
    """The service's own. Called in the event loop, at each scrape."""

    @property
    def is_ready(self) -> bool:
        """A standby can take over, and a rolling update must not wait for it to lead."""
        return self.state in ("ready", "standby")


CURRENT: ContextVar[Vitals] = ContextVar("vitals")


def own() -> Vitals:
    """Of the service that this task belongs to. Outside any, nobody reads them."""
    return CURRENT.get(None) or Vitals()
