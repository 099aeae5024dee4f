"""Every topic, with its partitions and limits."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from slicewise.events.base import REPLAY_POOL

DAY_S = 86400
GIB = 2**30
ENVIRONMENTS_KEPT_S = 3600
REQUESTS_SEGMENT_S = 60
FILLER_KEY = "slicewise filler"
"""Of an empty request, whose arrival makes a broker close a file so that it can be deleted."""


@dataclass(frozen=True)
class Topic:
    name: str
    partitions: int
    keeps: Literal["recent", "unread", "latest"]
    """`recent`: within the limits. `unread`: also whatever its reader has not read. `latest`: by key."""
    max_age_s: float = DAY_S
    """On a compacted topic, how long a deletion stays visible."""
    max_bytes: int = GIB
    has_environments: bool = False
    """Kafka cannot take them out of a record, so there the age limit is `ENVIRONMENTS_KEPT_S` at most."""


REQUESTS = Topic("requests", 6, "unread", has_environments=True)
TELEMETRY = Topic("telemetry", 12, "recent", max_bytes=12 * GIB)
FORECAST_WINDOWS = Topic("predictor-windows-changelog", TELEMETRY.partitions, "latest")
FORECASTS = Topic("forecasts", 12, "recent")
JOBS = Topic("jobs", 6, "latest")
NODES = Topic("nodes", 1, "latest")
WORKLOADS = Topic("workloads", 1, "latest")
TENANTS = Topic("tenants", 1, "latest")
ACCOUNTS = Topic("accounts", 1, "latest")
KEYS = Topic("keys", 1, "latest")
LOGS = Topic("logs", 12, "recent", 7 * DAY_S, 6 * GIB)
REJECTED = Topic("rejected", 1, "recent", 7 * DAY_S)
REPLAY_INBOX = Topic(f"inbox.{REPLAY_POOL}", 1, "recent")
SHARED = (
    REQUESTS,
    TELEMETRY,
    FORECAST_WINDOWS,
    FORECASTS,
    JOBS,
    NODES,
    WORKLOADS,
    TENANTS,
    ACCOUNTS,
    KEYS,
    LOGS,
    REJECTED,
)


def requests(name: str) -> Topic:
    return replace(REQUESTS, name=name)


def is_requests(topic: Topic) -> bool:
    return topic.name.partition(".")[0] == REQUESTS.name


def inbox(pool: str) -> Topic:
    return Topic(f"inbox.{pool}", 1, "unread", has_environments=True)


def state(pool: str) -> Topic:
    return Topic(f"state.{pool}", 1, "latest", has_environments=True)


def commands(pool: str) -> Topic:
    return Topic(f"commands.{pool}", 12, "recent", has_environments=True)


def of_pool(pool: str) -> tuple[Topic, ...]:
    """All that a pool's services need. The inbox comes last, since it tells admission of the pool."""
    return *SHARED, state(pool), commands(pool), inbox(pool)


def pools_in(names: Iterable[str]) -> set[str]:
    return {name.removeprefix("inbox.") for name in names if name.startswith("inbox.")} - {REPLAY_POOL}
