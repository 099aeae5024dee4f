"""Line charts as inline SVG. The style sheet colours them, so they follow the page into the dark."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape

from slicewise_sim.reports.compare.summary import Points

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 560, 250, 54, 22, 10, 26
_UNITS_S = {"d": 86400, "h": 3600, "min": 60, "s": 1}
_LOG_TICKS_S = (1, 10, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400, 365 * 86400)
_COLOURS = 8


@dataclass(frozen=True)
class Axis:
    ticks: dict[float, str]
    share: Callable[[float], float]
    """How far along the axis a value lies."""


def series_class(number: int) -> str:
    """Once the colours are used up they come again, dashed."""
    return f"run-{number} colour-{number % _COLOURS} dash-{number // _COLOURS}"


def count_axis(most: float) -> Axis:
    step = max(1, _round_step(most))
    steps = max(1, math.ceil(most / step - 1e-6))
    return Axis(
        {n * step: f"{n * step:,.0f}" for n in range(steps + 1)}, lambda value: value / (steps * step)
    )


def share_axis() -> Axis:
    return Axis({n / 4: f"{n / 4:.0%}" for n in range(5)}, lambda value: value)


def time_axis(most_s: float) -> Axis:
    most_s = max(most_s, 1)
    unit, size_s = next(((u, s) for u, s in _UNITS_S.items() if most_s >= 3 * s), ("s", 1))
    step = _round_step(most_s / size_s)
    ticks = {n * step * size_s: f"{n * step:g} {unit}" for n in range(int(most_s / size_s / step) + 1)}
    return Axis(ticks, lambda value: value / most_s)


def log_time_axis(least_s: float, most_s: float) -> Axis:
    """Anything under a second is drawn at a second."""
    low_s = max((tick for tick in _LOG_TICKS_S[:-1] if tick <= least_s), default=1)
    high_s = max(most_s, 10 * low_s)
    ticks: dict[float, str] = {
        tick: next(f"{tick // size_s} {unit}" for unit, size_s in _UNITS_S.items() if tick >= size_s)
        for tick in _LOG_TICKS_S
        if low_s <= tick <= high_s
    }
    return Axis(ticks, lambda value: math.log(max(value, low_s) / low_s) / math.log(high_s / low_s))


def _round_step(most: float) -> float:
    """1, 2 or 5 times a power of ten, such that there are at most six steps."""
    if most <= 0:
        return 1
    power = 10.0 ** math.floor(math.log10(most / 6))
    return next(factor * power for factor in (1, 2, 5, 10) if 6 * factor * power >= most * (1 - 1e-9))


def line_chart(
    title: str, lines: Sequence[tuple[str, Points]], x: Axis, y: Axis, *, steps: bool = False
) -> str:
    def across(value: float) -> str:
        return f"{_LEFT + x.share(value) * (_WIDTH - _LEFT - _RIGHT):.1f}"

    def down(value: float) -> str:
        return f"{_TOP + (1 - y.share(value)) * (_HEIGHT - _TOP - _BOTTOM):.1f}"

    parts = [
        f'<path class="grid" d="M{_LEFT} {down(tick)}H{_WIDTH - _RIGHT}"/>'
        f'<text x="{_LEFT - 8}" y="{down(tick)}" dy=".32em" text-anchor="end">{label}</text>'
        for tick, label in y.ticks.items()
    ]
    parts += [
        f'<path class="grid" d="M{across(tick)} {down(0)}v5"/>'
        f'<text x="{across(tick)}" y="{_HEIGHT - 6}" text-anchor="middle">{label}</text>'
        for tick, label in x.ticks.items()
    ]
    for number, (name, points) in enumerate(lines):
        if points:
            move = "H{}V{}" if steps else "L{} {}"
            path = f"M{across(points[0][0])} {down(0 if steps else points[0][1])}"
            path += "".join(move.format(across(at), down(value)) for at, value in points)
            parts.append(
                f'<path class="line {series_class(number)}" d="{path}"><title>{escape(name)}</title></path>'
            )
    svg = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
    return f"<figure><figcaption>{escape(title)}</figcaption>{svg}{''.join(parts)}</svg></figure>"
