"""What a pool remembers. Each record is one key of the changelog; all else is derived from these."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from slicewise.events.base import AttemptRef, Outcome, Overflow, Place, Terms, job_key
from slicewise.events.inbox import GpuReport, HostReport, JobSpec, LiveAttempt, Need
from slicewise.events.status import FINAL_STATES, Attempt, Decision, JobState, Standing
from slicewise.gpu.geometry import Slice
from slicewise_placement.settings import PoolSettings

KEEP_WORKLOAD_S = 90 * 86400


@dataclass(slots=True)
class Demand:
    """What jobs have lately asked of one GPU model."""

    counts: dict[str, float] = field(default_factory=dict)
    seen: int = 0
    weights: tuple[int, ...] = ()
    """One for each profile. They follow the counts in steps, so that scores can be kept between."""


@dataclass(slots=True)
class Meta:
    epoch: str
    """Random. Attempts of another epoch were started from state that has been lost."""
    inbox_offset: int = 0
    now_s: float = 0
    serial: int = 0
    review_s: float | None = None
    """When to check waiting jobs against hardware that has changed."""
    settings: PoolSettings = field(default_factory=PoolSettings)
    """Those of the instance that wrote this, for recordings."""
    wake_s: float | None = None
    """When time alone may let a job be placed or moved."""
    full_pass_s: float = 0
    """Before this, passes over the queue are short."""
    rearrange_s: float = 0
    """No search for faster GPUs before this."""
    moves_spent: float = 0
    moved_s: float = 0
    last_gpu: str = ""
    reserving_tenant: str = ""
    """It stays ahead of other tenants until its first job starts."""
    demand: dict[str, Demand] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class StopOrder:
    outcome: Outcome
    reason: str
    cause: str = ""


@dataclass(slots=True)
class Ending:
    """How an attempt ended on one node."""

    outcome: Outcome
    reason: str
    needed_mib: float = 0
    utilisation: float = 0


@dataclass(slots=True, eq=False)
class JobRecord:
    pool: str
    tenant: str
    id: str
    serial: int
    origin: str
    digest: str
    spec: JobSpec
    submitted_s: float
    need: Need = field(default_factory=Need)
    """For the next attempt."""
    state: JobState = "queued"
    reason: str = ""
    history: list[Attempt] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    began_s: float | None = None
    """When the live attempt was reported running, by the pool's clock."""
    ended_s: float | None = None
    stop: StopOrder | None = None
    outgrowing: str = ""
    """While it runs and also waits for a larger place: why."""
    saturated: bool = False
    """The live attempt uses all of its slice's compute."""
    secured: Place | None = None
    restarts: int = 0
    failures: int = 0
    false_starts: int = 0

    secured_peers: tuple[Place, ...] = ()
    secured_layout: tuple[Slice, ...] = ()
    awaited: tuple[str, ...] = ()
    """Attempts that must end before it starts on the secured place."""
    uncut: tuple[str, ...] = ()
    """GPUs that must leave MIG mode before then."""
    ended_members: tuple[int, ...] = ()
    ending: Ending | None = None
    """Of the first member that did not succeed."""

    gate: str = ""
    """Why it is kept out of the queue."""
    unmet: tuple[str, ...] = ()
    not_before_s: float | None = None
    avoid: tuple[str, ...] = ()
    """Nodes on which it failed."""
    queued_s: float | None = None
    """Since when it has been in the queue, if later than its submission."""
    look_s: float = 0
    """No search for jobs to stop or move before this."""
    standing: Standing | None = None

    gpu_share: float = 0
    """What its tenant is being charged, in GPUs."""
    charged_s: float | None = None
    """Since when."""
    ran_s: float | None = None
    """How long the live attempt is known to have run, once its node has said so or is lost."""
    served_gpu_s: float = 0
    """In attempts that have ended."""
    expected_gpu_s: float = 0
    expected_s: float | None = None
    """The live attempt's likely length."""
    borrowing: bool = False
    """It runs on GPUs that are kept for an earlier job."""
    job_class: str = ""
    full_pace: float | None = None
    """Its steps a second on median GPUs."""
    lagging: bool = False
    """At the last reading it was slower than its GPUs explain."""
    blamed: str = ""
    """The GPU that its pace last got named."""
    idle_warned: bool = False
    overflow: Overflow | None = None
    """For the next attempt."""
    footprint_mib: int = 0
    """Of a job that no GPU holds. Its need is then the largest there is."""
    thrashed: bool = False
    requested_s: float | None = None
    held_by_operator: bool = False
    max_priority: int | None = None
    """The priority that an operator gave it."""

    key: Annotated[str, Field(exclude=True)] = ""
    workload_key: Annotated[str, Field(exclude=True)] = ""

    def __post_init__(self) -> None:
        self.key = job_key(self.pool, self.tenant, self.id)
        self.workload_key = f"{self.tenant}/{self.spec.workload}"

    @property
    def finished(self) -> bool:
        return self.state in FINAL_STATES

    @property
    def live(self) -> Attempt | None:
        return self.history[-1] if self.history and self.history[-1].outcome is None else None

    @property
    def waiting(self) -> bool:
        if self.state == "queued":
            return not (self.gate or self.secured)
        return bool(self.outgrowing) and self.stop is None

    @property
    def waiting_since_s(self) -> float:
        return self.queued_s or self.submitted_s

    @property
    def claim(self) -> tuple[Place, ...]:
        return (self.secured, *self.secured_peers) if self.secured else ()

    @property
    def preemptible(self) -> bool:
        """The pool may stop it while it is healthy."""
        return self.spec.restart == "early"

    @property
    def movable(self) -> bool:
        """It can be stopped and go on elsewhere without losing work."""
        return self.spec.checkpoints and self.preemptible

    @property
    def live_members(self) -> dict[int, Place]:
        places = self.live.places if self.live else ()
        return {number: place for number, place in enumerate(places) if number not in self.ended_members}

    def ref(self, attempt: Attempt, member: int = 0) -> AttemptRef:
        return AttemptRef(attempt.key, self.key, attempt.number, member)


