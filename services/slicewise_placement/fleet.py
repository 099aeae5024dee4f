"""The pool's GPUs, bucketed by kind and occupancy so that a search costs the same at any size."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from slicewise.events.base import Place
from slicewise.events.inbox import GpuReport
from slicewise.gpu.geometry import UNDIVIDED, GpuModel, Profile, Slice

K = TypeVar("K", bound=Hashable)


class Seat(NamedTuple):
    """A usable GPU. The fields' order is the tie-break, so decisions depend on state, not on history."""

    undivided: bool
    node_rank: tuple[int, str]
    gpu_index: int
    uuid: str

    @property
    def node(self) -> str:
        return self.node_rank[1]


@dataclass(eq=False)
class Kind:
    """GPUs that are interchangeable: one model, and the same profiles within reach."""

    model: GpuModel
    profiles: tuple[Profile, ...]
    per_node: Counter[str] = field(default_factory=Counter)
    """Counts GPUs that are out of order too, since they may come back."""
    by_mask: dict[int, list[Seat]] = field(default_factory=dict)
    by_idle_slice: dict[tuple[int, Slice], list[Seat]] = field(default_factory=dict)
    usable: dict[str, dict[Seat, int]] = field(default_factory=dict)
    """Each node's GPUs with their masks."""


class _Filed(NamedTuple):
    kind: Kind
    seat: Seat
    mask: int
    idle: list[Slice]


class Fleet:
    def __init__(self) -> None:
        self.kinds: dict[tuple[GpuModel, tuple[Profile, ...]], Kind] = {}
        self.hardware_version = 0
        """Rises whenever what the pool could ever hold may have changed."""
        self._reports: dict[tuple[str, str], tuple[GpuReport, Kind | None, bool]] = {}
        self._holds: defaultdict[tuple[str, str], dict[str, Slice]] = defaultdict(dict)
        self._filed: dict[tuple[str, str], _Filed] = {}

    def put(self, node: str, report: GpuReport, *, reachable: bool) -> None:
        gpu = node, report.uuid
        old, kind, _ = self._reports.get(gpu, (None, None, False))
        if old is None or old.model != report.model or _within_reach(old) != _within_reach(report):
            self.remove(*gpu)
            kind = self._join(node, report)
        self._reports[gpu] = report, kind, reachable
        self._refile(gpu)

    def remove(self, node: str, uuid: str) -> None:
        _, kind, _ = self._reports.pop((node, uuid), (None, None, False))
        self._refile((node, uuid))
        self.hardware_version += 1
        if kind:
            kind.per_node[node] -= 1
            if not kind.per_node[node]:
                del kind.per_node[node]
            if not kind.per_node:
                del self.kinds[kind.model, kind.profiles]

    def hold(self, holder: str, place: Place) -> None:
        for uuid in place.gpus:
            self._holds[place.node, uuid][holder] = place.slice
            self._refile((place.node, uuid))

    def release(self, holder: str, place: Place) -> None:
        for uuid in place.gpus:
            self._holds[place.node, uuid].pop(holder, None)
            self._refile((place.node, uuid))

    def holds(self, node: str, uuid: str) -> dict[str, Slice]:
        return self._holds.get((node, uuid), {})

    def offers(self, place: Place) -> bool:
        """Whether a place chosen earlier is still in working order."""
        filed = [self._filed.get((place.node, uuid)) for uuid in place.gpus]
        return all(f and any(profile.name == place.profile for profile in f.kind.profiles) for f in filed)

    def reports(self) -> Iterator[GpuReport]:
        return (report for report, _, _ in self._reports.values())

    def taken_mask(self, seat: Seat) -> int:
        report = self._reports[seat.node, seat.uuid][0]
        return _union(report.model, report.taken) if report.model else 0

    def place(self, kind: Kind, seats: list[Seat], slice_: Slice) -> Place:
        profile = kind.model.by_name[slice_.profile]
        return Place(
            node=seats[0].node,
            gpus=tuple(seat.uuid for seat in seats),
            indices=tuple(seat.gpu_index for seat in seats),
            model=kind.model.name,
            profile=profile.name,
            start=slice_.start,
            memory_mib=profile.memory_mib,
            compute_share=profile.compute / kind.model.compute_slices,
            emulated=self._reports[seats[0].node, seats[0].uuid][0].emulated,
        )

    def _join(self, node: str, report: GpuReport) -> Kind | None:
        profiles = _within_reach(report)
        if not (report.model and profiles):
            return None
        kind = self.kinds.setdefault((report.model, profiles), Kind(report.model, profiles))
        kind.per_node[node] += 1
        return kind

    def _refile(self, gpu: tuple[str, str]) -> None:
        if filed := self._filed.pop(gpu, None):
            _unfile(filed)
        report, kind, reachable = self._reports.get(gpu, (None, None, False))
        if report and kind and reachable and not report.problem:
            mask = _union(kind.model, (*report.taken, *self.holds(*gpu).values()))
            seat = Seat(UNDIVIDED in report.layout, (len(gpu[0]), gpu[0]), report.index, report.uuid)
            idle = [slice_ for slice_ in report.layout if not kind.model.mask(slice_) & mask]
            self._filed[gpu] = filed = _Filed(kind, seat, mask, idle)
            _file(filed)


def _within_reach(report: GpuReport) -> tuple[Profile, ...]:
    if report.model is None or report.observe_only:
        return ()
    if report.may_switch_mig:
        return *report.model.profiles, report.model.whole
    return (report.model.whole,) if UNDIVIDED in report.layout else report.model.profiles


def _union(model: GpuModel, slices: tuple[Slice, ...]) -> int:
    mask = 0
    for slice_ in slices:
        mask |= model.mask(slice_)
    return mask


def _file(filed: _Filed) -> None:
    kind, seat, mask, idle = filed
    insort(kind.by_mask.setdefault(mask, []), seat)
    for slice_ in idle:
        insort(kind.by_idle_slice.setdefault((mask, slice_), []), seat)
    kind.usable.setdefault(seat.node, {})[seat] = mask


def _unfile(filed: _Filed) -> None:
    kind, seat, mask, idle = filed
    _discard(kind.by_mask, mask, seat)
    for slice_ in idle:
        _discard(kind.by_idle_slice, (mask, slice_), seat)
    del kind.usable[seat.node][seat]


def _discard(buckets: dict[K, list[Seat]], key: K, seat: Seat) -> None:
    seats = buckets[key]
    del seats[bisect_left(seats, seat)]
    if not seats:
        del buckets[key]
