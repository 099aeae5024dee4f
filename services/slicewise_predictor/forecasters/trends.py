"""Rival models of how growth goes on, weighed by how well each explains the growth so far.

Each is a Bayesian regression of the logarithm of the rate on time. Its slope is the *bend*: zero for
a straight line, negative for growth that slows. Time is counted in lengths of the growth so far.
"""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

from river import stats

from slicewise_predictor.forecasters.growth import Growth

BEND_SPREAD = 1.5
"""A rate that bends is expected to change about e**1.5-fold, which is 4.5-fold, either way."""
DRIFT = 0.04
"""No model is exact: the relative error that each e-fold of looking ahead adds."""
MIN_SCATTER = 0.05
"""Allocators round sizes, which can make a few intervals look more alike than their growth is."""

_NORMAL = NormalDist()
_ROOT_2 = math.sqrt(2)


def _compounding(bend: float, until: float) -> float:
    """The rise by `until` at a first rate of 1: towards a ceiling, or exponential within reason."""
    if bend > 0 and until > 0:
        folds = min(bend * until, BEND_SPREAD)
        return max(until * math.expm1(folds) / folds, _log_or_parabola(bend, until))
    return math.expm1(bend * until) / bend if bend else until


def _log_or_parabola(bend: float, until: float) -> float:
    """The rise by `until` at a first rate of 1: along a logarithm, or a parabola."""
    return math.log1p(-bend * until) / -bend if bend < 0 else until + bend * until**2 / 2


class Scenario(NamedTuple):
    """One model's forecast of the rise to come: log-normal, with a spread of its own on either side."""

    weight: float
    log_rise: float
    spread_down: float
    spread_up: float


class RiseDistribution:
    """The mixture of all models' forecasts of the rise to come."""

    def __init__(self, scenarios: list[Scenario]) -> None:
        total = sum(scenario.weight for scenario in scenarios)
        self._scenarios = [Scenario(weight / total, *rest) for weight, *rest in scenarios]

    def chance_above(self, rise_mib: float) -> float:
        return 1 - self._chance_below(math.log(rise_mib)) if rise_mib > 0 else 1.0

    def quantile_mib(self, share: float) -> float:
        score = _NORMAL.inv_cdf(share)
        each = [log_rise + score * (up if score > 0 else down) for _, log_rise, down, up in self._scenarios]
        low, high = min(each), max(each)
        while high - low > 0.01:
            middle = (low + high) / 2
            low, high = (middle, high) if self._chance_below(middle) < share else (low, middle)
        return math.exp(high)

    def _chance_below(self, log_rise: float) -> float:
        chance = 0.0
        for weight, centre, down, up in self._scenarios:
            chance += weight * math.erfc((centre - log_rise) / (up if log_rise > centre else down) / _ROOT_2)
        return chance / 2


class Trends:
    def __init__(self, growth: Growth) -> None:
        self._span_s = growth.whole.duration_s
        times, log_rates, both = stats.Var(), stats.Var(), stats.Cov()
        for interval in growth.intervals:
            time = (interval.middle_s - growth.whole.end.at_s) / self._span_s
            log_rate = math.log(interval.mib_per_s)
            times.update(time)
            log_rates.update(log_rate)
            both.update(time, log_rate)
        self._count = len(growth.intervals)
        self._centre = times.mean.get()
        self._bend = both.get() / times.get()
        self._scatter = _scatter(log_rates.get() - self._bend * both.get(), self._count)
        self._bend_variance = self._scatter / (times.get() * (self._count - 1))
        self._span_mib = growth.mib_per_s * self._span_s

    def rise(self, ahead_s: float) -> RiseDistribution:
        """The rise within `ahead_s` of the latest high."""
        ahead = max(ahead_s / self._span_s, 1e-3)
        over_the_run = BEND_SPREAD / (1 + ahead)
        return RiseDistribution(
            [
                self._scenario(0.3, 0.0, _compounding, ahead),
                self._scenario(0.25, over_the_run, _compounding, ahead),
                self._scenario(0.25, over_the_run, _log_or_parabola, ahead),
                # A long warm-up bends within the time seen so far, whatever the length of the run.
                self._scenario(0.1, BEND_SPREAD, _compounding, ahead),
                self._scenario(0.1, BEND_SPREAD, _log_or_parabola, ahead),
            ]
        )

    def _scenario(
        self, prior: float, bend_spread: float, shape: Callable[[float, float], float], ahead: float
    ) -> Scenario:
        variance = bend_spread**2 + self._bend_variance
        # Student's tails, since the scatter is itself a guess from a few intervals.
        evidence = (1 + self._bend**2 / variance / self._count) ** (-(self._count + 1) / 2) / variance**0.5
        shrinkage = bend_spread**2 / variance
        bend, bend_error = shrinkage * self._bend, (shrinkage * self._bend_variance) ** 0.5
        low, middle, high = (self._log_rise(shape, bend + side * bend_error, ahead) for side in (-1, 0, 1))
        rate_variance = self._scatter / self._count * (1 + 1 / max(ahead, 1 / self._count))
        spread = math.hypot(rate_variance**0.5, DRIFT * math.log(math.e + ahead))
        return Scenario(
            prior * evidence, middle, math.hypot(spread, middle - low), math.hypot(spread, high - middle)
        )

    def _log_rise(self, shape: Callable[[float, float], float], bend: float, ahead: float) -> float:
        rise = shape(bend, ahead - self._centre) - shape(bend, -self._centre)
        return math.log(max(rise, 1e-9) * self._span_mib)


def _scatter(unexplained: float, intervals: int) -> float:
    """The variance of an interval's log rate about the fit, widened since the intervals are few."""
    return max(unexplained, 0) * (intervals - 1) / (intervals - 3) + MIN_SCATTER**2
