"""What is kept of a run. It is far smaller than the run, so it passes quickly between processes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slicewise_sim.reports.compare.timeline import Timeline, timeline
from slicewise_sim.reports.schedule import Result

Points = list[tuple[float, float]]
_POINTS = 240


@dataclass(frozen=True)
class Plots:
    span_s: float
    gpus_held: Points
    jobs_waiting: Points
    waits_s: Points
    """A time, and the share of all jobs that took no longer. Jobs that never got there keep it below 1."""
    completions_s: Points
    timeline: Timeline | None


@dataclass(frozen=True)
class Summary:
    name: str
    settings: dict[str, str]
    """Its policy, sizing and order. Empty for what was recorded, not simulated."""
    figures: dict[str, float | None]
    energy_kwh_by_tenant: dict[str, float]
    energy_kwh_by_job: dict[str, float]
    first_rejection: str
    plots: Plots | None


def summarise(name: str, settings: dict[str, str], result: Result, *, with_plots: bool) -> Summary:
    return Summary(
        name,
        settings,
        result.figures(),
        result.energy_kwh_by_tenant(),
        result.energy_kwh_by_job(),
        next((f"{job}: {reason}" for job, reason in result.rejections.items()), ""),
        _plots(result) if with_plots else None,
    )


def _plots(result: Result) -> Plots:
    return Plots(
        result.span_s,
        _moving_total(
            [(attempt.begin_s, attempt.end_s, attempt.gpu_share) for attempt in result.attempts], result
        ),
        _moving_total([(begin_s, end_s, 1) for begin_s, end_s in result.waits()], result),
        _distribution(result.first_waits_s(), len(result.jobs)),
        _distribution(result.completions_s(), len(result.jobs)),
        timeline(result),
    )


def _moving_total(intervals: Sequence[tuple[float, float, float]], result: Result) -> Points:
    """The sum of the weights of the open intervals, averaged over equal stretches of the run."""
    if not intervals or not result.span_s:
        return []
    begins_s, ends_s, weights = np.array(intervals).T
    times_s = np.concatenate([begins_s, ends_s]) - result.jobs[0].submit_s
    order = np.argsort(times_s)
    levels = np.cumsum(np.concatenate([weights, -weights])[order])
    areas = np.concatenate([[0], np.cumsum(levels[:-1] * np.diff(times_s[order]))])
    edges_s = np.linspace(0, result.span_s, _POINTS + 1)
    means = np.diff(np.interp(edges_s, times_s[order], areas)) / np.diff(edges_s)
    return list(zip(((edges_s[1:] + edges_s[:-1]) / 2).tolist(), means.clip(0).tolist(), strict=True))


def _distribution(times_s: list[float], jobs: int) -> Points:
    times_s.sort()
    ranks = np.unique(np.linspace(0, len(times_s) - 1, min(len(times_s), _POINTS)).round().astype(int))
    return [(times_s[rank], (rank + 1) / jobs) for rank in ranks.tolist()]
