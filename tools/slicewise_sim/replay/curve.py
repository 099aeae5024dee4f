"""Feeds one memory curve to the predictor's core, as an agent would."""

from collections.abc import Sequence
from dataclasses import dataclass

from slicewise.events.base import REPLAY_POOL, AttemptRef, Watch
from slicewise.events.telemetry import Sample
from slicewise_predictor.core import PredictorCore
from slicewise_predictor.forecasters.base import Verdict

Points = Sequence[tuple[float, float]]
"""Seconds and MiB."""


@dataclass(frozen=True)
class CurveForecast:
    verdicts: list[tuple[float, Verdict]]
    """By time, up to the restart, the crash or the end."""
    restart_at_s: float | None
    crash_at_s: float | None
    """When the curve passes the limit, if nothing is done."""


def as_samples(points: Points, limit_mib: float, watch: Watch, name: str = "curve") -> list[Sample]:
    """Up to where the curve passes the limit, since the job would have died there."""
    attempt = AttemptRef("curve", f"{REPLAY_POOL}/default/{name}", 1)
    samples = []
    for at_s, used_mib in points:
        if used_mib > limit_mib:
            break
        samples.append(
            Sample(
                pool=REPLAY_POOL,
                attempt=attempt,
                elapsed_s=at_s,
                used_mib=used_mib,
                limit_mib=limit_mib,
                watch=watch,
            )
        )
    return samples


def forecast_curve(points: Points, limit_mib: float, watch: Watch) -> CurveForecast:
    crash_at_s = next((at_s for at_s, used_mib in points if used_mib > limit_mib), None)
    core, verdicts = PredictorCore(), []
    for sample in as_samples(points, limit_mib, watch):
        forecasts = core.handle(sample, 0)
        if verdict := core.verdict(sample.attempt.job):
            verdicts.append((sample.elapsed_s, verdict))
        if forecasts and verdict and verdict.restart:
            return CurveForecast(verdicts, sample.elapsed_s, crash_at_s)
    return CurveForecast(verdicts, None, crash_at_s)
