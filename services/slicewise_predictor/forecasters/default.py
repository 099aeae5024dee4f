"""The default forecaster: leave loading, steps and plateaus alone, and act early on steady growth."""

import math

from slicewise.units import format_duration, format_memory
from slicewise_predictor.forecasters.base import Verdict
from slicewise_predictor.forecasters.growth import Growth, find_growth
from slicewise_predictor.forecasters.highs import High, Highs
from slicewise_predictor.forecasters.restart_rule import RestartRule, outlasts_warm_up
from slicewise_predictor.forecasters.trends import Trends

BAND = 0.95
REFRESH = 0.03
"""Forecast again once the time, the high, the limit or the horizon has moved by this share."""
IDLE_REFRESH = 0.12
"""The same while growth is being followed and its band is under the limit: nothing is urgent then."""
FURTHEST = 19
"""One thing in twenty lasts more than this many times as long again; the band ends there."""
OPEN_END = 4
"""With no end in sight, the band allows for going on this many times as long again."""
STEP_SHARE = 0.1
"""What the band allows for unforeseen steps, for each e-fold of the run that is still to come."""
MAX_FACTOR = 2
STRAIGHT_MARGIN = 1.25
"""A restart asks for over `MAX_FACTOR` times the limit only if a straight line, this much steeper, does."""


class DefaultForecaster:
    """`restart_s` is the time that a restart takes, start-up included."""

    def __init__(self, restart_s: float = 30) -> None:
        self._rule = RestartRule(restart_s)
        self._highs = Highs()
        self._elapsed_s = -math.inf
        self._inputs = (-1.0, -1.0, -1.0, -1.0)
        self._searched_to: High | None = None
        self._growth: Growth | None = None
        self._verdict = Verdict(0.0, 0.0)

    def observe(
        self, elapsed_s: float, used_mib: float, limit_mib: float, horizon_s: float | None
    ) -> Verdict:
        if not (0 <= used_mib < math.inf and 0 <= elapsed_s < math.inf and elapsed_s > self._elapsed_s):
            return Verdict(self._verdict.peak_mib, self._verdict.upper_mib)
        self._highs.add(elapsed_s, used_mib, held_s=elapsed_s - max(self._elapsed_s, 0))
        self._elapsed_s = elapsed_s
        highest_mib = self._highs.highest_mib
        inputs = (elapsed_s, highest_mib, limit_mib, horizon_s or 0.0)
        idle = highest_mib < self._verdict.peak_mib and self._verdict.upper_mib < limit_mib
        if _moved(self._inputs, inputs, IDLE_REFRESH if idle else REFRESH):
            self._inputs = inputs
            # A run past its horizon is expected to overrun by as much again.
            self._verdict = self._forecast(limit_mib, abs(horizon_s - elapsed_s) if horizon_s else math.inf)
        elif highest_mib > self._verdict.peak_mib:
            self._verdict = Verdict(highest_mib, max(highest_mib, self._verdict.upper_mib))
        return self._verdict

    def _forecast(self, limit_mib: float, left_s: float) -> Verdict:
        if growth := self._ongoing_growth():
            return self._follow(growth, limit_mib, left_s)
        return Verdict(self._highs.highest_mib, self._highs.highest_mib + self._steps_mib(left_s))

    def _ongoing_growth(self) -> Growth | None:
        if self._searched_to != self._highs.points[-1]:
            self._searched_to = self._highs.points[-1]
            self._growth = find_growth(self._highs.points, self._highs.noise_mib)
        return None if self._growth is None or self._growth.has_stopped(self._elapsed_s) else self._growth

    def _steps_mib(self, left_s: float) -> float:
        """New highs thin out as a run ages: each e-fold of its age brings about as much as the last."""
        ahead = min(left_s / max(self._elapsed_s, 1e-3), FURTHEST) if left_s < math.inf else OPEN_END
        lately_mib = self._highs.highest_mib - self._highs.level_mib(self._elapsed_s / math.e)
        return (STEP_SHARE * self._highs.highest_mib + lately_mib) * math.log1p(ahead)

    def _follow(self, growth: Growth, limit_mib: float, left_s: float) -> Verdict:
        (end_s, highest_mib), span_s = growth.whole.end, growth.whole.duration_s
        trends, room_mib = Trends(growth), limit_mib - highest_mib
        to_horizon_s = self._elapsed_s - end_s + left_s
        lasting = outlasts_warm_up(growth, left_s)
        ahead_s = to_horizon_s if lasting else span_s
        rise = trends.rise(ahead_s)
        chance = rise.chance_above(room_mib)
        restart = not self._rule.may_be_start_up(growth, left_s) and self._rule.pays(
            chance, elapsed_s=self._elapsed_s, to_crash_s=room_mib / growth.mib_per_s, ahead_s=ahead_s
        )
        # A far horizon may be a generous time limit, which must not decide the size of a slice.
        in_sight = lasting or (to_horizon_s <= FURTHEST * span_s and not restart)
        band_s = to_horizon_s if in_sight else OPEN_END * span_s
        band = rise if lasting else trends.rise(band_s)
        peak_mib, upper_mib = highest_mib + rise.quantile_mib(0.5), highest_mib + band.quantile_mib(BAND)
        if not restart:
            return Verdict(peak_mib, max(peak_mib, upper_mib))
        straight_mib = highest_mib + STRAIGHT_MARGIN * growth.mib_per_s * band_s
        upper_mib = min(upper_mib, max(MAX_FACTOR * limit_mib, straight_mib))
        return Verdict(min(peak_mib, upper_mib), upper_mib, restart=True, reason=_reason(growth, limit_mib))


def _moved(before: tuple[float, ...], after: tuple[float, ...], share: float) -> bool:
    return any(abs(new - old) > share * old for old, new in zip(before, after, strict=True))


def _reason(growth: Growth, limit_mib: float) -> str:
    start, end = growth.whole
    to_crash_s = (limit_mib - end.mib) / growth.mib_per_s
    return (
        f"memory grew steadily from {format_memory(start.mib)} to {format_memory(end.mib)} "
        f"in {format_duration(growth.whole.duration_s)}, "
        f"and at that rate passes {format_memory(limit_mib)} in {format_duration(to_crash_s)}"
    )
