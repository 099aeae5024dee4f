"""Interchangeable GPUs, indexed so that a search costs the same on ten as on ten thousand.

A set of GPUs is an integer with a bit for each, so sets are met and joined in one operation.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from slicewise.events.base import Place
from slicewise.events.inbox import GpuReport, HostReport
from slicewise.gpu.geometry import GpuModel, Profile, Slice

GpuSet = int
"""A set of one group's GPUs."""


@dataclass(eq=False, slots=True)
class Gpu:
    """A GPU. Its mask has a bit for each memory slice that is allocated, or that another program uses."""

    node: str
    uuid: str
    report: GpuReport
    group: "GpuGroup | None" = None
    usable: bool = False
    number: int = 0
    mask: int = 0
    taken_mask: int = 0
    allocated: dict[str, Slice] = field(default_factory=dict)
    """By the key of the allocation."""
    unpreemptible: set[str] = field(default_factory=set)
    """Those of its holders that may not be preempted."""
    places: dict[Slice, Place] = field(default_factory=dict)

    @property
    def index(self) -> int:
        return self.report.index

    @property
    def order(self) -> tuple[int, str, int, str]:
        """The tie-break, so that decisions depend on the state and not on how it came about."""
        return len(self.node), self.node, self.report.index, self.uuid


class GpuGroup:
    """GPUs that are interchangeable: one model, and the same profiles within reach."""

    def __init__(self, model: GpuModel, profiles: tuple[Profile, ...]) -> None:
        self.model = model
        self.profiles = profiles
        self.bits = {Slice(p.name, start): p.mask(start) for p in profiles for start in p.starts}
        self.on_node: dict[str, list[Gpu]] = {}
        """With GPUs that are out of order too, since they may come back."""
        self.largest_node = 0
        self.stale = True
        """GPUs have come or gone, so nothing below holds until `renumber`."""
        self._clear()

    def _clear(self) -> None:
        self.gpus: list[Gpu] = []
        self.usable: GpuSet = 0
        self.by_mask: dict[int, GpuSet] = {}
        self.with_slice: dict[Slice, GpuSet] = {}
        """The GPUs whose layout has the slice."""
        self.shared_with_others: GpuSet = 0
        self.networked: GpuSet = 0
        """On nodes that can join a gang across nodes."""
        self.empty_on: dict[str, GpuSet] = {}
        self.by_empty_count: dict[int, GpuSet] = {}
        """Empty GPUs, by how many their node has."""
        self.unpreemptible: GpuSet = 0
        """The GPUs that a job holds, in part or whole, which may not be preempted."""

    def renumber(self, hosts: dict[str, HostReport]) -> None:
        self._clear()
        self.stale = False
        self.largest_node = max(map(len, self.on_node.values()))
        # The first GPU has the highest bit, which is the one that an integer finds at once.
        self.gpus = sorted(
            (gpu for gpus in self.on_node.values() for gpu in gpus), key=lambda s: s.order, reverse=True
        )
        for number, gpu in enumerate(self.gpus):
            gpu.number = number
            self.networked |= bool(hosts[gpu.node].address) << number
            self.unpreemptible |= bool(gpu.unpreemptible) << number
            self.toggle(gpu)

    def first(self, gpus: GpuSet) -> Gpu:
        return self.gpus[gpus.bit_length() - 1]

    def each(self, gpus: GpuSet) -> Iterator[Gpu]:
        while gpus:
            number = gpus.bit_length() - 1
            gpus ^= 1 << number
            yield self.gpus[number]

    def of_node(self, node: str) -> GpuSet:
        return set_of(self.on_node.get(node, ()))

    def toggle(self, gpu: Gpu) -> None:
        """Put the GPU into every index, or take it out."""
        if gpu.usable and not self.stale:
            bit = 1 << gpu.number
            self.usable ^= bit
            self.shared_with_others ^= bit if gpu.taken_mask else 0
            if gpus := self.by_mask.pop(gpu.mask, 0) ^ bit:
                self.by_mask[gpu.mask] = gpus
            if not gpu.mask:
                self._toggle_empty(gpu.node, bit)
            self.toggle_slices(gpu, gpu.report.layout)

    def toggle_slices(self, gpu: Gpu, slices: Iterable[Slice]) -> None:
        if gpu.usable and not self.stale:
            bit = 1 << gpu.number
            for slice_ in slices:
                self.with_slice[slice_] = self.with_slice.get(slice_, 0) ^ bit

    def set_unpreemptible(self, gpu: Gpu, holder: str, held: bool) -> None:
        before = bool(gpu.unpreemptible)
        (gpu.unpreemptible.add if held else gpu.unpreemptible.discard)(holder)
        if before != bool(gpu.unpreemptible) and not self.stale:
            self.unpreemptible ^= 1 << gpu.number

    def set_mask(self, gpu: Gpu, mask: int) -> None:
        old, gpu.mask = gpu.mask, mask
        if gpu.usable and not self.stale and mask != old:
            bit, by_mask = 1 << gpu.number, self.by_mask
            by_mask[mask] = by_mask.get(mask, 0) | bit
            if by_mask[old] == bit:
                del by_mask[old]
            else:
                by_mask[old] ^= bit
            if not (old and mask):
                self._toggle_empty(gpu.node, bit)

    def _toggle_empty(self, node: str, bit: GpuSet) -> None:
        before = self.empty_on.get(node, 0)
        self.empty_on[node] = after = before ^ bit
        for empty in (before, after):
            count = empty.bit_count()
            self.by_empty_count[count] = self.by_empty_count.get(count, 0) ^ empty


def set_of(gpus: Iterable[Gpu]) -> GpuSet:
    return sum(1 << gpu.number for gpu in gpus)


def by_node(gpus: Iterable[Gpu]) -> list[list[Gpu]]:
    found: dict[str, list[Gpu]] = {}
    for gpu in gpus:
        found.setdefault(gpu.node, []).append(gpu)
    return list(found.values())
