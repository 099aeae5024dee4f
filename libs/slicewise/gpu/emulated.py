"""A GPU in software. Its memory is the resident memory of the processes on it, times a scale."""

import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson
import psutil

from slicewise.gpu.catalogue import Entry
from slicewise.gpu.device import GpuError, GpuState, SliceState
from slicewise.gpu.geometry import UNDIVIDED, Slice
from slicewise.textfile import write_durably
from slicewise.units import MIB

FORMAT_VERSION = 1


class EmulatedGpu:
    """With a `state_file` its slices outlive the agent, as a real GPU's do."""

    emulated = True

    def __init__(
        self, entry: Entry, node: str, index: int, *, memory_scale: float = 1, state_file: Path | None = None
    ) -> None:
        self.index = index
        self.uuid = f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{node}/{index}/{entry.model.name}')}"
        self._entry = entry
        self._model = entry.model
        self._memory_scale = memory_scale
        self._state_file = state_file
        self._slices: set[Slice] = set() if entry.model.profiles else {UNDIVIDED}
        # Device to process id and creation time; the time tells a reused id from the original.
        self._parents: dict[str, tuple[int, float]] = {}
        self._load()

    def inspect(self) -> GpuState:
        devices = {slice_: self._device(slice_) for slice_ in sorted(self._slices, key=lambda s: s.start)}
        return GpuState(
            self._model,
            tuple(
                SliceState(slice_, device, tuple(process.pid for process in self._processes(device)))
                for slice_, device in devices.items()
            ),
        )

    def set_mig(self, enabled: bool) -> None:
        if enabled == (UNDIVIDED not in self._slices):
            return
        if not self._model.profiles:
            raise GpuError(f"{self._model.name} has no MIG")
        if self._slices - {UNDIVIDED} or self._processes(self.uuid):
            raise GpuError("the GPU is in use, so its MIG mode cannot change")
        self._slices = set() if enabled else {UNDIVIDED}
        self._save()

    def create(self, slice_: Slice) -> None:
        if UNDIVIDED in self._slices:
            raise GpuError(f"cannot cut {slice_}: MIG mode is off")
        if slice_ == UNDIVIDED or not self._model.allows(slice_):
            raise GpuError(f"{slice_} is not a legal placement on {self._model.name}")
        if any(self._model.mask(slice_) & self._model.mask(other) for other in self._slices):
            raise GpuError(f"there is no room for {slice_}")
        self._slices.add(slice_)
        self._save()

    def destroy(self, slice_: Slice) -> None:
        if slice_ == UNDIVIDED or slice_ not in self._slices:
            raise GpuError(f"there is no slice {slice_}")
        if self._processes(self._device(slice_)):
            raise GpuError(f"{slice_} is in use")
        self._slices.remove(slice_)
        self._save()

    def attach(self, device: str, parent_pid: int) -> None:
        with suppress(psutil.Error):
            self._parents[device] = parent_pid, psutil.Process(parent_pid).create_time()
            self._save()

    def memory_used_mib(self, device: str) -> float:
        if device not in map(self._device, self._slices):
            raise GpuError(f"there is no device {device}")
        resident_bytes = 0
        for process in self._processes(device):
            with suppress(psutil.Error):
                resident_bytes += process.memory_info().rss
        return resident_bytes * self._memory_scale / MIB

    def utilisation(self, device: str) -> float | None:
        """Jobs run on the CPU, which says nothing of how they would load a GPU."""
        return None

    def power_w(self) -> float:
        """A model, not a measurement: idle draw, plus the rest in proportion to busy compute slices."""
        busy = sum(
            self._model.by_name[s.profile].compute for s in self._slices if self._parent(self._device(s))
        )
        return (
            self._entry.idle_w + (self._entry.max_w - self._entry.idle_w) * busy / self._model.compute_slices
        )

    def _device(self, slice_: Slice) -> str:
        return (
            self.uuid
            if slice_ == UNDIVIDED
            else f"MIG-emulated-{self.uuid[4:12]}-{slice_.profile}-{slice_.start}"
        )

    def _parent(self, device: str) -> psutil.Process | None:
        if device in self._parents:
            pid, created_s = self._parents[device]
            with suppress(psutil.Error):
                if abs((process := psutil.Process(pid)).create_time() - created_s) < 2:
                    return process
            del self._parents[device]
        return None

    def _processes(self, device: str) -> list[psutil.Process]:
        if parent := self._parent(device):
            with suppress(psutil.Error):
                return [child for child in parent.children(recursive=True) if _is_alive(child)]
        return []

    def _save(self) -> None:
        if self._state_file:
            state = {
                "version": FORMAT_VERSION,
                "model": self._model.name,
                "slices": [list(s) for s in self._slices],
                "parents": self._parents,
            }
            try:
                write_durably(self._state_file, orjson.dumps(state))
            except OSError as error:
                raise GpuError(f"cannot write {self._state_file}: {error.strerror}") from None

    def _load(self) -> None:
        if self._state_file and self._state_file.exists():
            try:
                self._restore(orjson.loads(self._state_file.read_bytes()))
            except OSError as error:
                raise GpuError(f"cannot read {self._state_file}: {error.strerror}") from None
            except (ValueError, TypeError, KeyError, AttributeError):
                raise GpuError(f"{self._state_file} is damaged; delete it to start with no slices") from None

    def _restore(self, state: dict[str, Any]) -> None:
        if state["version"] > FORMAT_VERSION:
            raise GpuError(f"{self._state_file} is from a newer slicewise; upgrade this one")
        # Another model in this place is another GPU, which starts empty.
        if state["model"] == self._model.name:
            self._slices = {Slice(*slice_) for slice_ in state["slices"]}
            self._parents = {
                device: (pid, created_s) for device, (pid, created_s) in state["parents"].items()
            }


def _is_alive(process: psutil.Process) -> bool:
    """A process that has exited holds no GPU, even before its parent reaps it."""
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
