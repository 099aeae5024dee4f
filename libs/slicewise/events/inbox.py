"""What a pool's placement reads, in one order, from `inbox.<pool>`."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from slicewise.events.base import AttemptRef, Event, Id, Name, Outcome, Place, Restart
from slicewise.gpu.geometry import GpuModel, Slice


@dataclass(frozen=True, slots=True)
class Need:
    """What a place must offer. With nothing set, any place does."""

    memory_mib: int = 0
    profile: str | None = None
    gpus: int = 0
    gpu_model: str | None = None
    compute: float = 0
    """The share of a GPU that the job can use. A wish, not a condition; 0 if unknown."""


@dataclass(frozen=True, slots=True)
class JobSpec:
    """A checked request."""

    command: tuple[str, ...]
    need: Need = field(default_factory=Need)
    estimate_mib: int = 0
    workload: str = ""
    priority: int = 0
    time_limit_s: float | None = None
    env: dict[str, str] = field(default_factory=dict, repr=False)
    workdir: str | None = None
    checkpoints: bool = False
    restart: Restart = "early"
    retries: int = 0


@dataclass(frozen=True, slots=True)
class GpuReport:
    uuid: str
    index: int
    model: GpuModel | None
    """None for a GPU that has never answered."""
    layout: tuple[Slice, ...] = ()
    taken: tuple[Slice, ...] = ()
    """Slices that hold a process which slicewise did not start."""
    may_switch_mig: bool = False
    observe_only: bool = False
    emulated: bool = False
    problem: str = ""


class InboxEvent(Event):
    pool: Name

    def route(self) -> tuple[str, str | None]:
        return f"inbox.{self.pool}", None


class _AboutRequest(InboxEvent):
    tenant: Name
    id: Id
    origin: str
    """The request's topic, partition and offset. The same origin twice is a redelivery."""


class Admitted(_AboutRequest):
    """A valid job."""

    type: Literal["admitted"] = "admitted"
    spec: JobSpec
    digest: str
    """Of the request without its environment; tells a repeat from a conflict."""


class Refused(_AboutRequest):
    """An invalid request that names a job."""

    type: Literal["refused"] = "refused"
    reason: str


class CancelAsked(_AboutRequest):
    """A valid cancel."""

    type: Literal["cancel-asked"] = "cancel-asked"


class NodeEvent(InboxEvent):
    node: Id


class AttemptStarted(NodeEvent):
    """The job's process exists."""

    type: Literal["attempt-started"] = "attempt-started"
    attempt: AttemptRef
    started_s: float
    log_file: str = ""


class AttemptEnded(NodeEvent):
    """All of the job's processes are gone. Repeated until acknowledged."""

    type: Literal["attempt-ended"] = "attempt-ended"
    attempt: AttemptRef
    outcome: Outcome
    reason: str
    ended_s: float
    started_s: float | None = None
    exit_code: int | None = None
    peak_mib: float = 0
    needed_mib: float = 0
    """The peak less the allocator's spare cache; after running out, what it tried to reach."""
    utilisation: Annotated[float, Field(ge=0, le=1)] | None = None
    progress_per_s: Annotated[float, Field(gt=0)] | None = None
    log_file: str = ""


@dataclass(frozen=True, slots=True)
class LiveAttempt:
    attempt: AttemptRef
    place: Place


class Inventory(NodeEvent):
    """All that a node holds. It opens an incarnation, and voids the commands sent to earlier ones."""

    type: Literal["inventory"] = "inventory"
    incarnation: int
    journal: str
    """A random id of the agent's journal. A new one knows nothing of earlier attempts."""
    gpus: tuple[GpuReport, ...]
    live: tuple[LiveAttempt, ...] = ()
    """Every attempt in the journal. Their starts, and any ends, are reported next."""


class GpuChanged(NodeEvent):
    """A repartition ended, or the GPU's health or outside use changed."""

    type: Literal["gpu-changed"] = "gpu-changed"
    incarnation: int
    sequence: int
    """Of the last repartition that this report includes."""
    gpu: GpuReport


class Heartbeat(NodeEvent):
    """The agent is alive."""

    type: Literal["heartbeat"] = "heartbeat"
    incarnation: int
    sequence: int
    """Of the last command applied."""
    digest: str
    """Of the sorted keys of the live attempts."""
    power_w: dict[str, float]
    used_mib: dict[str, float]


class Leaving(NodeEvent):
    """The agent is stopping. Its jobs run on, but it should be sent no new ones."""

    type: Literal["leaving"] = "leaving"
    incarnation: int


class Forecast(InboxEvent):
    """An attempt is expected to outgrow its slice or, with `restart` false, no longer is."""

    type: Literal["forecast"] = "forecast"
    attempt: AttemptRef
    restart: bool
    elapsed_s: float
    used_mib: float
    peak_mib: float
    upper_mib: float
    reason: str


class Saturated(InboxEvent):
    """An attempt has used all of its slice's compute for a while."""

    type: Literal["saturated"] = "saturated"
    attempt: AttemptRef


class Tick(InboxEvent):
    """Brings the time to a core that has no clock."""

    type: Literal["tick"] = "tick"


Inbox = (
    Admitted
    | Refused
    | CancelAsked
    | AttemptStarted
    | AttemptEnded
    | Inventory
    | GpuChanged
    | Heartbeat
    | Leaving
    | Forecast
    | Saturated
    | Tick
)
