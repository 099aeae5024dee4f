"""GPUs of one kind, indexed so that a search costs the same on ten as on ten thousand.

A set of GPUs is an integer with a bit for each, so sets are met and joined in one operation.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from slicewise.events.base import Place
from slicewise.events.inbox import GpuReport, HostReport
from slicewise.gpu.geometry import GpuModel, Profile, Slice

Seats = int
"""A set of one kind's GPUs."""


@dataclass(eq=False, slots=True)
class Seat:
    """A GPU. Its mask has a bit for each memory slice that is held, or taken by a stranger."""

    node: str
    uuid: str
    report: GpuReport
    kind: "Kind | None" = None
    usable: bool = False
    number: int = 0
    mask: int = 0
    taken_mask: int = 0
    holds: dict[str, Slice] = field(default_factory=dict)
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


class Kind:
    """GPUs that are interchangeable: one model, and the same profiles within reach."""

    def __init__(self, model: GpuModel, profiles: tuple[Profile, ...]) -> None:
        self.model = model
        self.profiles = profiles
        self.bits = {Slice(p.name, start): p.mask(start) for p in profiles for start in p.starts}
        self.on_node: dict[str, list[Seat]] = {}
        """With GPUs that are out of order too, since they may come back."""
        self.largest_node = 0
        self.stale = True
        """GPUs have come or gone, so nothing below holds until `renumber`."""
        self._clear()

    def _clear(self) -> None:
        self.seats: list[Seat] = []
        self.usable: Seats = 0
        self.by_mask: dict[int, Seats] = {}
        self.cut: dict[Slice, Seats] = {}
        """The GPUs whose layout has the slice."""
        self.shared_with_strangers: Seats = 0
        self.networked: Seats = 0
        """On nodes that can join a gang across nodes."""
        self.empty_on: dict[str, Seats] = {}
        self.by_empty_count: dict[int, Seats] = {}
        """Empty GPUs, by how many their node has."""
        self.unpreemptible: Seats = 0
        """The GPUs that a job holds, in part or whole, which may not be preempted."""

    def renumber(self, hosts: dict[str, HostReport]) -> None:
        self._clear()
        self.stale = False
        self.largest_node = max(map(len, self.on_node.values()))
        # The first GPU has the highest bit, which is the one that an integer finds at once.
        self.seats = sorted(
            (seat for seats in self.on_node.values() for seat in seats), key=lambda s: s.order, reverse=True
        )
        for number, seat in enumerate(self.seats):
            seat.number = number
            self.networked |= bool(hosts[seat.node].address) << number
            self.unpreemptible |= bool(seat.unpreemptible) << number
            self.toggle(seat)

    def first(self, seats: Seats) -> Seat:
        return self.seats[seats.bit_length() - 1]

    def each(self, seats: Seats) -> Iterator[Seat]:
        while seats:
            number = seats.bit_length() - 1
            seats ^= 1 << number
            yield self.seats[number]

    def of_node(self, node: str) -> Seats:
        return set_of(self.on_node.get(node, ()))

    def toggle(self, seat: Seat) -> None:
        """Put the GPU into every index, or take it out."""
        if seat.usable and not self.stale:
            bit = 1 << seat.number
            self.usable ^= bit
            self.shared_with_strangers ^= bit if seat.taken_mask else 0
            if seats := self.by_mask.pop(seat.mask, 0) ^ bit:
                self.by_mask[seat.mask] = seats
            if not seat.mask:
                self._toggle_empty(seat.node, bit)
            self.toggle_cuts(seat, seat.report.layout)

    def toggle_cuts(self, seat: Seat, slices: Iterable[Slice]) -> None:
        if seat.usable and not self.stale:
            bit = 1 << seat.number
            for slice_ in slices:
                self.cut[slice_] = self.cut.get(slice_, 0) ^ bit

    def set_unpreemptible(self, seat: Seat, holder: str, held: bool) -> None:
        before = bool(seat.unpreemptible)
        (seat.unpreemptible.add if held else seat.unpreemptible.discard)(holder)
        if before != bool(seat.unpreemptible) and not self.stale:
            self.unpreemptible ^= 1 << seat.number

    def set_mask(self, seat: Seat, mask: int) -> None:
        old, seat.mask = seat.mask, mask
        if seat.usable and not self.stale and mask != old:
            bit, by_mask = 1 << seat.number, self.by_mask
            by_mask[mask] = by_mask.get(mask, 0) | bit
            if by_mask[old] == bit:
                del by_mask[old]
            else:
                by_mask[old] ^= bit
            if not (old and mask):
                self._toggle_empty(seat.node, bit)

    def _toggle_empty(self, node: str, bit: Seats) -> None:
        before = self.empty_on.get(node, 0)
        self.empty_on[node] = after = before ^ bit
        for empty in (before, after):
            count = empty.bit_count()
            self.by_empty_count[count] = self.by_empty_count.get(count, 0) ^ empty


def set_of(seats: Iterable[Seat]) -> Seats:
    return sum(1 << seat.number for seat in seats)


def by_node(seats: Iterable[Seat]) -> list[list[Seat]]:
    found: dict[str, list[Seat]] = {}
    for seat in seats:
        found.setdefault(seat.node, []).append(seat)
    return list(found.values())
