"""Limits on rearranging: how many jobs may be moved, and how often a long search may run."""

from dataclasses import dataclass

from slicewise_placement.cluster.cluster import Cluster
from slicewise_placement.state.clock import Clock
from slicewise_placement.state.records import Meta

_LEAST_PER_HOUR = 8
_FREE_LOOKS = 128
_LOOKS_PER_S = 1000


@dataclass
class MoveBudget:
    """An hour's worth can be saved up."""

    meta: Meta
    clock: Clock
    cluster: Cluster

    @property
    def per_hour(self) -> float:
        asked = self.meta.settings.moves_per_hour
        return max(_LEAST_PER_HOUR, len(self.cluster.gpus)) if asked is None else asked

    def allows(self, count: int) -> bool:
        """If not yet, it asks for a pass then."""
        meta, per_hour = self.meta, self.per_hour
        if count > max(1, per_hour) or not per_hour:
            return False
        allowed_s = meta.moved_s + 3600 * (meta.moves_spent + count - max(1, per_hour)) / per_hour
        if self.clock.now_s < allowed_s:
            self.clock.wake_at(allowed_s)
        return allowed_s <= self.clock.now_s

    def spend(self) -> None:
        meta, now_s = self.meta, self.clock.now_s
        regained = (now_s - meta.moved_s) * self.per_hour / 3600
        meta.moves_spent, meta.moved_s = max(0, meta.moves_spent - regained) + 1, now_s


def pause_after_s(looked_at: int) -> float:
    """A search through many jobs is followed by a pause, so that it takes a small share of the time."""
    return looked_at / _LOOKS_PER_S if looked_at > _FREE_LOOKS else 0