@dataclass(slots=True)
class NodeRecord:
    name: str
    journal: str
    incarnation: int
    sequence: int = 0
    """Of the last command sent."""
    quiet: bool = False
    """Not heard from just now. A start sent there could be neither confirmed nor taken back."""
    lost_s: float | None = None
    strays: dict[str, LiveAttempt] = field(default_factory=dict)
    """Attempts that run there but belong to no job any more."""
    host: HostReport = field(default_factory=HostReport)
    drained: str = ""
    drained_gpus: dict[str, str] = field(default_factory=dict)
    """Both say why."""

    def takes_jobs_on(self, uuid: str) -> bool:
        return not (self.quiet or self.drained or uuid in self.drained_gpus)


@dataclass(slots=True)
class GpuRecord:
    node: str
    report: GpuReport
    """Its layout is the target of the last repartition, until the agent answers."""
    awaited: int = 0
    """The sequence number of that repartition. Older reports are stale."""


@dataclass(frozen=True, slots=True)
class Marker:
    """A cancel that overtook its submit."""

    expires_s: float


@dataclass(frozen=True, slots=True)
class Watermark:
    """The last request of a partition whose job was forgotten early."""

    offset: int
    time_s: float
    index: int = 0
    """Within an array, whose later jobs may not have reached the pool yet."""
    serial: int = 0


@dataclass(frozen=True, slots=True)
class Run:
    """An attempt that succeeded."""

    needed_mib: float
    slice_mib: int
    compute_share: float
    duration_s: float | None
    """None if it resumed from a checkpoint."""


@dataclass(slots=True)
class WorkloadRecord:
    tenant: str
    name: str
    updated_s: float
    runs: int = 0
    recent: list[Run] = field(default_factory=list)
    floor_mib: int = 0
    """What attempts since the last success are known to have needed, though they did not finish."""
    declared_mib: int = 0
    compute: float = 0
    """The share of a GPU that it can use; 0 if unknown."""
    compute_measured: bool = False
    """Otherwise `compute` is a guess, to be tried."""
    paces: list[tuple[float, float]] = field(default_factory=list)
    """Progress a second, by share of compute."""
    fixed_share: bool = False
    job_class: str = ""
    full_paces: dict[int, list[float]] = field(default_factory=dict)
    """By number of GPUs: recent jobs' steps a second on median GPUs."""
    access: str = ""
    """The class of its memory accesses, as seen while it overflowed."""
    fitting_pace: float | None = None
    """Steps a second of a run that might have overflowed, while it did not."""

    @property
    def expires_s(self) -> float:
        return self.updated_s + KEEP_WORKLOAD_S


@dataclass(slots=True)
class Experience:
    """What the pool's recent jobs say about a workload that is new."""

    first_peaks_mib: list[float] = field(default_factory=list)
    crash_shares: list[float] = field(default_factory=list)
    """How far into its run a job ran out of memory."""
    limit_shares: list[float] = field(default_factory=list)
    """How much of its time limit a job took."""
    clocks: dict[str, list[float]] = field(default_factory=dict)
    """By `model/class`: recent SM clocks under load."""


@dataclass(slots=True)
class TenantRecord:
    name: str
    updated_s: float
    terms: Terms = field(default_factory=Terms)
    held_gpus: float = 0
    gpu_s: float = 0
    lately_gpus: float = 0
    """What it has held, averaged with a fading memory."""
    energy_j: float = 0
    requested_mib_s: float = 0
    used_mib_s: float = 0


@dataclass(frozen=True, slots=True)
class Speed:
    slowdown: float
    source: str
    """How it is known."""
    since_s: float
    expires_s: float | None = None
    """A GPU that jobs keep off cannot prove itself, so what was learned against it lapses."""
    confirmed: bool = True
