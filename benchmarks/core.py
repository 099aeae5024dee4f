"""The placement core alone, by the size of the pool and of the queue; and the simulator's speed.

A placement is the core's whole handling of the event that starts a job: its admission where there is
room, or the end of another job where a queue waits. A whole job is three events: its admission, its
start and its end. Making and decoding events is not counted.
"""

import gc
import random
import resource
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.report import SLICEWISE, print_markdown
from slicewise.events.base import DEFAULT
from slicewise.events.commands import Start
from slicewise.events.inbox import (
    Admitted,
    AttemptEnded,
    AttemptStarted,
    GpuReport,
    Inbox,
    Inventory,
    JobSpec,
    Need,
)
from slicewise.gpu.catalogue import CATALOGUE
from slicewise_placement import plugins
from slicewise_placement.settings import PoolSettings

MODEL = CATALOGUE["A100-80GB"].model
MEAN_SHARE = statistics.fmean(profile.size for profile in MODEL.profiles) / MODEL.memory_slices
DECISIONS = 10_000
SEEDS = (1, 2, 3)
SIMULATED_JOBS = 100_000


class Case(NamedTuple):
    gpus: int
    waiting: int
    seed: int


class Driver:
    """Keeps the number of jobs steady: whenever one ends, another arrives."""

    def __init__(self, case: Case) -> None:
        self.core = plugins.restore(PoolSettings(), {}, "epoch")
        self._random = random.Random(case.seed)
        self._running: list[Start] = []
        self._submitted = self._events = 0
        self.reset()
        for node in range(case.gpus // 4):
            gpus = tuple(GpuReport(f"GPU-{node}-{index}", index, MODEL) for index in range(4))
            self._handle(Inventory(pool=DEFAULT, node=f"node-{node}", incarnation=1, journal="j", gpus=gpus))
        while len(self._running) < 0.7 * case.gpus / MEAN_SHARE or len(self.core.waiting) < case.waiting:
            self._submit()

    def reset(self) -> None:
        self.starts, self.events, self.deciding_s, self.all_s = 0, 0, 0.0, 0.0

    def turn_over(self, decisions: int) -> None:
        self.reset()
        while self.starts < decisions:
            number = self._random.randrange(len(self._running))
            self._running[number], self._running[-1] = self._running[-1], self._running[number]
            start = self._running.pop()
            self._handle(
                AttemptEnded(
                    pool=DEFAULT,
                    node=start.node,
                    attempt=start.attempt,
                    outcome="succeeded",
                    reason="",
                    ended_s=1,
                )
            )
            self._submit()

    def _submit(self) -> None:
        self._submitted += 1
        need, name = Need(profile=self._random.choice(MODEL.profiles).name), str(self._submitted)
        spec = JobSpec(("python", "train.py", name), need, workload=f"workload-{self._submitted % 100}")
        self._handle(Admitted(pool=DEFAULT, tenant=DEFAULT, id=name, origin=name, spec=spec, digest=name))

    def _handle(self, event: Inbox) -> None:
        self._events += 1
        began_s = time.perf_counter()
        outputs = self.core.handle(event, self._events / 10_000)
        took_s = time.perf_counter() - began_s
        starts = [output for output in outputs if type(output) is Start]
        self.starts += len(starts)
        self.events += 1
        self.all_s += took_s
        self.deciding_s += took_s if starts else 0
        if self._events % 500 == 0:
            self.core.store.take_changes()
        for start in starts:
            self._running.append(start)
            self._handle(AttemptStarted(pool=DEFAULT, node=start.node, attempt=start.attempt, started_s=0))


def measure(case: Case) -> tuple[float, ...]:
    driver = Driver(case)
    driver.turn_over(DECISIONS // 5)
    # As the service does, so that the collector does not walk the whole state again and again.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    driver.turn_over(DECISIONS)
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return (
        driver.starts / driver.deciding_s,
        driver.events / driver.all_s,
        driver.starts / driver.all_s,
        peak_mib,
    )


def core_rows() -> list[list[str]]:
    """Each run is a new process, and the cases take turns, so that a slow spell hits them alike."""
    sizes = [(100, 0), (10_000, 0), (100, 100_000), (10_000, 100_000)]
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as worker:
        found = list(worker.map(measure, [Case(*size, seed) for seed in SEEDS for size in sizes]))
    rows = []
    for number, (gpus, waiting) in enumerate(sizes):
        *rates, peaks_mib = zip(*found[number :: len(sizes)], strict=True)
        spreads = (f"{statistics.median(rate):,.0f} ({min(rate):,.0f}-{max(rate):,.0f})" for rate in rates)
        rows.append([f"{gpus:,}", f"{waiting:,}", *spreads, f"{max(peaks_mib):,.0f}"])
    return rows


def simulator_s(seed: int) -> float:
    """The whole command, on Poisson arrivals that load 100 GPUs to 85%."""
    draw, now_s, mean_s = random.Random(seed), 0.0, 3600
    with tempfile.TemporaryDirectory() as folder:
        lines = ["job,submit_s,duration_s,profile"]
        for number in range(SIMULATED_JOBS):
            now_s += draw.expovariate(0.85 * 100 / (MEAN_SHARE * mean_s))
            lines.append(
                f"j{number},{now_s:.1f},{draw.expovariate(1 / mean_s):.1f},{draw.choice(MODEL.profiles).name}"
            )
        (workload := Path(folder, "jobs.csv")).write_text("\n".join(lines))
        began_s = time.perf_counter()
        command = [SLICEWISE, "simulate", str(workload), "--cluster", "25x4xA100-80GB", "--json"]
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - began_s


if __name__ == "__main__":
    print_markdown(
        ["GPUs", "Waiting", "Placements a second", "Events a second", "Whole jobs a second", "Peak MiB"],
        core_rows(),
    )
    print_markdown(
        ["Simulating", *(f"Seed {seed}, s" for seed in SEEDS)],
        [[f"{SIMULATED_JOBS:,} jobs", *(f"{simulator_s(seed):.1f}" for seed in SEEDS)]],
    )
