"""The pool's hardware, and who holds which part of it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from slicewise.events.base import Place
from slicewise.events.inbox import GpuReport, HostReport
from slicewise.gpu.geometry import UNDIVIDED, GpuModel, Profile, Slice
from slicewise_placement.hosts import Hosts
from slicewise_placement.seats import Kind, Seat, by_node

Places = tuple[Place, ...]
"""One slice, or a gang's GPUs node by node."""


@dataclass(slots=True)
class Hold:
    places: Places
    cpus: int = 0
    host_mib: int = 0
    """Both for each GPU or slice."""
    preemptible: bool = True


def within_reach(report: GpuReport) -> tuple[Profile, ...]:
    if report.model is None or report.observe_only:
        return ()
    if report.may_switch_mig:
        return *report.model.profiles, report.model.whole
    return (report.model.whole,) if UNDIVIDED in report.layout else report.model.profiles


class Fleet:
    def __init__(self, reach: Callable[[GpuReport], tuple[Profile, ...]] = within_reach) -> None:
        self._reach = reach
        self._kinds: dict[tuple[GpuModel, tuple[Profile, ...]], Kind] = {}
        self._renumbered_version = 0
        self.hardware_version = 0
        """Rises whenever what the pool could ever hold may have changed."""
        self.seats: dict[str, Seat] = {}
        """By `node/uuid`."""
        self.hosts = Hosts(self._kinds.values())
        self.held: dict[str, Hold] = {}
        # Apart from the seats, since a GPU may go missing and come back while it is held.
        self._holds: defaultdict[str, dict[str, Slice]] = defaultdict(dict)

    @property
    def kinds(self) -> Iterable[Kind]:
        if self._renumbered_version != self.hardware_version:
            self._renumbered_version = self.hardware_version
            for kind in self._kinds.values():
                if kind.stale:
                    kind.renumber(self.hosts.reports)
        return self._kinds.values()

    @property
    def usable_gpus(self) -> int:
        return sum(kind.usable.bit_count() for kind in self.kinds)

    @property
    def reclaimable_gpus(self) -> int:
        """Those that are empty, or that preemption could empty."""
        return sum((kind.usable & ~kind.unpreemptible).bit_count() for kind in self.kinds)

    def seat(self, node: str, uuid: str) -> Seat | None:
        return self.seats.get(f"{node}/{uuid}")

    def seats_of(self, places: Places) -> list[Seat]:
        return [seat for place in places for uuid in place.gpus if (seat := self.seat(place.node, uuid))]

    def put_host(self, node: str, report: HostReport) -> None:
        if self.hosts.reports.get(node) != report:
            self.hosts.reports[node] = report
            self.hardware_version += 1
            for kind in self._kinds.values():
                kind.stale |= node in kind.on_node

    def put(self, node: str, report: GpuReport, *, reachable: bool) -> None:
        seat = self.seat(node, report.uuid)
        profiles = self._reach(report)
        if not seat or not _same_hardware(seat, report, profiles):
            self.remove(node, report.uuid)
            seat = self._join(node, report, profiles)
        if kind := seat.kind:
            kind.toggle(seat)
            seat.usable = reachable and not report.problem
            seat.taken_mask = _union(kind, report.taken)
            seat.mask = seat.taken_mask | _union(kind, seat.holds.values())
        seat.report = report
        if kind:
            kind.toggle(seat)

    def put_layout(self, seat: Seat, report: GpuReport) -> None:
        """For placement's own cuts, which never change what is within a GPU's reach."""
        if seat.kind:
            seat.kind.toggle_cuts(seat, set(seat.report.layout).symmetric_difference(report.layout))
        seat.report = report

    def remove(self, node: str, uuid: str) -> None:
        seat = self.seats.pop(f"{node}/{uuid}", None)
        self.hardware_version += 1
        if seat and (kind := seat.kind):
            kind.stale = True
            kind.on_node[node].remove(seat)
            if not kind.on_node[node]:
                del kind.on_node[node]
            if not kind.on_node:
                del self._kinds[kind.model, kind.profiles]

    def hold(self, holder: str, hold: Hold) -> None:
        self.held[holder] = hold
        for place in hold.places:
            slice_ = place.slice
            for uuid in place.gpus:
                key = f"{place.node}/{uuid}"
                self._holds[key][holder] = slice_
                if (seat := self.seats.get(key)) and (kind := seat.kind):
                    kind.set_mask(seat, seat.mask | (kind.bits.get(slice_) or kind.model.mask(slice_)))
                    if not hold.preemptible:
                        kind.set_unpreemptible(seat, holder, True)
            if hold.cpus or hold.host_mib:
                self.hosts.use(place.node, len(place.gpus) * hold.cpus, len(place.gpus) * hold.host_mib)

    def release(self, holder: str) -> Hold | None:
        if not (hold := self.held.pop(holder, None)):
            return None
        for place in hold.places:
            for uuid in place.gpus:
                key = f"{place.node}/{uuid}"
                del self._holds[key][holder]
                if (seat := self.seats.get(key)) and (kind := seat.kind):
                    kind.set_mask(seat, seat.taken_mask | _union(kind, seat.holds.values()))
                    if not hold.preemptible:
                        kind.set_unpreemptible(seat, holder, False)
            if hold.cpus or hold.host_mib:
                self.hosts.use(place.node, -len(place.gpus) * hold.cpus, -len(place.gpus) * hold.host_mib)
        return hold

    @contextmanager
    def suppose(self, *, without: Iterable[str] = ()) -> Iterator[Callable[[str, Hold | None], None]]:
        """Try out other holds. It gives a function that sets or drops one, and undoes all at the end."""
        before: dict[str, Hold | None] = {}

        def change(holder: str, hold: Hold | None) -> None:
            before.setdefault(holder, self.release(holder))
            if hold:
                self.hold(holder, hold)

        try:
            for holder in without:
                change(holder, None)
            yield change
        finally:
            for holder, hold in before.items():
                self.release(holder)
                if hold:
                    self.hold(holder, hold)

    def holds(self, node: str, uuid: str) -> dict[str, Slice]:
        return self._holds.get(f"{node}/{uuid}", {})

    def gpu_share(self, places: Places) -> float:
        """In GPUs. A slice counts as its share of the memory slices."""
        first = places[0]
        seat = self.seats.get(f"{first.node}/{first.gpus[0]}")
        if len(places) > 1 or len(first.gpus) > 1 or not (seat and (model := seat.report.model)):
            return sum(len(place.gpus) * place.compute_share for place in places)
        return model.by_name.get(first.profile, model.whole).size / model.memory_slices

    def in_the_way(self, places: Places) -> list[str]:
        """The holders of anything that overlaps these places."""
        found = {
            holder
            for seat in self.seats_of(places)
            if (kind := seat.kind)
            for holder, slice_ in seat.holds.items()
            if kind.model.mask(slice_) & kind.model.mask(places[0].slice)
        }
        return sorted(found)

    def offers(self, places: Places) -> bool:
        """Whether places chosen earlier are still in working order."""
        seats, slice_ = self.seats_of(places), places[0].slice
        return len(seats) == sum(len(place.gpus) for place in places) and all(
            seat.usable and seat.kind and (bits := seat.kind.bits.get(slice_)) and not bits & seat.taken_mask
            for seat in seats
        )

    def _join(self, node: str, report: GpuReport, profiles: tuple[Profile, ...]) -> Seat:
        key = f"{node}/{report.uuid}"
        seat = self.seats[key] = Seat(node, report.uuid, report, holds=self._holds[key])
        seat.unpreemptible = {holder for holder in seat.holds if not self.held[holder].preemptible}
        self.hosts.reports.setdefault(node, HostReport())
        if report.model and profiles:
            if (report.model, profiles) not in self._kinds:
                self._kinds[report.model, profiles] = Kind(report.model, profiles)
            seat.kind = kind = self._kinds[report.model, profiles]
            kind.on_node.setdefault(node, []).append(seat)
            kind.stale = True
        return seat


