"""A pool's state, and the few operations through which every rule changes it."""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

from sortedcontainers import SortedList

from slicewise.events.base import Event, Overflow, Restart
from slicewise.events.commands import NodeCommand
from slicewise.events.inbox import Heartbeat
from slicewise.events.status import FINAL_STATES, Decision, DecisionKind, JobState
from slicewise_placement import policies, ranks
from slicewise_placement.copies import spec_with
from slicewise_placement.fit import Fit
from slicewise_placement.fleet import Fleet, Hold, Places, within_reach
from slicewise_placement.lifecycle import TRANSITIONS
from slicewise_placement.quotas import Quotas
from slicewise_placement.recent import Recent
from slicewise_placement.records import (
    Experience,
    GpuRecord,
    JobRecord,
    Marker,
    Meta,
    NodeRecord,
    TenantRecord,
    Watermark,
    WorkloadRecord,
)
from slicewise_placement.running import Running
from slicewise_placement.settings import PoolSettings
from slicewise_placement.speeds import Speeds
from slicewise_placement.waiting import LineKey, Waiting

KEEP_FINISHED_S = 7 * 86400
"""Longer than `requests` keeps a request, so that a redelivery is always recognised."""
MAX_DECISIONS = 50


@dataclass
class Changes:
    """Keys touched since the last commit. Dicts keep the order, which keeps runs repeatable."""

    jobs: dict[str, None] = field(default_factory=dict)
    nodes: dict[str, None] = field(default_factory=dict)
    gpus: dict[tuple[str, str], None] = field(default_factory=dict)
    markers: dict[str, None] = field(default_factory=dict)
    workloads: dict[str, None] = field(default_factory=dict)
    tenants: dict[str, None] = field(default_factory=dict)
    speeds: dict[str, None] = field(default_factory=dict)
    watermarks: dict[str, None] = field(default_factory=dict)
    experience: bool = False
    node_views: dict[str, None] = field(default_factory=dict)


@dataclass
class Contact:
    """What heartbeats tell. It is never stored, so after a takeover every node starts with a clean slate."""

    heard_s: float
    heartbeat: Heartbeat | None = None
    shown_s: float = 0
    behind_since_s: float | None = None


@dataclass
class Array:
    members: set[JobRecord] = field(default_factory=set)
    unfinished: set[JobRecord] = field(default_factory=set)
    failed: set[JobRecord] = field(default_factory=set)


