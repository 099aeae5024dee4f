"""Which runs to compare, and running them side by side."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from slicewise.errors import BadInput, SlicewiseError
from slicewise.events.base import DEFAULT
from slicewise_placement.settings import PoolSettings
from slicewise_sim.engine.modelled import ModelledJob
from slicewise_sim.engine.simulation import Scenario, Simulation
from slicewise_sim.reports.compare.summary import Summary, summarise

MAX_RUNS = 24


class Run(NamedTuple):
    policy: str = DEFAULT
    sizing: str = DEFAULT
    order: str = DEFAULT

    def __str__(self) -> str:
        """As `--run` takes it."""
        parts = list(self)
        while len(parts) > 1 and parts[-1] == DEFAULT:
            parts.pop()
        return "/".join(parts)


def asked_runs(
    runs: Sequence[str], policies: Sequence[str], sizings: Sequence[str], orders: Sequence[str]
) -> list[Run]:
    """Those named one by one, and then every combination of the three lists."""
    asked = [_parse(text) for text in _items(runs)]
    if policies or sizings or orders:
        lists = (_items(values) or [DEFAULT] for values in (policies, sizings, orders))
        asked += [Run(*parts) for parts, _ in zip(product(*lists), range(MAX_RUNS + 1), strict=False)]
    asked = list(dict.fromkeys(asked))
    if len(asked) > MAX_RUNS:
        raise BadInput(f"that is over {MAX_RUNS} runs; name fewer policies, sizings or orders")
    return asked


def _items(values: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(item.strip() for value in values for item in value.split(",") if item.strip()))


def _parse(text: str) -> Run:
    if text.count("/") >= len(Run._fields):
        raise BadInput(f"--run {text[:60]!r} has too many parts; write POLICY/SIZING/ORDER")
    return Run(*(part.strip() or DEFAULT for part in text.split("/")))


def usual_runs(jobs: Sequence[ModelledJob], *, recorded: bool) -> list[Run]:
    """A baseline, the policies for the kind of jobs that there are, and last our own."""
    if recorded:
        # With the sizes that jobs really had, only the queue differs from the record.
        return [Run(sizing="declared"), Run()] if any(job.peak_mib for job in jobs) else [Run()]
    if all("gpus" in job.request for job in jobs):
        return [Run("packed", order="fifo"), Run("packed"), Run("pm-first"), Run("pal"), Run()]
    return [Run("first-fit", "whole-gpu"), Run("first-fit"), Run("best-fit"), Run("mfi"), Run()]


def simulate_all(
    scenario: Scenario,
    pools: dict[Run, PoolSettings],
    jobs: Sequence[ModelledJob],
    workers: int,
    *,
    with_plots: bool,
    on_done: Callable[[Run], None],
) -> list[Summary]:
    """In the order given."""
    executor = ProcessPoolExecutor(min(workers, len(pools)), initializer=_end_with_parent)
    try:
        futures = {
            executor.submit(_simulate, run, replace(scenario, pool=settings), jobs, with_plots): run
            for run, settings in pools.items()
        }
        for future in as_completed(futures):
            future.result()
            on_done(futures[future])
        return [future.result() for future in futures]
    except BrokenProcessPool:
        raise SlicewiseError("a run's process was killed, perhaps for memory; try --workers 1") from None
    finally:
        executor.shutdown(cancel_futures=True)


def _end_with_parent() -> None:
    """On Ctrl-C a worker ends at once, without a traceback. Nor does it outlive a command that is killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()


def _simulate(run: Run, scenario: Scenario, jobs: Sequence[ModelledJob], with_plots: bool) -> Summary:
    return summarise(str(run), run._asdict(), Simulation(scenario, jobs).run(), with_plots=with_plots)
