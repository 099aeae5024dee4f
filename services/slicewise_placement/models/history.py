"""What a workload's earlier runs say about its next one."""

import math
import statistics

from slicewise.events.telemetry import SATURATED
from slicewise_placement.models import speed
from slicewise_placement.state.records import Run, WorkloadRecord

RECENT_RUNS = 8
FIRST_MARGIN = 0.05
"""Over one run's peak. It shrinks with the root of the number of runs."""
_FASTER = 1.25
"""A difference in speed that is not just noise."""


def memory_mib(workload: WorkloadRecord) -> int:
    """0 if nothing is known. The margin never passes a slice that a run did fit in.

    So a job that takes a fixed share of any slice stays on the size where it last succeeded.
    """
    return max(workload.floor_mib, fitted_mib(workload))


def fitted_mib(workload: WorkloadRecord) -> int:
    """The most that a recent run which succeeded would be given again."""
    margin = 1 + FIRST_MARGIN / math.sqrt(workload.runs or 1)
    sizes = (min(math.ceil(margin * run.needed_mib), run.slice_mib) for run in workload.recent)
    return max(sizes, default=0)


def peak_mib(workload: WorkloadRecord) -> float:
    return max((run.needed_mib for run in workload.recent), default=0)


def durations_s(workload: WorkloadRecord, compute_share: float) -> list[float]:
    """What recent runs would have taken with this much compute."""
    there = speed.slowdown(workload.compute, compute_share)
    timed = (run for run in workload.recent if run.duration_s)
    return [
        (run.duration_s or 0) * there / speed.slowdown(workload.compute, run.compute_share) for run in timed
    ]


def duration_s(workload: WorkloadRecord, compute_share: float) -> float | None:
    timed = durations_s(workload, compute_share)
    return statistics.median(timed) if timed else None


def add_run(workload: WorkloadRecord, run: Run) -> None:
    workload.runs += 1
    workload.recent = (*workload.recent, run)[-RECENT_RUNS:]
    workload.floor_mib = 0


def add_utilisation(workload: WorkloadRecord, compute_share: float, utilisation: float) -> None:
    """A slice with compute to spare shows what the job can use. A saturated one shows only a bound."""
    if utilisation < SATURATED or compute_share == 1:
        workload.compute = max(0.01, round(utilisation * compute_share, 2))
        workload.compute_measured = True
    # A job that was measured to use this much fills the slice without being held back.
    elif not workload.compute_measured or workload.compute < 0.9 * SATURATED * compute_share:
        workload.compute = max(workload.compute, min(1, round(2 * compute_share, 2)))
        workload.compute_measured = False


def add_progress(
    workload: WorkloadRecord, compute_share: float, progress_per_s: float, *, explore: bool
) -> None:
    """Without utilisation, compare how fast runs progressed on slices of different compute."""
    rates = dict(workload.progress_by_compute) | {compute_share: progress_per_s}
    workload.progress_by_compute = tuple(sorted(rates.items()))
    least_share, most_share = min(rates), max(rates)
    gain = max(rates.values()) / rates[least_share]
    if len(rates) == 1:
        usable = 2 * most_share if explore else workload.compute
    elif gain < _FASTER:
        usable = least_share
    else:
        still_scaling = gain >= SATURATED * most_share / least_share
        usable = 2 * most_share if still_scaling else least_share * gain
    workload.compute = min(1, round(usable, 2))