def places_on(kind: Kind, seats: Sequence[Seat], slice_: Slice) -> Places:
    if len(seats) == 1:
        known = seats[0].places
        if slice_ not in known:
            known[slice_] = _place(kind, seats, slice_)
        return (known[slice_],)
    nodes = by_node(sorted(seats, key=lambda seat: seat.order))
    return tuple(_place(kind, together, slice_) for together in nodes)


def describe(places: Places) -> str:
    if len(places) == 1:
        return str(places[0])
    shown = [str(place) for place in places[:3]]
    return "; ".join([*shown, f"{len(places) - 3} more nodes"] if places[3:] else shown)


def _place(kind: Kind, seats: Sequence[Seat], slice_: Slice) -> Place:
    profile = kind.model.by_name[slice_.profile]
    return Place(
        node=seats[0].node,
        gpus=tuple(seat.uuid for seat in seats),
        indices=tuple(seat.index for seat in seats),
        model=kind.model.name,
        profile=profile.name,
        start=slice_.start,
        memory_mib=profile.memory_mib,
        compute_share=profile.compute / kind.model.compute_slices,
        emulated=seats[0].report.emulated,
    )


def _same_hardware(seat: Seat, report: GpuReport, profiles: tuple[Profile, ...]) -> bool:
    old = seat.report
    same = (old.model, old.index, old.emulated) == (report.model, report.index, report.emulated)
    return same and profiles == (seat.kind.profiles if seat.kind else ())


def _union(kind: Kind, slices: Iterable[Slice]) -> int:
    mask = 0
    for slice_ in slices:
        mask |= kind.bits.get(slice_) or kind.model.mask(slice_)
    return mask
