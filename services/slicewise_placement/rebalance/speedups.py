"""Once nothing waits, jobs that saturate their slices move to GPUs that stand idle."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass

from slicewise.events import reasons
from slicewise.events.base import Place
from slicewise_placement.cluster.nodes import Nodes
from slicewise_placement.jobs.plans import Enlarge, Step
from slicewise_placement.models import duration, restart
from slicewise_placement.queue.limits import TenantLimits
from slicewise_placement.schedule.search import Search
from slicewise_placement.sizing.base import Sizing
from slicewise_placement.state.records import JobRecord
from slicewise_placement.state.values import changed

_MAX_CANDIDATES = 32
_CLEARLY = 0.9


@dataclass
class Speedups:
    nodes: Nodes
    limits: TenantLimits
    search: Search
    sizing: Sizing

    def plan(self, now_s: float) -> Iterator[Step]:
        """The newest jobs have the least to lose, and only so many are looked at."""
        for job in heapq.nlargest(
            _MAX_CANDIDATES, self.limits.preemptible.saturated, key=lambda job: job.serial
        ):
            now = job.current.attempt.place
            if self.nodes.records[now.node].quiet:
                continue
            need = changed(job.need, memory_mib=now.memory_mib, compute=1)
            found = self.search.find_again(
                job, self.limits.allowed(job, self.limits.candidates_for(need).options_when_idle)
            )
            if found and self._pays(job, now, found.places[0], duration.elapsed_s(job, now_s)):
                yield Enlarge(
                    job, found, need, reasons.SATURATED(profile=now.profile, place=str(found.places[0]))
                )

    def _pays(self, job: JobRecord, now: Place, faster: Place, done_s: float) -> bool:
        """A saturated slice shows only that the job can use more, so it should use some of the rest."""
        speedup = math.sqrt(faster.compute_share / now.compute_share)
        left_s = duration.remaining_s(done_s, self.sizing.expected_s(job, now))
        return restart.end_after_s(self.search.settings, job, done_s, left_s, speedup) < _CLEARLY * left_s
