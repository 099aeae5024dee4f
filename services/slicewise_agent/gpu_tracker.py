"""What the core knows of one GPU."""

from slicewise.events.commands import Repartition
from slicewise.events.inbox import GpuReport
from slicewise.gpu.geometry import GpuModel, Slice
from slicewise_agent.instructions import GpuSeen, Identity

_FIRST_REST_S = 2
_LONGEST_REST_S = 300


class GpuTracker:
    def __init__(self, identity: Identity, seen: GpuSeen, ours: set[Slice]) -> None:
        self._identity = identity
        self._model: GpuModel | None = None
        self._failure = ""
        self._rest_s = 0.0
        self._rest_until_s = 0.0
        self.ours_lately = set(ours)
        """Slices that ran an attempt since the last look. Their processes are not strangers'."""
        self.cutting: Repartition | None = None
        self.next_cut: Repartition | None = None
        self.done_sequence = 0
        self.see(seen, ours, now_s=0)

    def see(self, seen: GpuSeen, ours: set[Slice], now_s: float) -> None:
        slices = seen.state.slices if seen.state else ()
        self._model = seen.state.model if seen.state else self._model
        resting = self._failure if now_s < self._rest_until_s else ""
        self.power_w = seen.power_w
        self.devices = {found.slice: found.device for found in slices if found.device}
        self.report = GpuReport(
            uuid=seen.uuid,
            index=seen.index,
            model=self._model,
            layout=tuple(found.slice for found in slices if found.device or found.pids),
            taken=tuple(
                found.slice for found in slices if found.pids and found.slice not in self.ours_lately
            ),
            may_switch_mig=self._identity.may_switch_mig,
            observe_only=self._identity.observe_only,
            emulated=seen.emulated,
            problem=(seen.state.problem if seen.state else seen.error) or resting,
        )
        self.ours_lately = ours

    def finish_cut(self, error: str, now_s: float) -> None:
        """After a failure the GPU rests, longer each time, so that jobs go elsewhere."""
        self.done_sequence = self.cutting.sequence if self.cutting else self.done_sequence
        self.cutting = None
        self._failure = error and f"the last repartition failed: {error}"
        self._rest_s = min(max(2 * self._rest_s, _FIRST_REST_S), _LONGEST_REST_S) if error else 0
        self._rest_until_s = now_s + self._rest_s

    def why_unusable(self, slice_: Slice) -> str:
        if self.report.observe_only:
            return "the agent only observes"
        if slice_ not in self.devices:
            return self.report.problem or f"there is no slice {slice_}"
        return f"another program is using {slice_}" if slice_ in self.report.taken else ""
