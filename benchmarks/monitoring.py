"""What placement pays, in CPU time, for its metrics and its log: for each job, and for each scrape."""

import logging
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial

from benchmarks.core import Case, Driver
from benchmarks.report import print_markdown
from slicewise.service.runner import configure_logging
from slicewise_placement.shell.metrics import PoolMetrics
from slicewise_placement.shell.service import log_steps
from slicewise_placement.shell.steps import StepFinder

GPUS = 10_000
BATCHES = 40
BATCH_JOBS = 250


def cpu_s(action: Callable[[], object]) -> float:
    began_s = time.process_time()
    action()
    return time.process_time() - began_s


def main() -> None:
    driver, metrics = Driver(Case(GPUS, 0, 1)), PoolMetrics("default")
    metrics.core, pool = driver.core, driver.core.store
    follower, counting_s, logging_s, lines = StepFinder(pool.jobs, pool.meta), 0.0, 0.0, 0
    with tempfile.TemporaryFile("w") as file, redirect_stderr(file):
        configure_logging(logging.DEBUG)
        for _ in range(BATCHES):
            unfinished, serial = [job for job in pool.jobs.values() if not job.finished], pool.meta.serial
            driver.turn_over(BATCH_JOBS)
            changed = [job.key for job in unfinished if job.finished]
            changed += [key for key, job in pool.jobs.items() if job.serial > serial]
            began_s = time.process_time()
            metrics.committed(steps := follower.steps(changed), 0)
            counting_s += time.process_time() - began_s
            logging_s += cpu_s(partial(log_steps, steps))
            lines += len(steps.states)
    scrape_s = statistics.median(cpu_s(lambda: list(metrics.collect())) for _ in range(5))
    print_markdown(
        [
            "Counting a step, µs",
            "Logging it, µs",
            f"A scrape of {GPUS:,} GPUs and {len(pool.jobs):,} jobs, ms",
        ],
        [[f"{1e6 * counting_s / lines:.1f}", f"{1e6 * logging_s / lines:.1f}", f"{1000 * scrape_s:.0f}"]],
    )


if __name__ == "__main__":
    main()
