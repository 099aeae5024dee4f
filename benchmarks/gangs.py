"""Whole-GPU policies and queue orders, simulated on the PAL authors' traces and measured slowdowns."""

import statistics
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks.report import data_folder, print_markdown
from slicewise.gpu.cluster import parse_cluster
from slicewise_placement.settings import PoolSettings
from slicewise_sim.engine.modelled import ModelledJob
from slicewise_sim.engine.simulation import Scenario, Simulation
from slicewise_sim.engine.world import Drift
from slicewise_sim.readers.variability import read_slowdowns
from slicewise_sim.readers.workload import read_workload

CLUSTER = parse_cluster("16x4xV100-32GB")
TRACES = range(1, 6)
FILES = ("v100-runs-3", "v100-runs-1", "v100-runs-2", "v100-medians-1")
Figures = list[dict[str, float]]
"""One for each trace."""


class Run(NamedTuple):
    policy: str
    slowdowns: str | None
    restart_s: float = 30
    moves: bool = True
    order: str = "fifo"
    learns: bool = False
    shows_clocks: bool = True
    penalty: float | None = None
    seed: int = 0


def simulate(data: Path, run: Run, trace: int) -> dict[str, float]:
    jobs = read_workload(data / "workloads" / f"philly-{trace}.csv", 0)
    if penalty := run.penalty:
        jobs = [
            replace(j, locality_penalty=penalty, request=j.request | {"locality_penalty": penalty})
            for j in jobs
        ]
    scenario = Scenario(
        CLUSTER,
        PoolSettings(policy=run.policy, order=run.order, moves_per_hour=None if run.moves else 0),
        restart_s=run.restart_s,
        slowdowns=read_slowdowns(data / "variability" / f"{run.slowdowns}.csv", CLUSTER)
        if run.slowdowns
        else {},
        seed=run.seed,
        learn_variability=run.learns,
        shows_clocks=run.shows_clocks,
    )
    return {name: value or 0 for name, value in Simulation(scenario, jobs).run().figures().items()}


class Runs(dict[Run, Figures]):
    def __init__(self, data: Path, workers: ProcessPoolExecutor) -> None:
        self._data, self._workers = data, workers

    def __missing__(self, run: Run) -> Figures:
        self[run] = list(
            self._workers.map(simulate, *zip(*((self._data, run, t) for t in TRACES), strict=True))
        )
        return self[run]

    def cuts(self, run: Run, figure: str = "mean_completion_s") -> list[float]:
        """By trace, against `packed` under `fifo`, never moving, on the same GPUs."""
        return self._against(run, Run("packed", run.slowdowns, moves=False, penalty=run.penalty), figure)

    def limits(self, run: Run) -> list[float]:
        """The cut that `packed` itself would get if all GPUs were equal."""
        packed = Run("packed", run.slowdowns, moves=False, penalty=run.penalty)
        return self._against(packed._replace(slowdowns=None), packed, "mean_completion_s")

    def _against(self, run: Run, base: Run, figure: str) -> list[float]:
        return [1 - ours[figure] / theirs[figure] for ours, theirs in zip(self[run], self[base], strict=True)]


def _percent(cuts: Sequence[float], *, spread: bool = False) -> str:
    mean = f"{statistics.fmean(cuts):.0%}"
    return f"{mean} ({min(cuts):.0%} to {max(cuts):.0%})" if spread else mean


def _contenders(slowdowns: str) -> dict[str, Run]:
    return {
        "`packed`, free moves": Run("packed", slowdowns, 0),
        "`random`": Run("random", slowdowns),
        "`pm-first`, free moves": Run("pm-first", slowdowns, 0),
        "`pal`, never moving": Run("pal", slowdowns, moves=False),
        "`pal`, free moves": Run("pal", slowdowns, 0),
        "`default`, never moving": Run("default", slowdowns, moves=False),
        "`default`, 30 s a move": Run("default", slowdowns),
        "`default`, learning": Run("default", slowdowns, learns=True),
        "`default`, learning from pace alone": Run("default", slowdowns, learns=True, shows_clocks=False),
    }


def by_file(runs: Runs) -> None:
    rows = [
        [name, *(_percent(runs.cuts(_contenders(f)[name])) for f in FILES)] for name in _contenders(FILES[0])
    ]
    rows.append(["limit: equal GPUs", *(_percent(runs.limits(Run("packed", f))) for f in FILES)])
    print_markdown(["Cut in mean completion", *FILES], rows)


