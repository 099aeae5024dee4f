"""Slices that no driver knows of. Slicewise keeps the layout, and whose processes are on each slice."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import orjson
import psutil

from slicewise.files.text import write_durably
from slicewise.gpu.device import GpuError, SliceState
from slicewise.gpu.faults import Health
from slicewise.gpu.geometry import UNDIVIDED, GpuModel, Slice

FORMAT_VERSION = 1
_START = attrgetter("slice.start")


class SoftwareSlicedGpu(ABC):
    """With a `state_file` its slices outlive the agent, as a driver's do."""

    def __init__(self, uuid: str, index: int, model: GpuModel, state_file: Path | None, *, divided: bool):
        self.uuid = uuid
        self.index = index
        self._model = model
        self._state_file = state_file
        self._set_layout([] if divided else [UNDIVIDED])
        # Device to process id and creation time; the time tells a reused id from the original.
        self._parents: dict[str, tuple[int, float]] = {}
        self._load()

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

    def _load(self) -> None:
        if self._state_file:
            with suppress(OSError, ValueError, TypeError, AttributeError):
                self._parents = _parents(orjson.loads(self._state_file.with_suffix(".parents").read_bytes()))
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
        same_name = state["model"] == self._model.name
        layout = [Slice(*slice_) for slice_ in state["slices"]]
        # Another model in this place is another GPU, which starts empty. So is one that is no longer shared.
        if same_name and all(map(self._model.allows, layout)) and (layout or self._model.profiles):
            self._set_layout(layout)
            # Those that were saved alone are the newer.
            self._parents = _parents(state["parents"]) | self._parents


def _parents(stored: dict[str, Any]) -> dict[str, tuple[int, float]]:
    return {device: (pid, created_s) for device, (pid, created_s) in stored.items()}
