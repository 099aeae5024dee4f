"""Virtual time, which jumps from one thing that happens to the next."""

import heapq
from collections import deque
from collections.abc import Callable
from itertools import count
from typing import Any


class Clock:
    def __init__(self) -> None:
        self.now_s = 0.0
        self._order = count()
        self._agenda: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._due: deque[tuple[Callable[..., None], tuple[Any, ...]]] = deque()

    @property
    def next_s(self) -> float | None:
        return self.now_s if self._due else self._agenda[0][0] if self._agenda else None

    def at(self, time_s: float, action: Callable[..., None], *arguments: Any) -> None:
        """Actions at one time run in the order in which they were set, as messages on a bus do."""
        if time_s <= self.now_s:
            self._due.append((action, arguments))
        else:
            heapq.heappush(self._agenda, (time_s, next(self._order), action, arguments))

    def soon(self, action: Callable[..., None], *arguments: Any) -> None:
        self._due.append((action, arguments))

    def step(self) -> None:
        """Run all that happens at the next moment."""
        agenda, due = self._agenda, self._due
        if not due:
            self.now_s = agenda[0][0]
            while agenda and agenda[0][0] == self.now_s:
                due.append(heapq.heappop(agenda)[2:])
        while due:
            action, arguments = due.popleft()
            action(*arguments)
