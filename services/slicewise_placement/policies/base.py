"""What a policy is given, and what it answers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from slicewise.events.inbox import GpuReport
from slicewise.gpu.geometry import UNDIVIDED, GpuModel, Profile, Slice
from slicewise_placement.cluster.candidates import Option
from slicewise_placement.cluster.gpus import Gpu, GpuGroup, GpuSet, set_of
from slicewise_placement.queue.order import Overtaking
from slicewise_placement.state.records import gpu_key


class Choice(NamedTuple):
    seats: Sequence[Gpu]
    """The GPUs."""
    slice: Slice = UNDIVIDED
    reason: str = ""
    layout: tuple[Slice, ...] = ()
    """Further slices to create at the same time, where there is room."""


class Recent(Protocol):
    """What the pool has seen lately."""

    def demand(self, model: GpuModel) -> tuple[int, ...]:
        """A weight for each of the model's profiles."""

    def last_gpu(self) -> Gpu | None:
        """Where the last job went."""

    def is_awaited(self, group: GpuGroup, profile: str) -> bool:
        """Whether a waiting job wants such a slice."""


@dataclass(slots=True)
class SliceSearch:
    """For one slice, on GPUs of one model. At least one has room."""

    option: Option
    by_mask: Mapping[int, GpuSet]
    """The GPUs that the job may use, by their occupancy."""
    recent: Recent

    @property
    def model(self) -> GpuModel:
        return self.option.group.model

    def choices(self) -> Iterator[Choice]:
        """Every legal place, GPU by GPU. Simple, but as slow as the pool is large."""
        for gpu in self.option.group.each(self.with_room()):
            for slice_, bits in self.option.placements.items():
                if not bits & gpu.mask:
                    yield Choice((gpu,), slice_)

    def allows(self, choice: Choice) -> bool:
        [gpu], group = choice.seats, self.option.group
        bits = self.option.placements.get(choice.slice)
        offered = gpu.group is group and self.with_room() >> gpu.number & 1
        return bool(offered and bits and not bits & gpu.mask) and set(choice.layout) <= group.bits.keys()

    def with_room(self) -> GpuSet:
        return sum(gpus for mask, gpus in self.by_mask.items() if self.option.fits_beside(mask))

    def idle_slice(self, reason: str) -> Choice | None:
        """One that is there already."""
        group = self.option.group
        for slice_, bits in self.option.placements.items():
            free = sum(gpus for mask, gpus in self.by_mask.items() if not mask & bits)
            if idle := free & group.with_slice.get(slice_, 0):
                return Choice((group.first(idle),), slice_, reason)
        return None

    def first_start(self, gpu: Gpu) -> Slice:
        """The lowest that is free."""
        return next(slice_ for slice_, bits in self.option.placements.items() if not bits & gpu.mask)


@dataclass(slots=True)
class GpuSearch:
    """For `count` whole GPUs of one model. At least that many are free."""

    group: GpuGroup
    count: int
    free: GpuSet
    may_span: bool
    locality_penalty: float
    job_class: str
    slowdowns: Mapping[str, Mapping[str, float]]
    """By class, then by `node/uuid`. What is missing counts as the median, 1."""
    salt: str
    """Different for each decision, and the same in a replay."""

    def seats(self) -> list[Gpu]:
        return list(self.group.each(self.free))

    def allows(self, choice: Choice) -> bool:
        chosen, spans = set_of(set(choice.seats)), len({gpu.node for gpu in choice.seats}) > 1
        offered = self.free & (self.group.networked if self.may_span else 0) if spans else self.free
        ours = all(gpu.group is self.group for gpu in choice.seats) and not choice.layout
        return ours and len(choice.seats) == self.count == (chosen & offered).bit_count()

    def slowdown(self, gpu: Gpu, job_class: str | None = None) -> float:
        return self.slowdowns.get(job_class or self.job_class, {}).get(gpu_key(gpu.node, gpu.uuid), 1)

    def pace(self, gpus: Sequence[Gpu]) -> float:
        """How many times longer the job would take there than within a node of median GPUs."""
        spans = any(gpu.node != gpus[0].node for gpu in gpus)
        return max(map(self.slowdown, gpus)) * (self.locality_penalty if spans else 1)


@dataclass(frozen=True)
class Policy:
    """It covers slices, whole GPUs or both. Jobs of the other group get the default's choice."""

    choose_slice: Callable[[SliceSearch], Choice | None] | None = None
    choose_gpus: Callable[[GpuSearch], Choice | None] | None = None
    overtaking: Overtaking = "backfill"
    allowed_profiles: Callable[[GpuReport, str], tuple[Profile, ...]] | None = None
    """For fixed layouts: the only slices that a GPU may have, given the pool's `--layout`."""
    choose_slice_again: Callable[[SliceSearch], Choice | None] | None = None
    """For a policy that keeps GPUs for jobs which may not take them: it chooses in a second pass."""
    defragments: bool = False
    """Slices: jobs that checkpoint are moved out of a larger job's way."""
    slices_avoid_slow_gpus: bool = False
    gangs_avoid_slow_gpus: bool = False
    """Unless they can be moved later."""
