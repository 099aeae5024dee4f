"""What only following each GPU through time can tell: fragmentation, time in use, and energy."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from slicewise.events.base import Place
from slicewise.gpu.catalogue import Entry
from slicewise.gpu.cluster import Cluster
from slicewise_placement.policies.mfi import fragmentation
from slicewise_sim.engine.modelled import Stint
from slicewise_sim.reports.power import draw_above_idle_w


class Seat(NamedTuple):
    """A stint's part on one GPU."""

    stint: Stint
    place: Place
    share: float


def seats_by_gpu(stints: Iterable[Stint]) -> dict[tuple[str, int], list[Seat]]:
    seats = defaultdict(list)
    for stint in stints:
        gpus = [(place, index) for place in (stint.place, *stint.peers) for index in place.indices]
        for place, index in gpus:
            seats[place.node, index].append(Seat(stint, place, stint.gpu_share / len(gpus)))
    return seats


@dataclass
class Usage:
    """Sums over all GPUs."""

    in_use_gpu_s: float = 0
    """Time with at least one job."""
    fragmentation_gpu_s: float = 0
    empty_energy_j: float = 0
    """What GPUs drew while they had no job."""
    energy_j_by_job: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def energy_j(self) -> float:
        return self.empty_energy_j + sum(self.energy_j_by_job.values())


def measure(stints: Iterable[Stint], cluster: Cluster, span_s: float) -> Usage:
    usage = Usage(empty_energy_j=span_s * sum(gpu.idle_w for gpus in cluster.values() for gpu in gpus))
    for (node, index), seats in seats_by_gpu(stints).items():
        _follow(usage, cluster[node][index], seats)
    return usage


def _follow(usage: Usage, entry: Entry, seats: list[Seat]) -> None:
    """The jobs on a GPU share its idle draw by the size of their slices."""
    score = _scores(entry)
    edges = [(seat.stint.begin_s, 1, number) for number, seat in enumerate(seats)]
    edges += [(seat.stint.end_s, -1, number) for number, seat in enumerate(seats)]
    mask = jobs = 0
    held = last_s = idle_j_per_share = 0.0
    for now_s, sign, number in sorted(edges):
        if jobs and now_s > last_s:
            elapsed_s = now_s - last_s
            usage.in_use_gpu_s += elapsed_s
            usage.fragmentation_gpu_s += score(mask) * elapsed_s
            usage.empty_energy_j -= entry.idle_w * elapsed_s
            idle_j_per_share += entry.idle_w * elapsed_s / held
        stint, place, share = seats[number]
        last_s, jobs, held = now_s, jobs + sign, held + sign * share
        mask ^= entry.model.mask(place.slice)
        usage.energy_j_by_job[stint.job.name] -= sign * share * idle_j_per_share
    for stint, place, _ in seats:
        draw_w = draw_above_idle_w(stint.job, entry, place.compute_share)
        usage.energy_j_by_job[stint.job.name] += draw_w * (stint.end_s - stint.begin_s)


@cache
def _scores(entry: Entry) -> Callable[[int], int]:
    return cache(partial(fragmentation, entry.model))
