"""What policies may know of the pool's recent past."""

from slicewise.gpu.geometry import WHOLE, GpuModel
from slicewise_placement.cluster.candidates import Candidates
from slicewise_placement.cluster.cluster import Cluster
from slicewise_placement.cluster.gpus import Gpu, GpuGroup
from slicewise_placement.queue.waiting import Waiting
from slicewise_placement.state.records import Demand, Meta

_HALF_LIFE_JOBS = 512
_STEPS = 32


class Recent:
    def __init__(self, meta: Meta, cluster: Cluster, waiting: Waiting) -> None:
        self._meta = meta
        self._cluster = cluster
        self._waiting = waiting

    def count(self, candidates: Candidates) -> None:
        """A job has asked for this."""
        counted = None
        for option in candidates.options:
            model = option.group.model
            if model.profiles and model is not counted:
                counted = model
                # Of profiles of one size, the one with the least compute has the most starts.
                self._count(model, option.profiles[-1].name, candidates.gpus or 1)

    def demand(self, model: GpuModel) -> tuple[int, ...]:
        known = self._meta.demand.get(model.name)
        return (
            known.weights
            if known and len(known.weights) == len(model.profiles)
            else (1,) * len(model.profiles)
        )

    def last_gpu(self) -> Gpu | None:
        return self._cluster.gpus.get(self._meta.last_gpu)

    def is_awaited(self, group: GpuGroup, profile: str) -> bool:
        options = (option for candidates in self._waiting.heads() for option in candidates.options)
        return any(
            option.group is group and any(p.name == profile for p in option.profiles) for option in options
        )

    def _count(self, model: GpuModel, profile: str, times: int) -> None:
        if not (demand := self._meta.demand.get(model.name)):
            demand = self._meta.demand[model.name] = Demand()
        demand.counts[profile] = demand.counts.get(profile, 0) + times
        demand.seen += 1
        if demand.seen % _HALF_LIFE_JOBS == 0 or (
            8 <= demand.seen < _HALF_LIFE_JOBS and demand.seen.bit_count() == 1
        ):
            _weigh(model, demand)


def _weigh(model: GpuModel, demand: Demand) -> None:
    """No profile counts for nothing, since the next job may be the first to want it."""
    counts, total = demand.counts, sum(demand.counts.values())
    asked = [
        counts.get(p.name, 0) + counts.get(WHOLE, 0) * (p.size == model.memory_slices) for p in model.profiles
    ]
    demand.weights = tuple(1 + round(_STEPS * count / total) for count in asked)
    if demand.seen >= _HALF_LIFE_JOBS:
        demand.counts = {name: count / 2 for name, count in counts.items()}
