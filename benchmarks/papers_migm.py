"""MIGM's schemes against one job at a time on an A100. The batches stand in for the paper's programs."""

import math
import random
import statistics
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import Any, NamedTuple

from benchmarks.report import print_markdown
from slicewise.gpu.cluster import parse_cluster
from slicewise_placement.settings import PoolSettings
from slicewise_sim.engine.modelled import FLAT, Curve, ModelledJob
from slicewise_sim.engine.simulation import Scenario, Simulation

CLUSTER = parse_cluster("1xA100-40GB")
SEEDS = range(1, 6)
POLICIES = ("scheme-a", "scheme-b", "default")
_SAMPLES = 100
_SMALL, _MEDIUM, _LARGE, _FULL = (1000, 4500), (5000, 9500), (10000, 19000), (21000, 39000)
_LIGHT, _HEAVY = (0.02, 0.14), (0.2, 0.6)
"""Shares of the GPU's compute. The smallest slice has 0.143."""
WHY_THEY_DIFFER = (
    "The paper ran real programs on a GPU. These gains follow from the sizes and compute assumed for each "
    "batch, so a like figure confirms nothing. Here neighbours never contend for PCIe or power. Work costs "
    "the same above idle on any slice, so only idle draw is saved, while the paper's best case implies that "
    "a full GPU drew hardly more than one with a single job. An early restart here waits until the larger "
    "slice is free, which on one full GPU often comes after the crash."
)


class Batch(NamedTuple):
    """Each job draws a range of memory, and then each figure evenly from its range."""

    jobs: int
    peaks_mib: tuple[tuple[int, int], ...]
    compute: tuple[float, float]
    duration_s: tuple[float, float]
    published: str = ""
    sizing: str = "declared"
    """With any other, jobs declare the medium size that they begin with, and grow steadily to their peak."""
    knows_length: bool = False
    """MIGM knows the last iteration. Here a tight time limit says as much, for jobs that no slice slows."""


_LLM = Batch(12, (_LARGE,), _LIGHT, (600, 1800), sizing="linear", knows_length=True)
BATCHES = {
    "General, small": Batch(50, (_SMALL,), _LIGHT, (30, 90), "6.20, 5.93"),
    "General, small, each able to fill the GPU": Batch(50, (_SMALL,), (1, 1), (30, 90)),
    "General, mixed": Batch(50, (_SMALL, _MEDIUM, _LARGE, _FULL), _LIGHT, (30, 90)),
    "ML": Batch(30, (_SMALL, _LARGE), _HEAVY, (300, 900), "1.59, 1.12"),
    "LLM, early restart": _LLM._replace(published="1.43, 1.11"),
    "LLM, restart after a crash": _LLM._replace(sizing="oom-retry"),
    "LLM, early restart, heavier and of unknown length": _LLM._replace(compute=_HEAVY, knows_length=False),
}


def _job(name: str, batch: Batch, chance: random.Random) -> ModelledJob:
    peak_mib, duration_s = chance.uniform(*chance.choice(batch.peaks_mib)), chance.uniform(*batch.duration_s)
    first_mib, curve = peak_mib, FLAT
    if batch.sizing != "declared":
        first_mib, at = chance.uniform(*_MEDIUM), tuple(number / _SAMPLES for number in range(_SAMPLES))
        first = first_mib / peak_mib
        curve = Curve(at, tuple(first + (1 - first) * share / at[-1] for share in at))
    request: dict[str, Any] = {"memory": f"{math.ceil(first_mib)}MiB"}
    if batch.knows_length:
        request["time_limit"] = 1.01 * duration_s
    return ModelledJob(name, name, 0, request, duration_s, peak_mib, curve, chance.uniform(*batch.compute))


def gains(case: tuple[str, str, int]) -> tuple[float, float]:
    """In throughput and in energy. `default` sizes jobs in its own way too."""
    title, policy, seed = case
    batch, chance = BATCHES[title], random.Random(seed)
    jobs = [_job(str(number), batch, chance) for number in range(batch.jobs)]
    ours = PoolSettings(
        policy=policy, restart="early", sizing="default" if policy == "default" else batch.sizing
    )
    alone, shared = (
        Simulation(Scenario(CLUSTER, pool), jobs).run() for pool in (PoolSettings(sizing="whole-gpu"), ours)
    )
    if any(result.figures()["succeeded"] != len(jobs) for result in (alone, shared)):
        raise SystemExit(f"{title}, {policy}, seed {seed}: not every job succeeded")
    return alone.span_s / shared.span_s, alone.usage.energy_j / shared.usage.energy_j


def _spread(ratios: tuple[float, ...]) -> str:
    return f"{statistics.fmean(ratios):.2f} ± {statistics.stdev(ratios):.2f}"


def main() -> None:
    print(f"MIGM, simulated: gains over one job a GPU. Mean and standard deviation of {len(SEEDS)} seeds.\n")
    cases = list(product(BATCHES, POLICIES, SEEDS))
    with ProcessPoolExecutor(2) as workers:
        found = dict(zip(cases, workers.map(gains, cases), strict=True))
    rows = []
    for title, batch in BATCHES.items():
        by_policy = (zip(*(found[title, policy, seed] for seed in SEEDS), strict=True) for policy in POLICIES)
        rows.append([title, batch.published, *(", ".join(map(_spread, ratios)) for ratios in by_policy)])
    print_markdown(["Throughput, energy", "Published, at best", *(f"`{name}`" for name in POLICIES)], rows)
    print(WHY_THEY_DIFFER)
