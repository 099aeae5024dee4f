"""Virtual time, which jumps from one thing that happens to the next."""

import heapq
from collections.abc import Callable
from itertools import count
from typing import Any


class Clock:
    def __init__(self) -> None:
        self.now_s = 0.0
        self._order = count()
        self._agenda: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []

    @property
    def next_s(self) -> float | None:
        return self._agenda[0][0] if self._agenda else None

    def at(self, time_s: float, action: Callable[..., None], *arguments: Any) -> None:
        """Actions at one time run in the order in which they were set, as messages on a bus do."""
        heapq.heappush(self._agenda, (max(time_s, self.now_s), next(self._order), action, arguments))

    def step(self) -> None:
        self.now_s, _, action, arguments = heapq.heappop(self._agenda)
        action(*arguments)
