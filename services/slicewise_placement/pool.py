"""A pool's state, and the few operations through which every rule changes it."""

import heapq
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from slicewise.events.base import Event
from slicewise.events.commands import NodeCommand
from slicewise.events.inbox import Heartbeat
from slicewise.events.status import Decision, DecisionKind, JobState
from slicewise_placement.fit import Fit
from slicewise_placement.fleet import Fleet
from slicewise_placement.lifecycle import TRANSITIONS
from slicewise_placement.records import (
    Experience,
    GpuRecord,
    JobRecord,
    Marker,
    Meta,
    NodeRecord,
    WorkloadRecord,
)
from slicewise_placement.settings import PoolSettings
from slicewise_placement.waiting import Waiting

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
    experience: bool = False
    node_views: dict[str, None] = field(default_factory=dict)


@dataclass
class Contact:
    """What heartbeats tell. It is never stored, so after a takeover every node starts with a clean slate."""

    heard_s: float
    heartbeat: Heartbeat | None = None
    shown_s: float = 0
    behind_since_s: float | None = None


class Pool:
    def __init__(self, settings: PoolSettings, meta: Meta) -> None:
        self.settings = settings
        self.meta = meta
        meta.settings = settings
        self.jobs: dict[str, JobRecord] = {}
        self.nodes: dict[str, NodeRecord] = {}
        self.gpus: defaultdict[str, dict[str, GpuRecord]] = defaultdict(dict)
        self.markers: dict[str, Marker] = {}
        self.workloads: dict[str, WorkloadRecord] = {}
        self.experience = Experience()

        self.fleet = Fleet()
        self.fit = Fit(self.fleet)
        self.waiting = Waiting(settings.order, self._line_of)
        self.on_node: defaultdict[str, dict[str, JobRecord]] = defaultdict(dict)
        """By node, then by the key of the job's live attempt."""
        self.saturated: set[JobRecord] = set()
        self.contacts: dict[str, Contact] = {}
        self.last_tick_s: float | None = None
        self.deadlines: list[tuple[float, Literal["job", "marker", "workload"], str]] = []

        self.changes = Changes()
        self.outputs: list[Event] = []
        self.may_place = False

    @property
    def now_s(self) -> float:
        return self.meta.now_s

    def next_serial(self) -> int:
        self.meta.serial += 1
        return self.meta.serial

    def touch(self, job: JobRecord) -> None:
        self.changes.jobs[job.key] = None

    def note(self, job: JobRecord, kind: DecisionKind, reason: str) -> None:
        job.decisions.append(Decision(self.now_s, kind, reason))
        if len(job.decisions) > MAX_DECISIONS:
            # The first says why the job got its size.
            del job.decisions[1]
        self.touch(job)

    def move(self, job: JobRecord, state: JobState, reason: str) -> None:
        if state != job.state and state not in TRANSITIONS[job.state]:
            raise AssertionError(f"{job.key} cannot go from {job.state} to {state}")
        job.state, job.reason = state, reason
        if job.finished:
            job.ended_s = self.now_s
            job.spec = replace(job.spec, env={})
        self.touch(job)
        self.index(job)

    def index(self, job: JobRecord) -> None:
        """Bring the queue and the deadlines in line with the job."""
        if job.waiting:
            self.waiting.add(job)
            self.may_place = True
        else:
            self.waiting.discard(job)
        if job.saturated and not job.stop:
            self.saturated.add(job)
        else:
            self.saturated.discard(job)
        if (due_s := self.due_s(job)) is not None:
            heapq.heappush(self.deadlines, (due_s, "job", job.key))

    def due_s(self, job: JobRecord) -> float | None:
        if job.ended_s is not None:
            return job.ended_s + KEEP_FINISHED_S
        if job.state == "queued" and not job.history and self.settings.max_wait_s is not None:
            return job.submitted_s + self.settings.max_wait_s
        if job.began_s is not None and job.spec.time_limit_s and not job.stop:
            return job.began_s + job.spec.time_limit_s
        return None

    def put_gpu(self, record: GpuRecord) -> None:
        self.gpus[record.node][record.report.uuid] = record
        self.fleet.put(record.node, record.report, reachable=not self.nodes[record.node].quiet)
        self.changes.gpus[record.node, record.report.uuid] = None
        self.changes.node_views[record.node] = None

    def touch_node(self, name: str) -> None:
        self.changes.nodes[name] = self.changes.node_views[name] = None

    def command(self, node_name: str, kind: type[NodeCommand], **fields: Any) -> int:
        """Send the node's next command, and give its sequence number."""
        node = self.nodes[node_name]
        node.sequence += 1
        self.touch_node(node_name)
        self.outputs.append(
            kind(
                pool=self.settings.pool,
                node=node_name,
                incarnation=node.incarnation,
                sequence=node.sequence,
                **fields,
            )
        )
        return node.sequence

    def _line_of(self, job: JobRecord) -> Hashable:
        # A running job may reuse its own slice, so it can fit where others like it cannot.
        return job.key if job.live else (self.fit.options(job.need), job.need.gpus)
