"""Slices that no driver knows of. Slicewise keeps the layout, and whose processes are on each slice."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

import orjson
import psutil
from pydantic import TypeAdapter

from slicewise.files.text import write_durably
from slicewise.gpu import state_files
from slicewise.gpu.device import GpuError, SliceState
from slicewise.gpu.faults import Health
from slicewise.gpu.geometry import UNDIVIDED, GpuModel, Slice

FORMAT_VERSION = 1
_START = attrgetter("slice.start")
_Parents = dict[str, tuple[int, float]]
"""By device, a process's id and creation time. The time tells a reused id from the original."""


@dataclass
class _Stored:
    model: str
    slices: list[Slice]
    parents: _Parents


class SoftwareSlicedGpu(ABC):
    """With a `state_file` its slices outlive the agent, as a driver's do."""

    def __init__(self, uuid: str, index: int, model: GpuModel, state_file: Path | None, *, divided: bool):
        self.uuid = uuid
        self.index = index
        self._model = model
        self._state_file = state_file
        self._set_layout([] if divided else [UNDIVIDED])
        self._parents: _Parents = {}
        if state_file:
            self._load(state_file)

    @abstractmethod
    def _describe(self, slice_: Slice) -> SliceState:
        """A slice of the divided GPU, without processes."""

    @abstractmethod
    def _pids(self, device: str) -> tuple[int, ...]: ...

    def health(self) -> Health:
        return Health()

    def set_mig(self, enabled: bool) -> None:
        if enabled == self._divided:
            return
        if not self._model.profiles:
            raise GpuError(f"{self._model.name} has no MIG")
        if self._slices if self._divided else self._pids(self.uuid):
            raise GpuError("the GPU is in use, so its mode cannot change")
        self._switch(enabled)

    def create(self, slice_: Slice) -> None:
        if not self._divided:
            raise GpuError(f"cannot cut {slice_}: MIG mode is off")
        if slice_ == UNDIVIDED or not self._model.allows(slice_):
            raise GpuError(f"{slice_} is not a legal placement on {self._model.name}")
        if (mask := self._model.mask(slice_)) & self._occupied:
            raise GpuError(f"there is no room for {slice_}")
        self._slices[slice_] = self._describe(slice_)
        self._occupied |= mask
        self._save()

    def destroy(self, slice_: Slice) -> None:
        if slice_ == UNDIVIDED or slice_ not in self._slices:
            raise GpuError(f"there is no slice {slice_}")
        if self._pids(self._slices[slice_].device):
            raise GpuError(f"{slice_} is in use")
        del self._slices[slice_]
        self._occupied &= ~self._model.mask(slice_)
        self._save()

    def attach(self, device: str, parent_pid: int) -> None:
        with suppress(psutil.Error):
            self._parents[device] = parent_pid, psutil.Process(parent_pid).create_time()
            self._save_parents()

    def _switch(self, divided: bool) -> None:
        self._set_layout([] if divided else [UNDIVIDED])
        self._save()

    def _set_layout(self, layout: list[Slice]) -> None:
        self._divided = UNDIVIDED not in layout
        self._slices = {s: self._describe(s) if self._divided else SliceState(s, self.uuid) for s in layout}
        self._occupied = sum(map(self._model.mask, layout))

    def _states(self) -> tuple[SliceState, ...]:
        idle = sorted(self._slices.values(), key=_START)
        if not self._parents:
            return tuple(idle)
        return tuple(replace(state, pids=self._pids(state.device)) for state in idle)

    def _require(self, device: str) -> None:
        if all(state.device != device for state in self._slices.values()):
            raise GpuError(f"there is no device {device}")

    def _parent(self, device: str) -> psutil.Process | None:
        if device in self._parents:
            pid, created_s = self._parents[device]
            with suppress(psutil.Error):
                if abs((process := psutil.Process(pid)).create_time() - created_s) < 2:
                    return process
            del self._parents[device]
        return None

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

    def _save_parents(self) -> None:
        """Every start does this, and no process outlives the machine, so it does not wait for the disk."""
        if self._state_file:
            with suppress(OSError):
                draft = self._state_file.with_suffix(".draft")
                draft.write_bytes(orjson.dumps(self._parents))
                draft.replace(self._state_file.with_suffix(".parents"))

    def _load(self, file: Path) -> None:
        fix = "delete it to start with no slices"
        stored = state_files.load(file, _Stored, FORMAT_VERSION, GpuError, fix)
        # Another model in this place is another GPU, which starts empty. So is one that is no longer shared.
        if (
            stored
            and stored.model == self._model.name
            and all(map(self._model.allows, stored.slices))
            and (stored.slices or self._model.profiles)
        ):
            self._set_layout(stored.slices)
            self._parents = stored.parents
        with suppress(OSError, ValueError):
            self._parents |= TypeAdapter(_Parents).validate_json(file.with_suffix(".parents").read_bytes())
