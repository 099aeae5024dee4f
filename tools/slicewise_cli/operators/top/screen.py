"""Puts a frame together, and moves about in it."""

import time

from rich.text import Text

from slicewise import overview
from slicewise_cli.operators.top import VIEWS
from slicewise_cli.operators.top.columns import plain
from slicewise_cli.operators.top.sections import SECTIONS, Section
from slicewise_cli.operators.top.state import ClusterState

_HEAD_LINES = 3
"""Before a section's rows: a gap, the title and the header."""
_PRINTED_ROWS = 20
"""Of each section, where all four are printed."""
_FAR = 10**9


class Screen:
    def __init__(self, view: str) -> None:
        self._view = view
        self._start = 0
        self._page = 1

    def press(self, key: str) -> None:
        steps = {
            "up": -1,
            "down": 1,
            "page-up": -self._page,
            "page-down": self._page,
            "home": -_FAR,
            "end": _FAR,
        }
        turns = {"left": -1, "right": 1} | {
            str(at + 1): at - VIEWS.index(self._view) for at in range(len(VIEWS))
        }
        if key in turns:
            self._view, self._start = VIEWS[(VIEWS.index(self._view) + turns[key]) % len(VIEWS)], 0
        self._start = max(0, self._start + steps.get(key, 0))

    def frame(self, cluster: ClusterState, width: int, height: int) -> list[Text]:
        """With all four sections on show, scrolling moves the GPUs."""
        lines, sections = _summary_lines(cluster), self._sections(cluster, width)
        sizes = _section_heights([section.count for section in sections], height - len(lines) - 1)
        self._page = max(1, sizes[0])
        self._start = min(self._start, max(0, sections[0].count - self._page))
        for at, (section, size) in enumerate(zip(sections, sizes, strict=True)):
            lines += _section_lines(section, 0 if at else self._start, size)
        lines = (lines + [Text()] * height)[: max(1, height - 1)]
        return _cropped([*lines, self._keys()][:height], width)

    def printed(self, cluster: ClusterState, width: int) -> list[Text]:
        lines = _summary_lines(cluster)
        for section in self._sections(cluster, width):
            lines += _section_lines(section, 0, _PRINTED_ROWS if self._view == "all" else section.count)
        return _cropped(lines, width)

    def _sections(self, cluster: ClusterState, width: int) -> list[Section]:
        return [make(cluster, width) for name, make in SECTIONS.items() if self._view in ("all", name)]

    def _keys(self) -> Text:
        views = [
            plain(f"{at} {name}", "reverse" if name == self._view else "") for at, name in enumerate(VIEWS, 1)
        ]
        return Text("  ").join([plain("q quit"), *views, plain("arrows, PgUp, PgDn scroll", "dim")])


def _summary_lines(cluster: ClusterState) -> list[Text]:
    total = overview.totals(cluster.nodes.values())
    emulated = " (emulated)" if total.emulated == total.gpus else f" ({total.emulated:,} emulated)"
    facts = [
        f"{total.gpus:,} GPU{'s' * (total.gpus != 1)}{emulated if total.emulated else ''}",
        f"{total.held_gpus / max(1, total.gpus):.0%} held",
        f"{len(cluster.running):,} running",
        f"{len(cluster.queue):,} queued",
        total.out_of_service and f"{total.out_of_service:,} out of service",
        total.slow and f"{total.slow:,} slow",
        total.power_w and f"{total.power_w:,.0f} W",
    ]
    warnings = overview.warnings(cluster.nodes.values(), time.time())
    return [
        plain(", ".join(str(fact) for fact in facts if fact), "bold"),
        *(plain(text, "bold yellow") for text in warnings),
    ]


def _section_heights(counts: list[int], height: int) -> list[int]:
    """Rows for each section: equal shares, and what a short one leaves goes to the longer."""
    room, sizes = (
        height - sum(_HEAD_LINES if count else _HEAD_LINES - 1 for count in counts),
        [0] * len(counts),
    )
    for done, at in enumerate(sorted(range(len(counts)), key=lambda at: counts[at])):
        sizes[at] = min(counts[at], max(1, room // (len(counts) - done)))
        room -= sizes[at]
    return sizes


def _section_lines(section: Section, start: int, size: int) -> list[Text]:
    stop = min(section.count, start + size)
    shown = f"{start + 1:,}-{stop:,} of " if stop - start < section.count else ""
    title = Text.assemble(
        (section.title, "bold cyan"), (f"  {shown}{section.count:,}" if section.count else "  none", "dim")
    )
    return [Text(), title, *([section.header, *section.rows(start, stop)] if section.count else [])]


def _cropped(lines: list[Text], width: int) -> list[Text]:
    for line in lines:
        line.rstrip()
        line.truncate(width, overflow="ellipsis")
    return lines
