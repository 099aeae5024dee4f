"""The place to keep for the first job that must wait, so that later jobs cannot starve it.

Nothing starts on the reserved place that would still be there when the rest has emptied. The choice is
made again on every pass and moves only to a place that is nearer to free, so the wait ends.
"""

import math
from collections.abc import Mapping
from functools import cached_property

from slicewise.events import reasons
from slicewise.events.base import Place
from slicewise.events.reasons import Reason
from slicewise_placement.cluster.candidates import Candidates
from slicewise_placement.cluster.cluster import allocation_for, describe
from slicewise_placement.models import duration
from slicewise_placement.schedule.nearest import RESERVATION, Nearest
from slicewise_placement.schedule.search import Find, Options
from slicewise_placement.state.phases import Placement, Places
from slicewise_placement.state.records import JobRecord, WorkloadRecord
from slicewise_placement.state.values import changed


class Reservation:
    def __init__(
        self,
        nearest: Nearest,
        workloads: Mapping[str, WorkloadRecord],
        job: JobRecord,
        candidates: Candidates,
    ) -> None:
        self._nearest = nearest
        self._cluster = nearest.search.cluster
        self._now_s = nearest.clock.now_s
        self._workloads = workloads
        self._job = job
        self._fits = candidates
        self.places = nearest.places(job, candidates)

    @property
    def reason(self) -> Reason:
        reserved = "the GPUs that come free" if self._job.need.gpus > 1 else describe(self.places)
        return reasons.FIRST_IN_QUEUE(size=self._fits.description, reserved=reserved)

    def allocate(self) -> None:
        if self.places and RESERVATION not in self._cluster.allocations:
            wanted = allocation_for(self._job, self.places)
            wanted.preemptible = True
            self._cluster.allocate(RESERVATION, wanted)

    def release(self) -> None:
        self._cluster.release(RESERVATION)

    def find_beside(self, other: JobRecord, options: Options, find: Find) -> Placement | None:
        """For a later job: elsewhere, or here if it ends in time or would hand the GPUs back."""
        workload = self._workloads.get(other.workload_key)
        # Most jobs can do neither, and are spared a second search.
        if other.spec.time_limit_s or workload or (other.spec.checkpoints and other.need.gpus):
            self.release()
            found = find(other, options)
            if not (found and self._is_touched_by(other, found.places)):
                return found
            longest_s = duration.longest_s(other, found.places[0], workload)
            if longest_s is not None and self._now_s + longest_s <= self._clear_s < math.inf:
                return found
            if self._may_lend_to(other):
                return changed(found, borrowed=True)
        self.allocate()
        return find(other, options)

    def _is_touched_by(self, other: JobRecord, places: Places) -> bool:
        both_use_the_host = self._job.spec.host and (other.spec.host or other.spec.oversubscribe)
        pairs = ((own, place) for own in self.places for place in places if place.node == own.node)
        return any(both_use_the_host or self._overlap(own, place) for own, place in pairs)

    def _may_lend_to(self, other: JobRecord) -> bool:
        """The other job would hand the GPUs back, and the first has longer to wait anyway."""
        first, yielding = self._job, self._nearest.yielding
        if not (other.movable and other.need.gpus and yielding.takes_turns):
            return False
        if other.tenant != first.tenant or other.spec.priority > first.spec.priority:
            return False
        lent_until_s = self._now_s + yielding.settings.safe_for_s(self.places[0].emulated)
        staying = (job for job in self._in_the_way if job and not yielding.will_yield(job, first))
        return any(duration.end_s(job, self._now_s) > lent_until_s for job in staying)

    @cached_property
    def _clear_s(self) -> float:
        """When the place would be free anyway. Infinite if unknown."""
        staying = (job for job in self._in_the_way if not (job and job.current.borrowed))
        return max((duration.end_s(job, self._now_s) for job in staying), default=self._now_s)

    @cached_property
    def _in_the_way(self) -> list[JobRecord | None]:
        return self._nearest.jobs_on(self.places)

    def _overlap(self, own: Place, place: Place) -> bool:
        shared = set(own.gpus).intersection(place.gpus)
        gpu = self._cluster.gpu(own.node, shared.pop()) if shared else None
        return bool(gpu and gpu.group and gpu.group.model.mask(own.slice) & gpu.group.model.mask(place.slice))
