"""The comparison in words and cells, the same in the terminal and in the report."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from slicewise_sim.reports.compare.summary import Summary

_UNITS_S = {"h": 3600, "min": 60}
POWER_MODEL = (
    "Energy is modelled: each GPU draws its idle power from the first submission to the last end, and its "
    "jobs add their share of the rest for the compute that they keep busy. Hosts and cooling are left out."
)


def amount(value: float) -> str:
    return f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{round(value, 4):.3g}"


def _time(time_s: float) -> str:
    unit, size_s = next(((unit, size_s) for unit, size_s in _UNITS_S.items() if time_s >= size_s), ("s", 1))
    return f"{time_s / size_s:,.1f} {unit}"


def _percent(share: float) -> str:
    return f"{share:.1%}"


class Column(NamedTuple):
    key: str
    title: str
    show: Callable[[float], str]
    meaning: str
    only_if_any: bool = False

    def cell(self, summary: Summary) -> str:
        value = summary.figures[self.key]
        return "-" if value is None else self.show(value)


COLUMNS = (
    Column("acceptance", "Accepted", _percent, "Jobs that were not turned away."),
    Column(
        "served_share", "Served", _percent, "Of the slice time that jobs need, that of those that succeeded."
    ),
    Column("failed", "Failed", amount, "Jobs that ran out of memory or time for good.", only_if_any=True),
    Column("mean_total_wait_s", "Wait", _time, "The mean time without a place, between attempts too."),
    Column("mean_completion_s", "Completion", _time, "The mean time from submission to success."),
    Column("p99_completion_s", "p99", _time, "The time within which 99% of the successes came."),
    Column("jobs_per_hour", "Jobs/h", amount, "Successes, from the first submission to the last of them."),
    Column("gpu_hours", "GPU h", amount, "GPU time held. A slice counts as its share of the GPU's memory."),
    Column("utilisation", "Held", _percent, "That time as a share of the cluster's."),
    Column(
        "fragmentation",
        "Frag.",
        "{:.2f}".format,
        "The total size of the placements that a GPU has the free memory for, but that a slice blocks; "
        "the mean over GPUs and time.",
    ),
    Column("repartitions", "Repart.", amount, "Changes of a GPU's layout."),
    Column("restarts", "Restarts", amount, "Attempts after a job's first.", only_if_any=True),
    Column("moves", "Moves", amount, "Restarts that gave a job another place.", only_if_any=True),
    Column("preemptions", "Preempt.", amount, "Restarts that made way for another job.", only_if_any=True),
    Column("energy_kwh", "kWh", amount, "Energy, by the power model."),
)
_HEADLINES = {
    "served_share": "Slice time served",
    "gpu_hours": "GPU hours held",
    "mean_total_wait_s": "Mean wait",
    "mean_completion_s": "Mean completion",
    "jobs_per_hour": "Jobs an hour",
    "energy_kwh": "Energy, kWh",
}


class Change(NamedTuple):
    title: str
    before: str
    after: str
    share: float
    better: bool

    @property
    def percent(self) -> str:
        return f"{self.share:+.1%}" if abs(self.share) >= 0.0005 else "0%"


def columns_for(summaries: Sequence[Summary]) -> list[Column]:
    return [c for c in COLUMNS if not c.only_if_any or any(s.figures[c.key] for s in summaries)]


def changes(first: Summary, last: Summary) -> list[Change]:
    found = []
    for key, title in _HEADLINES.items():
        before, after = first.figures[key], last.figures[key]
        all_served = key == "served_share" and before == after
        if first is not last and before and after is not None and not all_served:
            show = next(column.show for column in COLUMNS if column.key == key)
            better = after > before if key in ("served_share", "jobs_per_hour") else after < before
            found.append(Change(title, show(before), show(after), after / before - 1, better))
    return found


def cautions(summaries: Sequence[Summary]) -> list[str]:
    found = []
    if len({summary.figures["succeeded"] for summary in summaries}) > 1:
        found.append(
            "The runs completed different numbers of jobs. Times count only those, and a run that does less "
            "holds fewer GPU hours and less energy: compare Served first."
        )
    if rejecting := [summary for summary in summaries if summary.first_rejection]:
        found.append(f"The first job that {rejecting[-1].name} rejected was {rejecting[-1].first_rejection}")
    return found
