"""Jobs accepted while 100 GPUs fill, under MFI and its baselines. The set-up is a reconstruction."""

import random
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

from benchmarks.report import print_markdown
from slicewise.gpu.cluster import parse_cluster
from slicewise_placement import plugins
from slicewise_placement.cluster.gpus import Gpu
from slicewise_placement.policies import Choice, Policy, SliceSearch
from slicewise_placement.settings import PoolSettings
from slicewise_sim.engine.modelled import ModelledJob
from slicewise_sim.engine.simulation import MUST_BEGIN_WITHIN_S, Scenario, Simulation

CLUSTER = parse_cluster("25x4xA100-80GB")
MODEL = CLUSTER["node-0"][0].model
SEEDS = range(1, 6)
MIXES = {
    "uniform": (1, 1, 1, 1, 1, 1),
    "small": (30, 25, 20, 10, 10, 5),
    "big": (5, 10, 10, 20, 25, 30),
    "bimodal": (30, 15, 5, 5, 15, 30),
}
"""Weights of the profiles, from 1g.10gb to 7g.80gb."""
SLOT_S = 4 * MUST_BEGIN_WITHIN_S
"""Between arrivals. Jobs leave half-way between two, so one that finds no place at once is rejected."""
WHY_THEY_DIFFER = (
    "MFI's lead depends on the baseline. One that takes the GPU first keeps coming back to a GPU with free "
    "slices but no legal start, and rejects jobs while others stand empty. One that spreads jobs leaves no "
    "GPU for the largest profile. One that packs, and looks only at legal starts, does neither."
)

_RANKS: dict[str, Callable[[Gpu, Gpu | None], int]] = {
    "first-fit": lambda gpu, last: 0,
    "round-robin": lambda gpu, last: last is not None and gpu.order <= last.order,
    "best-fit": lambda gpu, last: -gpu.mask.bit_count(),
    "worst-fit": lambda gpu, last: gpu.mask.bit_count(),
}


def gpu_first(baseline: str, search: SliceSearch) -> Choice | None:
    """Takes a GPU by its number of free memory slices, and only then looks for a legal start on it."""
    group, last = search.option.group, search.recent.last_gpu()
    most_busy = search.model.memory_slices - search.option.profiles[0].size
    roomy = (gpu for gpu in group.each(group.usable) if gpu.mask.bit_count() <= most_busy)
    gpu = min(roomy, key=lambda gpu: _RANKS[baseline](gpu, last))
    free = [slice_ for slice_, bits in search.option.placements.items() if not bits & gpu.mask]
    # Large profiles can start only low, so the two baselines that weigh GPUs also keep out of their way.
    return Choice((gpu,), free[-1 if baseline in ("best-fit", "worst-fit") else 0]) if free else None


GPU_FIRST = {f"{name}, GPU first": Policy(partial(gpu_first, name), overtaking="free") for name in _RANKS}
POLICIES = ("mfi", *GPU_FIRST, *_RANKS, "default")


def arrivals(mix: str, leave: bool, seed: int) -> list[ModelledJob]:
    """Until they have asked for the whole cluster's memory. One that leaves stays for up to that long."""
    chance = random.Random(seed)
    profiles, wanted = [], MODEL.memory_slices * sum(map(len, CLUSTER.values()))
    while wanted > 0:
        profiles += chance.choices(MODEL.profiles, MIXES[mix])
        wanted -= profiles[-1].size
    stays = [chance.randrange(len(profiles)) if leave else len(profiles) for _ in profiles]
    return [
        ModelledJob(str(number), mix, number * SLOT_S, {"profile": profile.name}, (stay + 0.5) * SLOT_S)
        for number, (profile, stay) in enumerate(zip(profiles, stays, strict=True))
    ]


def acceptance(case: tuple[str, str, bool, int]) -> float:
    policy, mix, leave, seed = case
    plugins.POLICIES.update(GPU_FIRST)
    scenario = Scenario(CLUSTER, PoolSettings(policy=policy), reject_when_full=True)
    return Simulation(scenario, arrivals(mix, leave, seed)).run().figures()["acceptance"] or 0


def _spread(shares: list[float], sign: str = "") -> str:
    return f"{100 * statistics.fmean(shares):{sign}.1f} ± {100 * statistics.stdev(shares):.1f}"


def _table(title: str, leave: bool) -> None:
    cases = list(product(POLICIES, MIXES, [leave], SEEDS))
    with ProcessPoolExecutor(2) as workers:
        found = dict(zip(cases, workers.map(acceptance, cases), strict=True))

    def shares(policy: str, mix: str) -> list[float]:
        return [found[policy, mix, leave, seed] for seed in SEEDS]

    def gain(policy: str) -> str:
        """By seed, the mean over the mixes."""
        by_mix = [zip(shares("mfi", mix), shares(policy, mix), strict=True) for mix in MIXES]
        by_seed = zip(*by_mix, strict=True)
        return _spread([statistics.fmean(mfi / other - 1 for mfi, other in pairs) for pairs in by_seed], "+")

    rows = [
        [policy, *(_spread(shares(policy, mix)) for mix in MIXES), gain(policy) if policy != "mfi" else ""]
        for policy in POLICIES
    ]
    print_markdown([title, *MIXES, "`mfi` accepts more, %"], rows)


def main() -> None:
    print(f"MFI, simulated. Mean and standard deviation of {len(SEEDS)} seeds. Published: 10% more jobs.\n")
    _table("Accepted, %, where jobs stay", leave=False)
    _table("Accepted, %, where jobs leave", leave=True)
    print(WHY_THEY_DIFFER, end="\n\n")