class Pool:
    def __init__(self, settings: PoolSettings, meta: Meta) -> None:
        self.settings = settings
        self.meta = meta
        meta.settings = settings
        self.now_s = meta.now_s
        self.jobs: dict[str, JobRecord] = {}
        self.nodes: dict[str, NodeRecord] = {}
        self.gpus: defaultdict[str, dict[str, GpuRecord]] = defaultdict(dict)
        self.markers: dict[str, Marker] = {}
        self.workloads: dict[str, WorkloadRecord] = {}
        self.tenants: dict[str, TenantRecord] = {}
        self.watermarks: dict[str, Watermark] = {}
        """By the topic and partition of requests."""
        self.experience = Experience()

        self.policy = policies.lookup(settings.policy)
        reach = self.policy.reach
        self.fleet = Fleet((lambda report: reach(report, settings.layout)) if reach else within_reach)
        self.fit = Fit(self.fleet, fixed_layouts=bool(reach))
        self.speeds = Speeds(self.fleet)
        self.waiting = Waiting(ranks.RANKS[settings.order], self._line_of)
        self.running = Running()
        self.recent = Recent(meta, self.fleet, self.waiting)
        self.claimants: set[JobRecord] = set()
        """Queued jobs that have secured a place."""
        self.dependents: dict[str, set[JobRecord]] = {}
        """By the key of the job or array that they come after."""
        self.arrays: dict[str, Array] = {}
        self.unfinished: defaultdict[str, int] = defaultdict(int)
        """By tenant."""
        self.unfinished_in_all = 0
        self.has_terms = False
        self.quotas = Quotas()
        self.aging: SortedList[tuple[float, str]] = SortedList()
        """The tenants that have unfinished jobs, by when their accounts were last brought up to date."""
        self.on_node: defaultdict[str, dict[str, JobRecord]] = defaultdict(dict)
        """By node, then by the key of the job's live attempt."""
        self.contacts: dict[str, Contact] = {}
        self.last_tick_s: float | None = None
        self.deadlines: list[tuple[float, Literal["job", "marker", "workload", "speed"], str]] = []

        self.changes = Changes()
        self.outputs: list[Event] = []
        self.may_place = False

    def advance(self, time_s: float) -> None:
        self.now_s = self.meta.now_s = time_s

    def next_serial(self) -> int:
        self.meta.serial += 1
        return self.meta.serial

    def add(self, job: JobRecord) -> None:
        self.jobs[job.key] = job
        if job.spec.restart is None:
            job.spec = spec_with(job.spec, restart=self._default_restart(job))
        if not job.finished:
            self._count_unfinished(job, 1)
        if job.gpu_share and not job.preemptible:
            self.quotas.hold(job.tenant, 0, job.gpu_share)

    def touch(self, job: JobRecord) -> None:
        self.changes.jobs[job.key] = None

    def note(self, job: JobRecord, kind: DecisionKind, reason: str) -> None:
        job.decisions.append(Decision(self.meta.now_s, kind, reason))
        if len(job.decisions) > MAX_DECISIONS:
            # The first says why the job got its size.
            del job.decisions[1]
        self.changes.jobs[job.key] = None

    def move(self, job: JobRecord, state: JobState, reason: str) -> None:
        if state != job.state and state not in TRANSITIONS[job.state]:
            raise AssertionError(f"{job.key} cannot go from {job.state} to {state}")
        if state != job.state and state in FINAL_STATES:
            self._count_unfinished(job, -1)
        job.state, job.reason, job.standing = state, reason, None
        if state in FINAL_STATES:
            job.ended_s = self.meta.now_s
            if job.spec.env:
                job.spec = spec_with(job.spec, env={})
        self.changes.jobs[job.key] = None
        self.index(job)

    def explain_wait(self, job: JobRecord, reason: str) -> None:
        if job.state == "queued" and job.reason != reason:
            job.reason = reason
            self.note(job, "wait", reason)

    def index(self, job: JobRecord) -> None:
        """Bring the queue, the other indexes and the deadlines in line with the job."""
        if not job.waiting:
            self.waiting.discard(job)
        # Behind another job that needs the same, it cannot start anyway.
        elif self.waiting.add(job):
            full_pass_is_due = self.meta.wake_s == self.meta.full_pass_s
            self.may_place |= not (full_pass_is_due and self.waiting.is_beyond_short_pass(job))
        if job.secured or job in self.running.leaving:
            self.waiting.reorder(job.tenant)
        self.running.index(job)
        if job.secured and job.state == "queued":
            self.claimants.add(job)
        elif self.claimants:
            self.claimants.discard(job)
        if (due_s := self.due_s(job)) is not None:
            heapq.heappush(self.deadlines, (due_s, "job", job.key))

    def index_deadlines(self) -> None:
        """Afresh, which also drops the entries that no longer hold."""
        jobs = ((self.due_s(job), key) for key, job in self.jobs.items())
        speeds = (
            (speed.expires_s, gpu) for gpu, known in self.speeds.known.items() for speed in known.values()
        )
        self.deadlines = [(due_s, "job", key) for due_s, key in jobs if due_s is not None]
        self.deadlines += [(due_s, "speed", gpu) for due_s, gpu in speeds if due_s is not None]
        self.deadlines += [(marker.expires_s, "marker", key) for key, marker in self.markers.items()]
        self.deadlines += [(workload.expires_s, "workload", key) for key, workload in self.workloads.items()]
        heapq.heapify(self.deadlines)

    def due_s(self, job: JobRecord) -> float | None:
        if job.ended_s is not None:
            return job.ended_s + KEEP_FINISHED_S
        if job.state == "queued":
            if (
                job.not_before_s is None
                and job.waiting
                and not job.history
                and self.settings.max_wait_s is not None
            ):
                return job.waiting_since_s + self.settings.max_wait_s
            return job.not_before_s
        if job.began_s is not None and job.spec.time_limit_s and not job.stop:
            # A job that chose its grace has it before the limit, as with Slurm's --signal.
            return job.began_s + job.spec.time_limit_s - (job.spec.stop_grace_s or 0)
        return None

    def wake_at(self, time_s: float) -> None:
        """Ask for a pass over the queue. Each pass forgets these, and asks again."""
        self.meta.wake_s = min(time_s, self.meta.wake_s or time_s)

    def hold_of(self, job: JobRecord, places: Places, overflow: Overflow | None = None) -> Hold:
        host = job.spec.host
        if not (host or overflow):
            return Hold(places, 0, 0, job.preemptible)
        host_mib = (host.memory_mib if host else 0) + (overflow.reserved_mib if overflow else 0)
        return Hold(places, host.cpus if host else 0, host_mib, job.preemptible)

    def put_gpu(self, record: GpuRecord) -> None:
        self.gpus[record.node][record.report.uuid] = record
        reachable = self.nodes[record.node].takes_jobs_on(record.report.uuid)
        self.fleet.put(record.node, record.report, reachable=reachable)
        self.changes.gpus[record.node, record.report.uuid] = None
        self.changes.node_views[record.node] = None

    def touch_node(self, name: str) -> None:
        self.changes.nodes[name] = self.changes.node_views[name] = None

    def command(self, node_name: str, kind: type[NodeCommand], **fields: Any) -> int:
        """Send the node's next command, and give its sequence number."""
        node = self.nodes[node_name]
        node.sequence += 1
        self.changes.nodes[node_name] = self.changes.node_views[node_name] = None
        fields["pool"], fields["node"] = self.settings.pool, node_name
        fields["incarnation"], fields["sequence"] = node.incarnation, node.sequence
        self.outputs.append(kind.__pydantic_validator__.validate_python(fields))
        return node.sequence

    def _count_unfinished(self, job: JobRecord, change: int) -> None:
        self.unfinished[job.tenant] += change
        self.unfinished_in_all += change
        if tenant := self.tenants.get(job.tenant):
            if not self.unfinished[job.tenant]:
                self.aging.remove((tenant.updated_s, tenant.name))
            elif self.unfinished[job.tenant] == change:
                self.aging.add((tenant.updated_s, tenant.name))

    def _default_restart(self, job: JobRecord) -> Restart:
        # These two baselines are defined by their restarts.
        if job.spec.checkpoints or self.settings.sizing in ("linear", "oom-retry"):
            return "early"
        tenant = self.tenants.get(job.tenant)
        return (tenant and tenant.terms.restart) or self.settings.restart

    def _line_of(self, job: JobRecord) -> LineKey:
        if job.live:
            # A running job may reuse its own slice, so it can fit where others like it cannot.
            return self.fit(job.need), job.key
        spec = job.spec
        gang = job.need.gpus > 1 and (job.job_class, spec.locality_penalty is None)
        overflows = spec.oversubscribe and job.need.memory_mib
        return self.fit(job.need), (
            job.tenant,
            spec.host,
            job.avoid,
            spec.checkpoints,
            spec.restart,
            gang,
            overflows,
        )
