"""Slice time served on 100 A100-80GB when what cannot begin within 120 s is turned away. Simulated."""

import heapq
import random
import statistics
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks.report import data_folder, print_markdown
from slicewise.gpu.cluster import parse_cluster
from slicewise_placement.settings import PoolSettings
from slicewise_sim.engine.modelled import ModelledJob
from slicewise_sim.engine.simulation import MUST_BEGIN_WITHIN_S, Scenario, Simulation
from slicewise_sim.readers.workload import read_workload

CLUSTER = parse_cluster("25x4xA100-80GB")
MODEL = CLUSTER["node-0"][0].model
MIXES = ("uniform", "small", "big", "bimodal")
SEEDS = (1, 2)
NO_GEOMETRY = "no geometry"


class Run(NamedTuple):
    policy: str
    checkpoints: bool = False
    seed: int = 0
    """Other than 0: the file's jobs are dealt to its arrival times in another order."""


def jobs_of(path: Path, run: Run) -> list[ModelledJob]:
    jobs = read_workload(path, MODEL.memory_mib)
    dealt = random.Random(run.seed).sample(jobs, len(jobs)) if run.seed else jobs
    return [
        replace(job, submit_s=slot.submit_s, request=job.request | {"checkpoints": run.checkpoints})
        for slot, job in zip(jobs, dealt, strict=True)
    ]


def served_without_geometry(jobs: list[ModelledJob]) -> float:
    """One heap of memory slices. Jobs wait as long as in the simulator, and any that fits starts."""
    free = MODEL.memory_slices * sum(map(len, CLUSTER.values()))
    size = {job.name: MODEL.by_name[job.request["profile"]].size for job in jobs}
    events = [(job.submit_s, 0, number) for number, job in enumerate(jobs)]
    waiting: list[ModelledJob] = []
    served = 0.0
    while events:
        now_s, freed, number = heapq.heappop(events)
        free += freed
        waiting += [] if freed else [jobs[number]]
        patient, waiting = [job for job in waiting if now_s <= job.submit_s + MUST_BEGIN_WITHIN_S], []
        for job in patient:
            if size[job.name] > free:
                waiting.append(job)
            else:
                free -= size[job.name]
                served += size[job.name] * job.duration_s
                heapq.heappush(events, (now_s + job.duration_s, size[job.name], 0))
    return served / sum(size[job.name] * job.duration_s for job in jobs)


def served(path: Path, run: Run) -> tuple[float, float]:
    """The share, and the number of moves."""
    jobs = jobs_of(path, run)
    if run.policy == NO_GEOMETRY:
        return served_without_geometry(jobs), 0
    scenario = Scenario(CLUSTER, PoolSettings(policy=run.policy), reject_when_full=True)
    figures = Simulation(scenario, jobs).run().figures()
    return figures["served_share"] or 0, figures["restarts"] or 0


def main(folder: Path) -> None:
    core = [Run("best-fit"), Run("mfi"), Run("default"), Run("default", checkpoints=True), Run(NO_GEOMETRY)]
    runs = [*map(Run, ("first-fit", "round-robin", "worst-fit", "static", "scheme-a", "scheme-b")), *core]
    runs += [run._replace(seed=seed) for seed in SEEDS for run in core]
    paths = [folder / f"mig-{mix}.csv" for mix in MIXES]
    with ProcessPoolExecutor(2) as workers:
        pending = {run: [workers.submit(served, path, run) for path in paths] for run in runs}
        shares = {run: [future.result()[0] for future in futures] for run, futures in pending.items()}
    rows = [
        [
            f"`{run.policy}`" + ", jobs checkpoint" * run.checkpoints,
            *(f"{share:.3f}" for share in (*shares[run], statistics.fmean(shares[run]))),
            f"{sum(future.result()[1] for future in pending[run]):,}",
        ]
        for run in runs
        if not run.seed
    ]
    print_markdown(["Served", *MIXES, "Mean", "Moves"], rows)
    rows = []
    for seed in (0, *SEEDS):
        best_fit, mfi, ours, moving, limit = (shares[run._replace(seed=seed)] for run in core)
        least_lead = min(own - max(others) for own, *others in zip(ours, mfi, best_fit, strict=True))
        closed = [(own - low) / (high - low) for own, low, high in zip(moving, mfi, limit, strict=True)]
        lead = statistics.fmean(ours) - statistics.fmean(mfi)
        rows.append(
            [
                str(seed or "as given"),
                f"{100 * least_lead:+.2f}",
                f"{100 * lead:+.2f}",
                *(f"{c:.0%}" for c in closed),
            ]
        )
    header = [
        "Order of jobs",
        "Least lead, points",
        "Mean lead over `mfi`",
        *(f"Gap closed, {mix}" for mix in MIXES),
    ]
    print_markdown(header, rows)


if __name__ == "__main__":
    main(data_folder() / "workloads")
