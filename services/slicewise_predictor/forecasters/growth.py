"""Finds the steady growth that leads up to the latest high, leaving out loading and single steps."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from slicewise_predictor.forecasters.highs import High

MIN_LEGS = 4
MAX_LEGS = 8
ALIKE = 2.5
"""Rates within this factor of each other belong to the same growth."""


class Leg(NamedTuple):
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
    whole: Leg
    legs: list[Leg]
    """The whole in parts of about equal length, less at most one that holds a step."""
    longest_pause_s: float

    @property
    def rise_mib(self) -> float:
        return sum(leg.rise_mib for leg in self.legs)

    @property
    def mib_per_s(self) -> float:
        return self.rise_mib / sum(leg.duration_s for leg in self.legs)

    def has_stopped(self, elapsed_s: float) -> bool:
        patience_s = max(2 * self.longest_pause_s, self.whole.duration_s / MAX_LEGS)
        return elapsed_s - self.whole.end.at_s > patience_s


def find_growth(highs: list[High], noise_mib: float) -> Growth | None:
    """Drop the oldest highs until the rest rise at a like rate, and by more than the noise."""
    while len(highs) > MIN_LEGS and highs[-1].mib - highs[0].mib > noise_mib:
        legs = _cut(highs)
        rates = [leg.mib_per_s for leg in legs]
        usual = median(rates)
        if len(legs) < MIN_LEGS or not _steady(rates, usual):
            highs = highs[(highs.index(legs[0].end) + 1) // 2 :]
        elif Leg(highs[0], highs[1]).mib_per_s > ALIKE * usual:
            # The tail of loading would make the growth seem to slow down.
            highs = highs[1:]
        else:
            stepless = [leg for leg, rate in zip(legs, rates, strict=True) if rate <= ALIKE * usual]
            longest_pause_s = max(after.at_s - before.at_s for before, after in pairwise(highs))
            growth = Growth(Leg(highs[0], highs[-1]), stepless, longest_pause_s)
            return growth if growth.rise_mib > noise_mib else None
    return None


def _steady(rates: list[float], usual: float) -> bool:
    """One step or pause is excused among a full set of legs, unless it is loading or the growth's end."""
    # A few rises are easily alike by chance, so they must be more so.
    factor = ALIKE ** ((len(rates) - 2) / (MAX_LEGS - 2))
    alike = [usual / factor <= rate <= usual * factor for rate in rates]
    return all(alike) or (alike[0] and rates[-1] >= usual / factor and sum(alike) >= MAX_LEGS - 1)


def _cut(highs: list[High]) -> list[Leg]:
    """Legs of about equal length, each ending on a high. Sparse highs make for fewer."""
    times_s = [high.at_s for high in highs]
    leg_s = (times_s[-1] - times_s[0]) / MAX_LEGS
    cuts = [highs[0]]
    for mark in range(1, MAX_LEGS):
        due_s = times_s[0] + mark * leg_s
        after = bisect_left(times_s, due_s)
        nearest = highs[after if times_s[after] - due_s < due_s - times_s[after - 1] else after - 1]
        # The rate of a very short leg is mostly noise.
        if cuts[-1].at_s + leg_s / 3 < nearest.at_s < times_s[-1] - leg_s / 3:
            cuts.append(nearest)
    return [Leg(start, end) for start, end in pairwise([*cuts, highs[-1]])]
