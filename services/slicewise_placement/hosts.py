"""Nodes' CPUs, host memory and labels, as sets of the GPUs whose node will do."""

import math
from collections import defaultdict
from collections.abc import Iterable

from slicewise.events.inbox import Host, HostReport
from slicewise_placement.seats import Kind, Seats


class _Amounts:
    """A number for each GPU, kept as a set for each binary digit, so any threshold costs the same."""

    def __init__(self) -> None:
        self._digits: list[Seats] = []

    def change(self, seats: Seats, old: int, new: int) -> None:
        differing = max(0, old) ^ max(0, new)
        self._digits += [0] * (differing.bit_length() - len(self._digits))
        for digit in range(differing.bit_length()):
            if differing >> digit & 1:
                self._digits[digit] ^= seats

    def at_least(self, amount: int, among: Seats) -> Seats:
        if amount >> len(self._digits):
            return 0
        found = among
        for digit, ones in enumerate(self._digits if amount else ()):
            found = found & ones if amount >> digit & 1 else found | ones
        return found & among


class _Index:
    """Of one kind of GPU."""

    def __init__(self, kind: Kind) -> None:
        self.seats = kind.seats
        self.all: Seats = (1 << len(kind.seats)) - 1
        self.labelled: defaultdict[tuple[str, str], Seats] = defaultdict(int)
        self.can_overflow: Seats = 0
        self.cpus, self.memory_mib = _Amounts(), _Amounts()
        self.free_cpus, self.free_memory_mib = _Amounts(), _Amounts()


class Hosts:
    def __init__(self, kinds: Iterable[Kind]) -> None:
        self._kinds = kinds
        self.reports: dict[str, HostReport] = {}
        self._used: dict[str, tuple[int, int]] = {}
        self._indexes: dict[Kind, _Index] = {}

    def use(self, node: str, cpus: int, memory_mib: int) -> None:
        used_cpus, used_mib = self._used.get(node, (0, 0))
        self._used[node] = used_cpus + cpus, used_mib + memory_mib
        for kind in self._kinds:
            if (index := self._current(kind)) and (own := kind.of_node(node)):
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

    def with_room(self, kind: Kind, cpus: int, memory_mib: int) -> Seats:
        index = self._index(kind)
        return index.free_memory_mib.at_least(memory_mib, index.free_cpus.at_least(cpus, index.all))

    def suiting(self, kind: Kind, host: Host, *, overflows: bool = False) -> Seats:
        """The GPUs that could ever serve it."""
        index = self._index(kind)
        seats = index.can_overflow if overflows else index.all
        for label in host.labels:
            seats &= index.labelled.get(label, 0)
        return index.memory_mib.at_least(host.memory_mib, index.cpus.at_least(host.cpus, seats))

    def trimmed(self, kind: Kind, seats: Seats, host: Host, *, when_empty: bool = False) -> Seats:
        """No more GPUs of each node than it has CPUs and memory for."""
        if not (host.cpus or host.memory_mib):
            return seats
        left: dict[str, float] = {}
        for seat in kind.each(seats):
            if seat.node not in left:
                left[seat.node] = self.room(seat.node, host.cpus, host.memory_mib, when_empty=when_empty)
            left[seat.node] -= 1
            seats ^= (left[seat.node] < 0) << seat.number
        return seats

    def _current(self, kind: Kind) -> _Index | None:
        """Numbering the GPUs again makes a new list of them."""
        index = self._indexes.get(kind)
        return index if index and index.seats is kind.seats and not kind.stale else None

    def _index(self, kind: Kind) -> _Index:
        if index := self._current(kind):
            return index
        self._indexes = {other: known for other in self._kinds if (known := self._current(other))}
        index = self._indexes[kind] = _Index(kind)
        for node, seats in kind.on_node.items():
            report, own = self.reports[node], kind.of_node(node)
            used_cpus, used_mib = self._used.get(node, (0, 0))
            index.cpus.change(own, 0, report.cpus)
            index.memory_mib.change(own, 0, report.memory_mib)
            index.free_cpus.change(own, 0, report.cpus - used_cpus)
            index.free_memory_mib.change(own, 0, report.memory_mib - used_mib)
            index.can_overflow |= own if report.can_overflow else 0
            for seat in seats:
                for label in (report.labels | {"node": node, "gpu": seat.uuid}).items():
                    index.labelled[label] |= 1 << seat.number
        return index
