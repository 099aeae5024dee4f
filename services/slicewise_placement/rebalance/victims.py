"""The fewest running jobs whose end would let a waiting job run."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from slicewise_placement.cluster.candidates import Option
from slicewise_placement.cluster.gpus import Gpu, by_node
from slicewise_placement.jobs.index import OnNode
from slicewise_placement.queue.limits import TenantLimits
from slicewise_placement.schedule.search import Search
from slicewise_placement.state.phases import Placement
from slicewise_placement.state.records import JobRecord

_MAX_TRIES = 16
_Keys = frozenset[str]


@dataclass
class Victims:
    search: Search
    limits: TenantLimits
    on_node: OnNode

    def fewest(self, job: JobRecord, candidates: list[JobRecord]) -> tuple[list[JobRecord], Placement] | None:
        """Earlier candidates are taken first, where it makes no difference to the count."""
        by_key = {other.current.attempt.key: other for other in candidates}
        order = {key: number for number, key in enumerate(by_key)}
        options = self._options(job)
        sets = {keys for option in options for keys in self._sets(job, option, by_key) if keys}
        ranked = sorted((len(keys), sorted(order[key] for key in keys)) for keys in sets)
        allowed = (
            chosen
            for _, numbers in ranked
            if self._within_borrowing(job, chosen := [candidates[n] for n in numbers])
        )
        for _, chosen in zip(range(_MAX_TRIES), allowed, strict=False):
            if found := self._without(job, chosen):
                for other in reversed(chosen):
                    fewer = [kept for kept in chosen if kept is not other]
                    if job.spec.host and (still := self._without(job, fewer)):
                        chosen, found = fewer, still
                return chosen, found
        return None

    def _options(self, job: JobRecord) -> tuple[Option, ...]:
        return self.limits.allowed(job, self.limits.candidates_for(job.need).options, reclaiming=True)

    def _without(self, job: JobRecord, chosen: list[JobRecord]) -> Placement | None:
        with self.search.cluster.suppose(without=[other.current.attempt.key for other in chosen]):
            return self.search.find(job, self._options(job))

    def _within_borrowing(self, job: JobRecord, chosen: list[JobRecord]) -> bool:
        """Another tenant loses no job once it is down to its quota."""
        taken: dict[str, float] = {}
        for other in (
            sorted(chosen, key=lambda other: other.gpu_share) if self.limits.tenants.have_terms else ()
        ):
            if other.tenant != job.tenant:
                if taken.get(other.tenant, 0) >= self.limits.borrowed_gpus(other.tenant):
                    return False
                taken[other.tenant] = taken.get(other.tenant, 0) + other.gpu_share
        return True

    def _sets(self, job: JobRecord, option: Option, by_key: dict[str, JobRecord]) -> Iterator[_Keys]:
        group, allowed = option.group, self.search.eligible(job, option.group)
        held = (
            gpu
            for other in by_key.values()
            for gpu in self.search.cluster.gpus_of(other.current.attempt.places)
        )
        gpus = [gpu for gpu in dict.fromkeys(held) if gpu.group is group and allowed >> gpu.number & 1]
        if job.spec.host:
            # What stands in its way may be CPUs or host memory, so all on the node are tried, then thinned.
            yield from (frozenset(by_key.keys() & self.on_node[own[0].node].keys()) for own in by_node(gpus))
        if job.need.gpus < 2:
            for gpu in gpus:
                for bits in option.placements.values():
                    keys = frozenset(
                        key for key, slice_ in gpu.allocated.items() if group.model.mask(slice_) & bits
                    )
                    if keys <= by_key.keys() and not gpu.taken_mask & bits:
                        yield keys
            return
        gpus = [gpu for gpu in gpus if gpu.allocated.keys() <= by_key.keys() and not gpu.taken_mask]
        empty = group.by_mask.get(0, 0) & allowed
        for own in by_node(gpus):
            yield self._freeing(
                job, own, job.need.gpus - (empty & group.of_node(own[0].node)).bit_count(), by_key
            )
        if self.search.may_span(job, group):
            yield self._freeing(job, gpus, job.need.gpus - (empty & group.networked).bit_count(), by_key)

    def _freeing(self, job: JobRecord, gpus: list[Gpu], count: int, by_key: dict[str, JobRecord]) -> _Keys:
        """Those that free the most GPUs each, and last the smallest that frees the rest. Empty if too few."""
        frees = Counter(frozenset(gpu.allocated) for gpu in gpus)
        chosen: _Keys = frozenset()
        while count > 0 and frees:
            keys = min(frees, key=lambda keys: (len(keys) / min(frees[keys], count), frees[keys]))
            freed = frees.pop(keys)
            if self._within_borrowing(job, [by_key[key] for key in sorted(chosen | keys)]):
                chosen, count = chosen | keys, count - freed
        return chosen if count <= 0 else frozenset()
