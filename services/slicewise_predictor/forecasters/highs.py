"""The moments at which an attempt's memory set a new high. Only those can run it out of memory."""

from bisect import bisect_right
from typing import NamedTuple

from river import stats

MAX_HIGHS = 128


class High(NamedTuple):
    at_s: float
    mib: float


class Highs:
    """Thinned by time and not by count, so that the sampling rate hardly matters."""

    def __init__(self) -> None:
        self.points: list[High] = []
        self._spacing_s = 0.0
        self._dips_mib = stats.Mean()

    @property
    def highest_mib(self) -> float:
        return self.points[-1].mib if self.points else 0.0

    @property
    def noise_mib(self) -> float:
        """A rise that chance alone could bring, going by how far memory dips below its high."""
        return min(0.02 * self.highest_mib + 3 * self._dips_mib.get(), 0.25 * self.highest_mib)

    def add(self, at_s: float, used_mib: float, held_s: float) -> None:
        """`held_s` is the time since the sample before."""
        if not self.points or used_mib > self.highest_mib:
            self._append(High(at_s, used_mib))
        if held_s > 0:
            self._dips_mib.update(self.highest_mib - used_mib, held_s)
        if len(self.points) > MAX_HIGHS:
            self._thin()

    def level_mib(self, at_s: float) -> float:
        """The high as it stood then, or the first sample if there was none yet."""
        after = bisect_right(self.points, at_s, key=lambda high: high.at_s)
        return self.points[max(after - 1, 0)].mib

    def _append(self, high: High) -> None:
        if len(self.points) > 1 and self.points[-1].at_s - self.points[-2].at_s < self._spacing_s:
            self.points.pop()
        self.points.append(high)

    def _thin(self) -> None:
        crowded, self.points = self.points, []
        self._spacing_s = (crowded[-1].at_s - crowded[0].at_s) / (MAX_HIGHS * 3 / 4)
        for high in crowded:
            self._append(high)
