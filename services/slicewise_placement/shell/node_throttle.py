"""Chooses which nodes' views to publish. Every start changes one, and it is the dearest thing to write."""

from collections.abc import Iterable, Mapping
from itertools import islice

from slicewise_placement.state.records import NodeRecord
from slicewise_placement.views import node_state

_ALL_WITHIN_S = 10
_LEAST_PER_S = 20
_BURST = 200


class NodeThrottle:
    """A calm pool shows each change at once. A busy one shows nodes in turn, but a new state at once."""

    def __init__(self, nodes: Mapping[str, NodeRecord], now_s: float) -> None:
        self._nodes = nodes
        # The instance before this one may not have got round to them.
        self._stale = dict.fromkeys(nodes)
        self._states = {name: node_state(node) for name, node in nodes.items()}
        self._allowance = float(_BURST)
        self._allowed_s = now_s

    @property
    def behind(self) -> bool:
        return bool(self._stale)

    def due(self, changed: Iterable[str], now_s: float) -> list[str]:
        """Names of nodes, those that are gone too."""
        urgent = []
        for name in changed:
            if self._note_state(name):
                self._stale.pop(name, None)
                urgent.append(name)
            else:
                self._stale[name] = None
        per_s = max(_LEAST_PER_S, len(self._nodes) / _ALL_WITHIN_S)
        self._allowance = min(max(_BURST, 2 * per_s), self._allowance + per_s * (now_s - self._allowed_s))
        self._allowed_s = now_s
        oldest = list(islice(self._stale, int(self._allowance)))
        self._allowance -= len(oldest)
        for name in oldest:
            del self._stale[name]
        return urgent + oldest

    def _note_state(self, name: str) -> bool:
        """Whether it is new."""
        if not (node := self._nodes.get(name)):
            self._states.pop(name, None)
            return True
        before, self._states[name] = self._states.get(name), node_state(node)
        return before != self._states[name]
