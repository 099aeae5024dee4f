"""Nodes' CPUs, host memory and labels, as sets of the GPUs whose node will do."""

import math
from collections import defaultdict
from collections.abc import Iterable

from slicewise.events.inbox import Host, HostReport
from slicewise_placement.cluster.gpus import GpuGroup, GpuSet


class _Amounts:
    """A number for each GPU, kept as a set for each binary digit, so any threshold costs the same."""

    def __init__(self) -> None:
        self._digits: list[GpuSet] = []

    def change(self, gpus: GpuSet, old: int, new: int) -> None:
        differing = max(0, old) ^ max(0, new)
        self._digits += [0] * (differing.bit_length() - len(self._digits))
        for digit in range(differing.bit_length()):
            if differing >> digit & 1:
                self._digits[digit] ^= gpus

    def at_least(self, amount: int, among: GpuSet) -> GpuSet:
        if amount >> len(self._digits):
            return 0
        found = among
        for digit, ones in enumerate(self._digits if amount else ()):
            found = found & ones if amount >> digit & 1 else found | ones
        return found & among


class _Index:
    """Of one group of GPUs."""

    def __init__(self, group: GpuGroup) -> None:
        self.gpus = group.gpus
        self.all: GpuSet = (1 << len(group.gpus)) - 1
        self.labelled: defaultdict[tuple[str, str], GpuSet] = defaultdict(int)
        self.can_overflow: GpuSet = 0
        self.cpus, self.memory_mib = _Amounts(), _Amounts()
        self.free_cpus, self.free_memory_mib = _Amounts(), _Amounts()


class Hosts:
    def __init__(self, groups: Iterable[GpuGroup]) -> None:
        self._groups = groups
        self.reports: dict[str, HostReport] = {}
        self._used: dict[str, tuple[int, int]] = {}
        self._indexes: dict[GpuGroup, _Index] = {}

    def use(self, node: str, cpus: int, memory_mib: int) -> None:
        used_cpus, used_mib = self._used.get(node, (0, 0))
        self._used[node] = used_cpus + cpus, used_mib + memory_mib
        for group in self._groups:
            if (index := self._current(group)) and (own := group.of_node(node)):
                report = self.reports[node]
                free_cpus, free_mib = report.cpus - used_cpus, report.memory_mib - used_mib
                index.free_cpus.change(own, free_cpus, free_cpus - cpus)
                index.free_memory_mib.change(own, free_mib, free_mib - memory_mib)

    def room(self, node: str, cpus: int, memory_mib: int, *, when_empty: bool = False) -> float:
        """For how many GPUs that each come with this much."""
        report = self.reports[node]
        used_cpus, used_mib = (0, 0) if when_empty else self._used.get(node, (0, 0))
        return min(
            max(0, report.cpus - used_cpus) // cpus if cpus else math.inf,
            max(0, report.memory_mib - used_mib) // memory_mib if memory_mib else math.inf,
        )

    def with_room(self, group: GpuGroup, cpus: int, memory_mib: int) -> GpuSet:
        index = self._index(group)
        return index.free_memory_mib.at_least(memory_mib, index.free_cpus.at_least(cpus, index.all))

    def suiting(self, group: GpuGroup, host: Host, *, overflows: bool = False) -> GpuSet:
        """The GPUs that could ever serve it."""
        index = self._index(group)
        gpus = index.can_overflow if overflows else index.all
        for label in host.labels:
            gpus &= index.labelled.get(label, 0)
        return index.memory_mib.at_least(host.memory_mib, index.cpus.at_least(host.cpus, gpus))

    def trimmed(self, group: GpuGroup, gpus: GpuSet, host: Host, *, when_empty: bool = False) -> GpuSet:
        """No more GPUs of each node than it has CPUs and memory for."""
        if not (host.cpus or host.memory_mib):
            return gpus
        left: dict[str, float] = {}
        for gpu in group.each(gpus):
            if gpu.node not in left:
                left[gpu.node] = self.room(gpu.node, host.cpus, host.memory_mib, when_empty=when_empty)
            left[gpu.node] -= 1
            gpus ^= (left[gpu.node] < 0) << gpu.number
        return gpus

    def _current(self, group: GpuGroup) -> _Index | None:
        """Numbering the GPUs again makes a new list of them."""
        index = self._indexes.get(group)
        return index if index and index.gpus is group.gpus and not group.stale else None

    def _index(self, group: GpuGroup) -> _Index:
        if index := self._current(group):
            return index
        self._indexes = {other: known for other in self._groups if (known := self._current(other))}
        index = self._indexes[group] = _Index(group)
        for node, gpus in group.on_node.items():
            report, own = self.reports[node], group.of_node(node)
            used_cpus, used_mib = self._used.get(node, (0, 0))
            index.cpus.change(own, 0, report.cpus)
            index.memory_mib.change(own, 0, report.memory_mib)
            index.free_cpus.change(own, 0, report.cpus - used_cpus)
            index.free_memory_mib.change(own, 0, report.memory_mib - used_mib)
            index.can_overflow |= own if report.can_overflow else 0
            for gpu in gpus:
                for label in (report.labels | {"node": node, "gpu": gpu.uuid}).items():
                    index.labelled[label] |= 1 << gpu.number
        return index
