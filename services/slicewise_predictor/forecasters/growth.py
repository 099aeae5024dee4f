"""Finds the steady growth that leads up to the latest high, leaving out loading and single steps."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from slicewise_predictor.forecasters.highs import High

MIN_INTERVALS = 4
MAX_INTERVALS = 8
SAME_RATE_FACTOR = 2.5
"""Rates within this factor of each other belong to the same growth."""


class Interval(NamedTuple):
    """A stretch between two highs. Ending on highs gives a staircase the rate of its slope."""

    start: High
    end: High

    @property
    def duration_s(self) -> float:
        return self.end.at_s - self.start.at_s

    @property
    def middle_s(self) -> float:
        return (self.start.at_s + self.end.at_s) / 2

    @property
    def rise_mib(self) -> float:
        return self.end.mib - self.start.mib

    @property
    def mib_per_s(self) -> float:
        return (self.end.mib - self.start.mib) / (self.end.at_s - self.start.at_s)


@dataclass(frozen=True, slots=True)
class Growth:
    whole: Interval
    intervals: list[Interval]
    """The whole in parts of about equal length, less at most one that holds a step."""
    longest_pause_s: float

    @property
    def rise_mib(self) -> float:
        return sum(interval.rise_mib for interval in self.intervals)

    @property
    def mib_per_s(self) -> float:
        return self.rise_mib / sum(interval.duration_s for interval in self.intervals)

    def has_stopped(self, elapsed_s: float) -> bool:
        allowed_pause_s = max(2 * self.longest_pause_s, self.whole.duration_s / MAX_INTERVALS)
        return elapsed_s - self.whole.end.at_s > allowed_pause_s


def find_growth(highs: list[High], noise_mib: float) -> Growth | None:
    """Drop the oldest highs until the rest rise at a like rate, and by more than the noise."""
    while len(highs) > MIN_INTERVALS and highs[-1].mib - highs[0].mib > noise_mib:
        intervals = _split(highs)
        rates = [interval.mib_per_s for interval in intervals]
        usual = median(rates)
        if len(intervals) < MIN_INTERVALS or not _steady(rates, usual):
            highs = highs[(highs.index(intervals[0].end) + 1) // 2 :]
        elif Interval(highs[0], highs[1]).mib_per_s > SAME_RATE_FACTOR * usual:
            # The tail of loading would make the growth seem to slow down.
            highs = highs[1:]
        else:
            stepless = [
                interval
                for interval, rate in zip(intervals, rates, strict=True)
                if rate <= SAME_RATE_FACTOR * usual
            ]
            longest_pause_s = max(after.at_s - before.at_s for before, after in pairwise(highs))
            growth = Growth(Interval(highs[0], highs[-1]), stepless, longest_pause_s)
            return growth if growth.rise_mib > noise_mib else None
    return None


def _steady(rates: list[float], usual: float) -> bool:
    """One step or pause is excused in a full set of intervals, unless it is loading or the growth's end."""
    # A few rises are easily alike by chance, so they must be more so.
    factor = SAME_RATE_FACTOR ** ((len(rates) - 2) / (MAX_INTERVALS - 2))
    alike = [usual / factor <= rate <= usual * factor for rate in rates]
    return all(alike) or (alike[0] and rates[-1] >= usual / factor and sum(alike) >= MAX_INTERVALS - 1)


def _split(highs: list[High]) -> list[Interval]:
    """Intervals of about equal length, each ending on a high. Sparse highs make for fewer."""
    times_s = [high.at_s for high in highs]
    interval_s = (times_s[-1] - times_s[0]) / MAX_INTERVALS
    cuts = [highs[0]]
    for mark in range(1, MAX_INTERVALS):
        due_s = times_s[0] + mark * interval_s
        after = bisect_left(times_s, due_s)
        nearest = highs[after if times_s[after] - due_s < due_s - times_s[after - 1] else after - 1]
        # The rate of a very short interval is mostly noise.
        if cuts[-1].at_s + interval_s / 3 < nearest.at_s < times_s[-1] - interval_s / 3:
            cuts.append(nearest)
    return [Interval(start, end) for start, end in pairwise([*cuts, highs[-1]])]
