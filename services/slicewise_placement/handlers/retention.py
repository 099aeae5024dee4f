"""What a pool forgets ahead of its time, so that its memory does not grow with the jobs that it has run."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from slicewise.events.base import tenant_of
from slicewise.events.inbox import Admitted, JobSpec, Refused
from slicewise_placement.jobs.transitions import Jobs
from slicewise_placement.state.phases import Ended
from slicewise_placement.state.records import EarlyCancel, JobRecord, Watermark, WorkloadRecord
from slicewise_placement.state.store import Table

KEEP_MARKER_S = 3600
_SLACK = 1.05
"""Forgetting looks at every record, so it is done in batches."""


@dataclass
class Retention:
    jobs: Jobs
    workloads: Table[WorkloadRecord]
    early_cancels: Table[EarlyCancel]
    watermarks: Table[Watermark]

    def enforce(self, most: int) -> bool:
        """Of finished jobs, of workloads and of markers, `most` each are kept. Says whether any went."""
        jobs = self.jobs.records
        if (
            max(len(jobs) - self.jobs.index.unfinished, len(self.workloads), len(self.early_cancels))
            <= most * _SLACK
        ):
            return False
        ends = ((job.phase.ended_s, job.tenant, key) for key, job in jobs.items() if type(job.phase) is Ended)
        for key in _surplus(ends, most):
            self._raise_watermark(jobs[key])
            self.jobs.forget(jobs[key])
        for key in _surplus(
            ((each.updated_s, each.tenant, key) for key, each in self.workloads.items()), most
        ):
            del self.workloads[key]
        for key in _surplus(
            ((each.expires_s, tenant_of(key), key) for key, each in self.early_cancels.items()), most
        ):
            del self.early_cancels[key]
        return True

    def mark_cancelled(self, key: str) -> None:
        """The job, or more of the array, may still be on its way."""
        self.early_cancels[key] = marker = EarlyCancel(self.jobs.clock.now_s + KEEP_MARKER_S)
        self.jobs.clock.remind(marker.expires_s, "marker", key)

    def was_cancelled(self, job: JobRecord) -> bool:
        if job.key in self.early_cancels:
            del self.early_cancels[job.key]
            return True
        return bool(job.spec.member_of and job.sibling_key(job.spec.member_of.array) in self.early_cancels)

    def marker_due(self, key: str, due_s: float) -> None:
        if (marker := self.early_cancels.get(key)) and marker.expires_s == due_s:
            del self.early_cancels[key]

    def workload_due(self, key: str, due_s: float) -> None:
        if (expires_s := self.workloads[key].expires_s) > due_s:
            self.jobs.clock.remind(expires_s, "workload", key)
        else:
            del self.workloads[key]

    def was_handled(self, event: Admitted | Refused) -> bool:
        """Whether a request is no later in its partition than one whose job has been forgotten."""
        partition, offset = _position(event.origin)
        if not (mark := self.watermarks.get(partition)) or event.requested_s is None:
            return False
        # The time tells a redelivery from a topic that was made again, and so counts from 0.
        index = _index(event.spec) if isinstance(event, Admitted) else 0
        return (offset, index) <= (mark.offset, mark.index) and event.requested_s <= mark.time_s

    def _raise_watermark(self, job: JobRecord) -> None:
        partition, offset = _position(job.origin)
        if not partition or job.requested_s is None:
            return
        new, old = (
            Watermark(offset, job.requested_s, _index(job.spec), job.serial),
            self.watermarks.get(partition),
        )
        # Offsets fall in a topic that was made again, and times when the bus's clock is set back.
        if old and not (new.serial > old.serial and new.time_s > old.time_s):
            offset, index = max((old.offset, old.index), (new.offset, new.index))
            new = Watermark(offset, max(old.time_s, new.time_s), index, max(old.serial, new.serial))
        self.watermarks[partition] = new


def _index(spec: JobSpec) -> int:
    return spec.member_of.index if spec.member_of else 0


def _position(origin: str) -> tuple[str, int]:
    partition, _, offset = origin.rpartition(":")
    return (partition, int(offset)) if offset.isdecimal() else ("", 0)


def _surplus(records: Iterable[tuple[float, str, str]], most: int) -> list[str]:
    """From time, tenant and key: the oldest keys of the tenants with the most, so a flood harms no other."""
    newer: Counter[str] = Counter()
    ranked = []
    for time_s, tenant, key in sorted(records, reverse=True):
        newer[tenant] += 1
        ranked.append((newer[tenant], -time_s, key))
    return [key for _, _, key in sorted(ranked)[most:]]
