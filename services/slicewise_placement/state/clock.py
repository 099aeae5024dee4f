"""The time, as the inbox gives it, and what is due when."""

import heapq
import math
from typing import Literal

from slicewise_placement.state.records import Meta

Subject = Literal["job", "marker", "workload", "speed"]


class Clock:
    def __init__(self, meta: Meta) -> None:
        self._meta = meta
        self.now_s = meta.now_s
        self.deadlines: list[tuple[float, Subject, str]] = []
        """A heap. Entries are never removed early, so each is checked against its record when it is due."""
        self.pass_is_due = False
        """Something has happened that may let a job be placed or moved."""

    def advance(self, time_s: float) -> None:
        self.now_s = self._meta.now_s = time_s

    def remind(self, due_s: float, subject: Subject, key: str) -> None:
        heapq.heappush(self.deadlines, (due_s, subject, key))

    def wake_at(self, time_s: float) -> None:
        """Ask for a pass over the queue. Each pass forgets these, and asks again."""
        self._meta.wake_s = min(time_s, self._meta.wake_s or time_s)

    def is_anything_due(self) -> bool:
        meta, now_s = self._meta, self.now_s
        if self.deadlines and self.deadlines[0][0] <= now_s:
            return True
        return (meta.wake_s or math.inf) <= now_s or (meta.review_s or math.inf) <= now_s

    @property
    def next_s(self) -> float | None:
        first_s = self.deadlines[0][0] if self.deadlines else None
        for due_s in (self._meta.review_s, self._meta.wake_s):
            if due_s is not None and (first_s is None or due_s < first_s):
                first_s = due_s
        return first_s
