"""Feeds a recording straight to the cores. No bus is involved, so nothing can reach a node."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from slicewise.events.commands import NodeCommand, Resync
from slicewise.events.inbox import Forecast
from slicewise.events.status import Job
from slicewise.events.telemetry import Sample, Telemetry
from slicewise_placement import plugins
from slicewise_placement.settings import PoolSettings
from slicewise_placement.state import changelog
from slicewise_predictor.core import PredictorCore
from slicewise_predictor.forecasters import FORECASTERS
from slicewise_sim.replay.recording import Recording


@dataclass(frozen=True)
class Difference:
    job: str
    before: str
    after: str


@dataclass(frozen=True)
class Replay:
    forecasts: list[Forecast]
    """What the predictor makes of the telemetry, under the settings asked for."""
    jobs: list[Job] = field(default_factory=list)
    """Each with its decisions, under the recording's own settings."""
    commands_checked: int = 0
    commands_differing: int = 0
    """Of the commands that the pool really sent. Above 0, the replay is not faithful."""
    differences: list[Difference] = field(default_factory=list)
    """Between the recording's settings and those asked for."""


def recorded_settings(recording: Recording) -> PoolSettings:
    meta = changelog.stored_meta(recording.pool, recording.snapshot)
    assert meta, "the reader refuses a recording without one"
    return meta.settings


def replay_placement(recording: Recording) -> Replay:
    core = plugins.restore(recorded_settings(recording), recording.snapshot, new_epoch="")
    sent = {_identity(command): command for command in recording.commands if not isinstance(command, Resync)}
    jobs: dict[str, Job] = {}
    matches = []
    for time_s, event in recording.inbox:
        for output in core.handle(event, time_s):
            if isinstance(output, NodeCommand) and _identity(output) in sent:
                matches.append(output == sent[_identity(output)])
        jobs |= {
            key: core.views.job(core.store.jobs[key])
            for key in core.store.take_changes()["job"]
            if key in core.store.jobs
        }
    return Replay(forecasts_of(recording.telemetry), list(jobs.values()), len(matches), matches.count(False))


def forecasts_of(telemetry: Iterable[tuple[float, Telemetry]]) -> list[Forecast]:
    core = PredictorCore()
    outputs = (output for time_s, event in telemetry for output in core.handle(event, time_s))
    return [output for output in outputs if isinstance(output, Forecast)]


def rewatched(event: Telemetry, sizing: str, restart_s: float | None) -> Telemetry:
    """As it would have been reported under other settings."""
    if not (isinstance(event, Sample) and event.watch):
        return event
    watch = replace(
        event.watch, forecaster=sizing, restart_s=event.watch.restart_s if restart_s is None else restart_s
    )
    return event.model_copy(update={"watch": watch if sizing in FORECASTERS else None})


def forecast_differences(before: list[Forecast], after: list[Forecast]) -> list[Difference]:
    def first_restarts(forecasts: list[Forecast]) -> dict[str, str]:
        return {
            f.attempt.job: f"forecast a restart of attempt {f.attempt.number} at {f.elapsed_s:.1f} s"
            for f in reversed(forecasts)
            if f.restart
        }

    return differences(first_restarts(before), first_restarts(after), "forecast no restart")


def differences(before: dict[str, str], after: dict[str, str], absent: str) -> list[Difference]:
    pairs = ((job, before.get(job, absent), after.get(job, absent)) for job in sorted(before | after))
    return [Difference(job, old, new) for job, old, new in pairs if old != new]


def _identity(command: NodeCommand) -> tuple[str, int, int]:
    return command.node, command.incarnation, command.sequence
