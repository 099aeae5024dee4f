"""Throughput and crashes under each `--sizing`, simulated on one node of eight GPUs."""

from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.report import data_folder, print_markdown
from slicewise.gpu.cluster import parse_cluster
from slicewise_placement.settings import PoolSettings, SizingName
from slicewise_sim.simulation import Scenario, Simulation
from slicewise_sim.table import Table
from slicewise_sim.workload import read_workload

CLUSTER = parse_cluster("8xA100-80GB")
UNDECLARED: tuple[SizingName, ...] = ("whole-gpu", "oom-retry", "linear", "default")


class Run(NamedTuple):
    path: Path
    sizing: SizingName
    growing_only: bool = False


def figures(run: Run) -> dict[str, float]:
    jobs = read_workload(run.path, CLUSTER["node-0"][0].model.memory_mib)
    if run.growing_only:
        growing = {row.text("job") for row in Table(run.path, ["job"]) if "growing/" in row.text("series")}
        jobs = [job for job in jobs if job.name in growing]
    result = Simulation(Scenario(CLUSTER, PoolSettings(sizing=run.sizing)), jobs).run()
    return {name: value or 0 for name, value in result.figures().items()}


def compare(title: str, runs: Sequence[Run], baselines: Sequence[SizingName]) -> None:
    with ProcessPoolExecutor(2) as workers:
        found = dict(zip((run.sizing for run in runs), workers.map(figures, runs), strict=True))
    rows = [
        [
            f"`{sizing}`",
            f"{ours['jobs_per_hour']:.2f}",
            *(f"{ours['jobs_per_hour'] / found[baseline]['jobs_per_hour']:.3f}" for baseline in baselines),
            *(f"{ours[name]:,.0f}" for name in ("gpu_hours", "ooms", "restarts")),
            f"{ours['succeeded']:,} of {ours['jobs']:,}",
        ]
        for sizing, ours in found.items()
    ]
    against = (f"Over `{baseline}`" for baseline in baselines)
    print_markdown([title, "Jobs an hour", *against, "GPU hours", "Crashes", "Restarts", "Succeeded"], rows)


if __name__ == "__main__":
    folder = data_folder() / "workloads"
    light, declared, compute = (folder / f"sizing-{name}.csv" for name in ("light", "declared", "compute"))
    compare(
        "`sizing-light`",
        [*(Run(light, s) for s in UNDECLARED), Run(declared, "declared")],
        ["whole-gpu", "declared"],
    )
    compare(
        "Its growing jobs", [Run(light, sizing, True) for sizing in UNDECLARED], ["whole-gpu", "oom-retry"]
    )
    compare("`sizing-compute`", [Run(compute, sizing) for sizing in UNDECLARED], ["whole-gpu"])
