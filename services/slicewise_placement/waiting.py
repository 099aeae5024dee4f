"""Waiting jobs, in lines of those that need the same. A pass looks at the head of each line only."""

import heapq
from collections.abc import Callable, Hashable, Iterator

from sortedcontainers import SortedDict

from slicewise_placement.records import JobRecord
from slicewise_placement.settings import Order

_Rank = tuple[int, int]


class Waiting:
    def __init__(self, order: Order, line_of: Callable[[JobRecord], Hashable]) -> None:
        self._order = order
        self._line_of = line_of
        self._lines: dict[Hashable, SortedDict[_Rank, JobRecord]] = {}
        self._line_by_job: dict[JobRecord, Hashable] = {}
        self._by_workload: dict[str, set[JobRecord]] = {}

    def __len__(self) -> int:
        return len(self._line_by_job)

    def __iter__(self) -> Iterator[JobRecord]:
        return iter(sorted(self._line_by_job, key=self._rank))

    def of_workload(self, key: str) -> list[JobRecord]:
        return sorted(self._by_workload.get(key, ()), key=self._rank)

    @property
    def line_count(self) -> int:
        return len(self._lines)

    def add(self, job: JobRecord) -> None:
        """Also moves a job whose need has changed. Its rank stays, so a restart keeps its turn."""
        self.discard(job)
        line = self._line_by_job[job] = self._line_of(job)
        if line not in self._lines:
            self._lines[line] = SortedDict()
        self._lines[line][self._rank(job)] = job
        self._by_workload.setdefault(job.workload_key, set()).add(job)

    def discard(self, job: JobRecord) -> None:
        if job in self._line_by_job:
            line = self._line_by_job.pop(job)
            del self._lines[line][self._rank(job)]
            if not self._lines[line]:
                del self._lines[line]
            self._by_workload[job.workload_key].remove(job)
            if not self._by_workload[job.workload_key]:
                del self._by_workload[job.workload_key]

    def turns(self) -> Iterator[JobRecord]:
        """Jobs in order. One that is still waiting after its turn blocks the rest of its line."""
        heads = [(jobs.peekitem(0)[0], line) for line, jobs in self._lines.items()]
        heapq.heapify(heads)
        while heads:
            rank, line = heapq.heappop(heads)
            job = self._lines[line][rank]
            yield job
            if job not in self._line_by_job and line in self._lines:
                heapq.heappush(heads, (self._lines[line].peekitem(0)[0], line))

    def _rank(self, job: JobRecord) -> _Rank:
        return 0 if self._order == "fifo" else -job.spec.priority, job.serial
