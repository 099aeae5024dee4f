"""`slicewise simulate`"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Annotated, TextIO

import typer

from slicewise.errors import BadInput
from slicewise_cli.offline import scenario_options as shared
from slicewise_cli.offline.scenario_options import DefaultRestartOption
from slicewise_cli.options import (
    JsonOption,
    LayoutOption,
    MinRunOption,
    MovesOption,
    OrderOption,
    PolicyOption,
    SizingOption,
    TrimOption,
)

_PROGRESS_EVERY_S = 2


def simulate(
    workload: shared.WorkloadArgument,
    cluster: shared.ClusterOption,
    policy: PolicyOption = "default",
    sizing: SizingOption = "default",
    order: OrderOption = "default",
    restart: DefaultRestartOption = "on-oom",
    trim_declared: TrimOption = False,
    layout: LayoutOption = "",
    moves_per_hour: MovesOption = None,
    min_run: MinRunOption = None,
    mps: shared.MpsOption = False,
    quota: shared.QuotaOption = None,
    on_full: shared.OnFullOption = "wait",
    variability: shared.VariabilityOption = None,
    learn_variability: shared.LearnOption = False,
    repartition_s: shared.RepartitionOption = 1,
    restart_s: shared.RestartOption = 30,
    seed: shared.SeedOption = 0,
    schedule: Annotated[Path | None, typer.Option(metavar="OUT.csv", help="Write what ran where.")] = None,
    bus: Annotated[str | None, typer.Option(hidden=True)] = None,
    as_json: JsonOption = False,
) -> None:
    """Run a workload through the real scheduler, on a virtual clock."""
    from slicewise_cli.output import print_json, print_table, tell
    from slicewise_cli.pools import pool_settings
    from slicewise_cli.scenarios import cluster_of, scenario_of
    from slicewise_sim.engine.simulation import Simulation, collecting_seldom
    from slicewise_sim.readers.workload import read_workload

    nodes = cluster_of(cluster, mps=mps)
    settings = pool_settings(
        None,
        policy,
        sizing,
        order,
        None,
        trim_declared,
        restart=restart,
        layout=layout,
        moves_per_hour=moves_per_hour,
        min_run=min_run,
    )
    scenario = scenario_of(
        nodes, settings, on_full, repartition_s, restart_s, variability, learn_variability, seed, quota or ()
    )
    with collecting_seldom():
        largest_mib = max(gpu.model.memory_mib for gpus in nodes.values() for gpu in gpus)
        jobs = read_workload(workload, largest_mib, nodes)
        simulation = Simulation(scenario, jobs)
        with _writing(schedule, inputs=(workload, variability)) as file:
            result = simulation.run(_progress(len(jobs)))
            if file:
                result.write_csv(file)
        figures = result.figures()
    if as_json:
        print_json({"simulated": True, **figures})
    else:
        print(f"Simulated on {cluster}: policy {policy}, sizing {sizing}, order {order}")
        print_table([(name, _figure(value)) for name, value in figures.items()], indent="  ")
    for name, reason in list(result.rejections.items())[:1]:
        tell(f"Rejected: {len(result.rejections):,}. The first, {name}: {reason}")


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:,.{3 if value < 10 else 1}f}"


@contextmanager
def _writing(path: Path | None, inputs: tuple[Path | None, ...]) -> Iterator[TextIO | None]:
    """Opened before the run, so that a wrong path does not waste it."""
    if path is None:
        yield None
        return
    if path.exists() and any(other and path.samefile(other) for other in inputs):
        raise BadInput(f"--schedule would overwrite the input {path}; choose another name")
    try:
        with path.open("w", newline="", encoding="utf-8") as file:
            yield file
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None


def _progress(total: int) -> Callable[[], None]:
    """Silent on short runs. On a terminal it keeps to one line."""
    ended = count(1)
    due_s = time.monotonic() + _PROGRESS_EVERY_S
    shown = False

    def job_ended() -> None:
        nonlocal due_s, shown
        done = next(ended)
        if time.monotonic() >= due_s or (shown and done == total):
            due_s, shown = time.monotonic() + _PROGRESS_EVERY_S, True
            end = "\r" if sys.stderr.isatty() and done < total else "\n"
            print(f"simulated {done:,} of {total:,} jobs ({done / total:.0%})", end=end, file=sys.stderr)

    return job_ended
