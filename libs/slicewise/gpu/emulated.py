"""A GPU in software. Its memory is the resident memory of the processes on it, times a scale."""

import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from slicewise.gpu.catalogue import Entry
from slicewise.gpu.device import GpuState, Load, SliceState
from slicewise.gpu.geometry import Slice
from slicewise.gpu.mps.profiles import caps, is_shared
from slicewise.gpu.software_slices import SoftwareSlicedGpu
from slicewise.units import MIB


class EmulatedGpu(SoftwareSlicedGpu):
    emulated = True

    def __init__(
        self,
        entry: Entry,
        node: str,
        index: int,
        *,
        memory_scale: float = 1,
        state_file: Path | None = None,
        links: Iterable[int] = (),
    ) -> None:
        self._entry = entry
        self._memory_scale = memory_scale
        self._links = tuple(links)
        self._shared = is_shared(entry.model)
        name = f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{node}/{index}/{entry.model.name}')}"
        super().__init__(name, index, entry.model, state_file, divided=bool(entry.model.profiles))

    def inspect(self) -> GpuState:
        return GpuState(self._model, self._states(), "", self._links, self._shared)

    def memory_used_mib(self, device: str) -> float:
        self._require(device)
        resident_bytes = 0
        for process in self._processes(device):
            with suppress(psutil.Error):
                resident_bytes += process.memory_info().rss
        return resident_bytes * self._memory_scale / MIB

    def load(self, device: str) -> Load:
        """Jobs run on the CPU, which says nothing of how they would load a GPU."""
        return Load()

    def power_w(self) -> float:
        """A model, not a measurement: idle draw, plus the rest in proportion to busy compute slices."""
        if not self._parents:
            return self._entry.idle_w
        busy = sum(
            self._model.by_name[slice_.profile].compute
            for slice_, state in self._slices.items()
            if self._parent(state.device)
        )
        idle_w, max_w = self._entry.idle_w, self._entry.max_w
        return idle_w + (max_w - idle_w) * busy / self._model.compute_slices

    def energy_j(self) -> float | None:
        return None

    def _describe(self, slice_: Slice) -> SliceState:
        name = f"emulated-{self.uuid[4:12]}-{slice_.profile}-{slice_.start}"
        if self._shared:
            return SliceState(slice_, f"MPS-{name}", (), tuple(caps(self._model, slice_).items()))
        return SliceState(slice_, f"MIG-{name}")

    def _pids(self, device: str) -> tuple[int, ...]:
        return tuple(process.pid for process in self._processes(device)) if self._parents else ()

    def _processes(self, device: str) -> list[psutil.Process]:
        if parent := self._parent(device):
            with suppress(psutil.Error):
                return [child for child in parent.children(recursive=True) if _is_alive(child)]
        return []


def _is_alive(process: psutil.Process) -> bool:
    """A process that has exited holds no GPU, even before its parent reaps it."""
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
