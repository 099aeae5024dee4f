"""The predictor's core: samples in, forecasts out. It has no I/O, clock or randomness."""

from collections import OrderedDict
from collections.abc import MutableMapping
from dataclasses import dataclass, field
from typing import Any

from slicewise.errors import BadInput, suggest
from slicewise.events.inbox import Forecast
from slicewise.events.telemetry import Sample, SamplesEnded, Telemetry
from slicewise_predictor.forecasters import FORECASTERS
from slicewise_predictor.forecasters.base import Forecaster, Verdict

FORMAT_VERSION = 1
MAX_WINDOW = 256
_FORGET_AFTER_S = 3600
_REPEAT_S = 30
_NEWS_FACTOR = 1.1


@dataclass(slots=True)
class _Watch:
    key: str
    number: int
    forecaster: Forecaster
    window: list[list[float]] = field(default_factory=list)
    """Elapsed seconds and MiB: all that is needed to fit the forecaster again."""
    elapsed_s: float = -1
    heard_s: float = 0
    saved_s: float = 0
    verdict: Verdict | None = None
    announced: Verdict | None = None
    announced_s: float = 0


class PredictorCore:
    """`store` keeps each job's window beyond this process, since river's models have no stable format."""

    def __init__(self, store: MutableMapping[str, Any] | None = None) -> None:
        self._store = store
        self._watches: OrderedDict[str, _Watch] = OrderedDict()

    def handle(self, event: Telemetry, time_s: float) -> list[Forecast]:
        self._forget_silent(time_s)
        if isinstance(event, SamplesEnded):
            self._end(event)
            return []
        watch = self._watch_for(event) if event.forecaster and _is_sound(event) else None
        if not watch or event.elapsed_s <= watch.elapsed_s:
            return []
        watch.elapsed_s, watch.heard_s = event.elapsed_s, time_s
        self._watches.move_to_end(event.attempt.job)
        watch.verdict = watch.forecaster.observe(
            event.elapsed_s, event.used_mib, event.limit_mib, event.horizon_s
        )
        self._remember(event, watch)
        return _announce(event, watch, watch.verdict)

    def verdict(self, job: str) -> Verdict | None:
        return self._watches[job].verdict if job in self._watches else None

    def _watch_for(self, sample: Sample) -> _Watch | None:
        attempt = sample.attempt
        watch = self._watches.get(attempt.job) or self._restore(sample)
        if watch and watch.key != attempt.key and attempt.number < watch.number:
            return None
        if not watch or watch.key != attempt.key:
            watch = _Watch(attempt.key, attempt.number, _new_forecaster(sample))
        self._watches[attempt.job] = watch
        return watch

    def _restore(self, sample: Sample) -> _Watch | None:
        stored = None if self._store is None else self._store.get(sample.attempt.job)
        if not stored or stored["version"] > FORMAT_VERSION:
            return None
        watch = _Watch(stored["key"], stored["number"], _new_forecaster(sample), list(stored["window"]))
        for elapsed_s, used_mib in watch.window:
            watch.elapsed_s = elapsed_s
            watch.forecaster.observe(elapsed_s, used_mib, sample.limit_mib, sample.horizon_s)
        return watch

    def _remember(self, sample: Sample, watch: _Watch) -> None:
        if self._store is None:
            return
        watch.window.append([sample.elapsed_s, sample.used_mib])
        if len(watch.window) > MAX_WINDOW:
            watch.window = _thinned(watch.window)
        # Each save writes the whole window, so they grow rarer as the attempt ages.
        if sample.elapsed_s >= max(watch.saved_s + 2, 1.1 * watch.saved_s):
            watch.saved_s = sample.elapsed_s
            stored = {"version": FORMAT_VERSION, "key": watch.key, "number": watch.number}
            self._store[sample.attempt.job] = stored | {"window": list(watch.window)}

    def _end(self, event: SamplesEnded) -> None:
        watch = self._watches.get(event.attempt.job)
        if not watch or watch.key == event.attempt.key:
            self._drop(event.attempt.job)

    def _forget_silent(self, time_s: float) -> None:
        """A lost node never says that its attempts have ended."""
        while self._watches:
            job, watch = next(iter(self._watches.items()))
            if time_s - watch.heard_s <= _FORGET_AFTER_S:
                return
            self._drop(job)

    def _drop(self, job: str) -> None:
        self._watches.pop(job, None)
        if self._store is not None and job in self._store:
            del self._store[job]


def _is_sound(sample: Sample) -> bool:
    return sample.elapsed_s >= 0 and 0 <= sample.used_mib <= sample.limit_mib


def _new_forecaster(sample: Sample) -> Forecaster:
    if sample.forecaster not in FORECASTERS:
        name = sample.forecaster or ""
        raise BadInput(
            f"unknown forecaster {name[:40]!r}; upgrade the predictor, or {suggest(name, FORECASTERS)}"
        )
    return FORECASTERS[sample.forecaster]()


def _thinned(window: list[list[float]]) -> list[list[float]]:
    """Keep the highest sample of each equal span of time, so that no peak is lost."""
    span_s = window[-1][0] / (MAX_WINDOW // 2 - 1)
    highest: dict[int, list[float]] = {}
    for sample in window:
        bucket = int(sample[0] / span_s)
        if bucket not in highest or sample[1] >= highest[bucket][1]:
            highest[bucket] = sample
    return list(highest.values())


def _announce(sample: Sample, watch: _Watch, verdict: Verdict) -> list[Forecast]:
    """Placement hears of a change of mind, of a much larger size, and now and then again."""
    before = watch.announced
    if verdict.restart and before and before.restart:
        news = (
            verdict.upper_mib > _NEWS_FACTOR * before.upper_mib
            or sample.elapsed_s > watch.announced_s + _REPEAT_S
        )
    else:
        news = verdict.restart != bool(before and before.restart)
    if not news:
        return []
    watch.announced, watch.announced_s = verdict, sample.elapsed_s
    return [
        Forecast(
            pool=sample.pool,
            attempt=sample.attempt,
            restart=verdict.restart,
            peak_mib=verdict.peak_mib,
            upper_mib=verdict.upper_mib,
            reason=verdict.reason,
        )
    ]
