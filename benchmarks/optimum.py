"""Slice policies against the true optimum, found by search on cases small enough for it. Simulated."""

import random
import statistics
from functools import cache
from typing import NamedTuple

from benchmarks.report import print_markdown
from slicewise.gpu.cluster import parse_cluster
from slicewise_placement.settings import PoolSettings
from slicewise_sim.engine.modelled import ModelledJob
from slicewise_sim.engine.simulation import Scenario, Simulation

CLUSTER = parse_cluster("2xA100-80GB")
MODEL = CLUSTER["node-0"][0].model
JOBS = 12
CASES = 100
SLOT_S = 1000
"""Between arrivals. It is far more than a job may wait, so each starts at once or never."""


_Gpu = tuple[tuple[int, int], ...]
"""The masks of its slices, each with its end."""


class Job(NamedTuple):
    profile: str
    slots: int


def case(seed: int) -> list[Job]:
    draw = random.Random(seed)
    return [Job(draw.choice(MODEL.profiles).name, draw.randint(1, 9)) for _ in range(JOBS)]


def optimum(jobs: list[Job], *, may_refuse: bool) -> int:
    """The most slice time that can be served, knowing every arrival and length."""

    def after(now: int, *gpus: _Gpu) -> int:
        """Alike states are made equal, so that each is searched once."""
        return best(now + 1, tuple(sorted(tuple(sorted(s for s in gpu if s[1] > now + 1)) for gpu in gpus)))

    @cache
    def best(now: int, gpus: tuple[_Gpu, ...]) -> int:
        if now == len(jobs):
            return 0
        profile, slots = MODEL.by_name[jobs[now].profile], jobs[now].slots
        placed = [
            profile.size * slots + after(now, (*gpu, (bits, now + slots)), *gpus[:n], *gpus[n + 1 :])
            for n, gpu in enumerate(gpus)
            for bits in map(profile.mask, profile.starts)
            if not any(bits & other for other, _ in gpu)
        ]
        return max([*placed, after(now, *gpus)] if may_refuse or not placed else placed)

    return best(0, ((),) * len(CLUSTER["node-0"]))


def served(jobs: list[Job], policy: str) -> int:
    modelled = [
        ModelledJob(str(now), "", now * SLOT_S, {"profile": job.profile}, (job.slots - 0.5) * SLOT_S)
        for now, job in enumerate(jobs)
    ]
    result = Simulation(Scenario(CLUSTER, PoolSettings(policy=policy), reject_when_full=True), modelled).run()
    ran = (jobs[int(attempt.job.name)] for attempt in result.attempts)
    return sum(MODEL.by_name[job.profile].size * job.slots for job in ran)


if __name__ == "__main__":
    cases = [case(seed) for seed in range(CASES)]
    limits = [[optimum(jobs, may_refuse=may_refuse) for jobs in cases] for may_refuse in (False, True)]
    rows = []
    for policy in ("first-fit", "best-fit", "worst-fit", "mfi", "scheme-b", "default"):
        found = [served(jobs, policy) for jobs in cases]
        placing, refusing = (
            [ours / most for ours, most in zip(found, limit, strict=True)] for limit in limits
        )
        shares = statistics.fmean(placing), min(placing), placing.count(1) / CASES, statistics.fmean(refusing)
        rows.append([f"`{policy}`", *(f"{share:.1%}" for share in shares)])
    print_markdown(
        ["Policy", "Of the best placement", "At worst", "Cases optimal", "Of the optimum that may refuse"],
        rows,
    )
