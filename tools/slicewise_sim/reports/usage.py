"""Fragmentation, time in use and energy, found by following each GPU through time.

A GPU draws its idle power, and a share of the rest for the compute that each job keeps busy. So the same
work costs the same above idle on any slice, and sharing a GPU saves idle draw alone.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from slicewise.events.base import Place
from slicewise.gpu.catalogue import Entry
from slicewise.gpu.cluster import Cluster
from slicewise_placement.baselines.mfi import fragmentation
from slicewise_sim.engine.modelled import ModelledAttempt, ModelledJob
from slicewise_sim.reports.needs import least_profile


class Allocation(NamedTuple):
    """What an attempt holds of one GPU."""

    attempt: ModelledAttempt
    place: Place
    share: float


def allocations_by_gpu(attempts: Iterable[ModelledAttempt]) -> dict[tuple[str, int], list[Allocation]]:
    allocations = defaultdict(list)
    for attempt in attempts:
        gpus = [(place, index) for place in (attempt.place, *attempt.peers) for index in place.indices]
        for place, index in gpus:
            allocations[place.node, index].append(Allocation(attempt, place, attempt.gpu_share / len(gpus)))
    return allocations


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


def measure(attempts: Iterable[ModelledAttempt], cluster: Cluster, span_s: float) -> Usage:
    usage = Usage(empty_energy_j=span_s * sum(gpu.idle_w for gpus in cluster.values() for gpu in gpus))
    for (node, index), allocations in allocations_by_gpu(attempts).items():
        _follow(usage, cluster[node][index], allocations)
    return usage


def _follow(usage: Usage, entry: Entry, allocations: list[Allocation]) -> None:
    """The jobs on a GPU share its idle draw by the size of their slices."""
    edges = [(one.attempt.begin_s, 1, number) for number, one in enumerate(allocations)]
    edges += [(one.attempt.end_s, -1, number) for number, one in enumerate(allocations)]
    mask = jobs = 0
    held = last_s = idle_j_per_share = 0.0
    for now_s, sign, number in sorted(edges):
        if jobs and now_s > last_s:
            elapsed_s = now_s - last_s
            usage.in_use_gpu_s += elapsed_s
            usage.fragmentation_gpu_s += _fragmentation(entry, mask) * elapsed_s
            usage.empty_energy_j -= entry.idle_w * elapsed_s
            idle_j_per_share += entry.idle_w * elapsed_s / held
        attempt, place, share = allocations[number]
        last_s, jobs, held = now_s, jobs + sign, held + sign * share
        mask ^= entry.model.mask(place.slice)
        usage.energy_j_by_job[attempt.job.name] -= sign * share * idle_j_per_share
    for attempt, place, _ in allocations:
        draw_w = draw_above_idle_w(attempt.job, entry, place.compute_share)
        usage.energy_j_by_job[attempt.job.name] += draw_w * (attempt.end_s - attempt.begin_s)


def draw_above_idle_w(job: ModelledJob, entry: Entry, compute_share: float) -> float:
    """A job without `compute` is as fast on the least slice that suits it, so it can use no more."""
    usable = job.compute or least_profile(job, entry.model).compute / entry.model.compute_slices
    return (entry.max_w - entry.idle_w) * min(usable, compute_share)


@cache
def _fragmentation(entry: Entry, mask: int) -> int:
    return fragmentation(entry.model, mask)
