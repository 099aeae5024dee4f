"""What an attempt has done over the last window, and when that is worth telling placement."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from slicewise.gpu.device import Load
from slicewise_agent.core.instructions import Measured, Steps

_IDLE_BELOW = 0.005
_LOADED_FROM = 0.1
# What counts as a change. For the step rate it is small, as one window may show only part of a change.
_RATE_CHANGE = 0.05
_USE_CHANGE = 0.15
_CLOCK_CHANGE = 0.05
_MEMORY_CHANGE = 0.03


@dataclass(frozen=True, slots=True)
class Windows:
    window_s: float = 60
    repeat_s: float = 300


@dataclass(frozen=True, slots=True)
class Summary:
    """As in the event `Activity`."""

    steps_per_s: float | None = None
    compute_use: float | None = None
    bandwidth_use: float | None = None
    clocks: tuple[float, ...] = ()
    throttled: tuple[str, ...] = ()
    idle_s: float = 0
    used_mib: float = 0


class ActivityTracker:
    def __init__(self, windows: Windows, now_s: float) -> None:
        self._windows = windows
        self._steps: deque[Steps] = deque()
        self._has_stepped = False
        self._loads: deque[tuple[float, tuple[Load, ...]]] = deque()
        self._idle: tuple[float, float] | None = None
        """When the unbroken run of idle readings began, and its latest."""
        self._sent_s = now_s
        self._sent = Summary()

    def add(self, sample: Measured, now_s: float) -> None:
        if sample.steps:
            self._add_steps(sample.steps)
        if sample.loads:
            self._loads.append((now_s, sample.loads))
            self._add_use([load.compute for load in sample.loads], now_s)

    def summary_if_due(self, now_s: float, used_mib: float = 0) -> Summary | None:
        """`used_mib` is given for a job that may overflow."""
        window_s = self._windows.window_s
        while self._loads and self._loads[0][0] < now_s - window_s:
            self._loads.popleft()
        idle_s = self._idle_s(now_s)
        urgent = idle_s // window_s != self._sent.idle_s // window_s
        if not urgent and now_s - self._sent_s < window_s:
            return None
        summary = replace(self._summary(idle_s), used_mib=used_mib)
        overdue = now_s - self._sent_s >= self._windows.repeat_s and summary != Summary()
        if not (urgent or overdue or _differs(summary, self._sent)):
            return None
        self._sent_s, self._has_stepped = now_s, False
        self._sent = replace(summary, steps_per_s=summary.steps_per_s or self._sent.steps_per_s)
        return summary

    def _add_steps(self, steps: Steps) -> None:
        if self._steps:
            last = self._steps[-1]
            if steps.done == last.done:
                return
            # A count that falls is a new phase, with a step rate of its own.
            if steps.done < last.done or steps.at_s <= last.at_s:
                self._steps.clear()
        self._steps.append(steps)
        self._has_stepped = True
        while len(self._steps) > 2 and self._steps[1].at_s <= steps.at_s - self._windows.window_s:
            self._steps.popleft()

    def _add_use(self, uses: list[float | None], now_s: float) -> None:
        if any(use is not None and use >= _IDLE_BELOW for use in uses):
            self._idle = None
        elif None not in uses:
            unbroken = self._idle and now_s - self._idle[1] <= self._windows.window_s
            self._idle = self._idle[0] if self._idle and unbroken else now_s, now_s

    def _idle_s(self, now_s: float) -> float:
        """A pause shorter than a window is part of ordinary work."""
        began_s, latest_s = self._idle or (0, 0)
        known = now_s - latest_s <= self._windows.window_s
        return latest_s - began_s if known and latest_s - began_s >= self._windows.window_s else 0

    def _summary(self, idle_s: float) -> Summary:
        by_gpu = list(zip(*(loads for _, loads in self._loads), strict=False))
        at_work = [[load for load in loads if _is_at_work(load)] for loads in by_gpu]
        at_work = at_work if all(at_work) else []
        return Summary(
            self._steps_per_s(),
            _mean(load.compute for loads in by_gpu for load in loads),
            _mean(load.bandwidth for loads in by_gpu for load in loads),
            tuple(_mean(load.clock for load in loads) or 0 for loads in at_work),
            tuple(map(_usual_throttle, at_work)),
            idle_s,
        )

    def _steps_per_s(self) -> float | None:
        """Between reports, by their own times. With none since the last summary, the rate is unknown."""
        if len(self._steps) < 2 or not self._has_stepped:
            return None
        first, last = self._steps[0], self._steps[-1]
        rate = (last.done - first.done) / (last.at_s - first.at_s)
        return rate if 0 < rate < math.inf else None


def _is_at_work(load: Load) -> bool:
    return load.clock is not None and (load.compute is None or load.compute >= _LOADED_FROM)


def _usual_throttle(loads: Sequence[Load]) -> str:
    return Counter(load.throttled for load in loads).most_common(1)[0][0]


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return min(sum(known) / len(known), 1) if known else None


def _differs(new: Summary, old: Summary) -> bool:
    """What has become known counts. What is no longer known does not."""
    return (
        _moved(new.steps_per_s, old.steps_per_s, _RATE_CHANGE * (old.steps_per_s or 0))
        or _moved(new.used_mib, old.used_mib, _MEMORY_CHANGE * old.used_mib or 1)
        or _moved(new.compute_use, old.compute_use, _USE_CHANGE)
        or _moved(new.bandwidth_use, old.bandwidth_use, _USE_CHANGE)
        or (bool(new.throttled) and new.throttled != old.throttled)
        or any(_moved(*pair, _CLOCK_CHANGE) for pair in zip(new.clocks, old.clocks, strict=False))
    )


def _moved(new: float | None, old: float | None, by: float) -> bool:
    return new is not None and (old is None or abs(new - old) >= by)