def in_detail(runs: Runs) -> None:
    rows = [
        [
            name,
            _percent(runs.cuts(run), spread=True),
            f"{statistics.fmean(runs.cuts(run)) / statistics.fmean(runs.limits(run)):.0%}",
            _percent(runs.cuts(run, "p99_completion_s")),
            _percent(runs.cuts(run, "makespan_s")),
            _percent([-cut for cut in runs.cuts(run, "utilisation")]),
            f"{statistics.fmean(found['restarts'] for found in runs[run]):,.0f}",
        ]
        for name, run in _contenders(FILES[0]).items()
    ]
    print_markdown(
        [FILES[0], "Mean completion", "Of the limit", "p99", "Makespan", "Utilisation up", "Moves"], rows
    )


def by_penalty(runs: Runs) -> None:
    penalties = (1, 1.5, 2, 3)
    names = ("`random`", "`pm-first`, free moves", "`pal`, free moves", "`default`, 30 s a move")
    rows = [
        [name, *(_percent(runs.cuts(_contenders(FILES[0])[name]._replace(penalty=p))) for p in penalties)]
        for name in names
    ]
    print_markdown(["Locality penalty", *map(str, penalties)], rows)


def by_order(runs: Runs) -> None:
    rows = []
    pairs: list[tuple[str, str]] = [("packed", "fifo"), ("packed", "las"), ("default", "default")]
    for slowdowns in (FILES[0], None):
        for policy, order in pairs:
            found = runs[Run(policy, slowdowns, order=order)]
            rows.append(
                [
                    f"`{policy}`, `{order}`, {slowdowns or 'equal GPUs'}",
                    *(f"{one['mean_completion_s']:,.0f}" for one in found),
                    f"{max(one['longest_wait_s'] for one in found):,.0f}",
                    f"{max(one['p99_completion_s'] for one in found):,.0f}",
                    f"{sum(one['succeeded'] for one in found):,.0f}",
                ]
            )
    header = ["Mean completion, s", *(f"Trace {t}" for t in TRACES), "Longest wait", "Worst p99", "Succeeded"]
    print_markdown(header, rows)


def drift_s(gpus: int, shows_clocks: bool, seed: int) -> tuple[float, float]:
    """Until a GPU that halves its speed is named, and until it is trusted after it recovers."""
    slow_s, well_s, end_s = 2000, 4000, 16_000
    request = {"gpus": gpus, "job_class": "compute", "workload": "training"}
    jobs = [
        ModelledJob(f"j{n}", "", 0, request, 3000, variability_class="compute") for n in range(48 // gpus)
    ]
    drifts = [Drift(slow_s, "node-0", 1, 2), Drift(well_s, "node-0", 1, 1)]
    scenario = Scenario(parse_cluster("2x4xV100-32GB"), seed=seed, shows_clocks=shows_clocks, drifts=drifts)
    simulation, named = Simulation(scenario, jobs), {}
    core = simulation.placement
    for time_s in range(slow_s, end_s, 10):
        simulation.at(
            time_s,
            lambda: named.update(
                {len(named): bool(core.views.node(core.store.nodes["node-0"]).gpus[1].slow)}
            ),
        )
    simulation.run()
    times_s = [slow_s + 10 * number for number, slow in named.items() if slow]
    return (times_s[0] - slow_s, times_s[-1] + 10 - well_s) if times_s else (float("inf"), 0)


def by_drift() -> None:
    rows = []
    for gpus, shows_clocks in ((1, True), (1, False), (4, True), (4, False)):
        named_s, trusted_s = zip(*(drift_s(gpus, shows_clocks, seed) for seed in (1, 2, 3)), strict=True)
        signals = "pace and clocks" if shows_clocks else "pace alone"
        times = [f"{max(named_s):,.0f}", f"{max(trusted_s):,.0f}"] if max(trusted_s) else ["never", ""]
        rows.append([f"{gpus}, {signals}", *times])
    print_markdown(["GPUs a job", "Named after, s", "Trusted again after, s"], rows)


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool_of_workers:
        found_so_far = Runs(data_folder(), pool_of_workers)
        for table in (by_file, in_detail, by_penalty, by_order):
            table(found_so_far)
    by_drift()
