"""What a pool remembers. Each record is one key of the changelog; all else is derived from these."""

from dataclasses import dataclass, field

from slicewise.events.base import AttemptRef, Outcome, Place, job_key
from slicewise.events.inbox import GpuReport, JobSpec, LiveAttempt, Need
from slicewise.events.status import FINAL_STATES, Attempt, Decision, JobState
from slicewise_placement.settings import PoolSettings

KEEP_WORKLOAD_S = 90 * 86400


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


@dataclass(frozen=True, slots=True)
class StopOrder:
    outcome: Outcome
    reason: str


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

    @property
    def key(self) -> str:
        return job_key(self.pool, self.tenant, self.id)

    @property
    def workload_key(self) -> str:
        return f"{self.tenant}/{self.spec.workload}"

    @property
    def finished(self) -> bool:
        return self.state in FINAL_STATES

    @property
    def live(self) -> Attempt | None:
        return self.history[-1] if self.history and self.history[-1].outcome is None else None

    @property
    def waiting(self) -> bool:
        return self.state == "queued" or (bool(self.outgrowing) and self.stop is None)

    def ref(self, attempt: Attempt) -> AttemptRef:
        return AttemptRef(attempt.key, self.key, attempt.number)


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


@dataclass(frozen=True, slots=True)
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
