"""Which GPUs a GPU reaches by NVLink."""

import time
from concurrent.futures import Future, wait
from contextlib import suppress

import pynvml

from slicewise.gpu.nvml.mig import Handle
from slicewise.gpu.worker import in_background

LINKS_EVERY_S = 60
_MAX_WAIT_S = 2


class Links:
    """MIG mode at either end hides a link, so one once seen is kept, and the others are asked again."""

    def __init__(self, gpu: Handle, others_by_index: dict[int, Handle]) -> None:
        self._gpu = gpu
        self._unlinked = others_by_index
        self._due_s = 0.0
        self._search: Future[None] | None = None
        self.indices: tuple[int, ...] = ()

    def refresh(self) -> None:
        """In a thread of its own, since the question involves neighbours, and one of them may hang."""
        if self._unlinked and time.monotonic() >= self._due_s and (not self._search or self._search.done()):
            self._due_s = time.monotonic() + LINKS_EVERY_S
            self._search = in_background(self._find)
            wait([self._search], _MAX_WAIT_S)

    def _find(self) -> None:
        for index, other in list(self._unlinked.items()):
            if _are_linked(self._gpu, other):
                self.indices = tuple(sorted((*self.indices, index)))
                del self._unlinked[index]


def _are_linked(gpu: Handle, other: Handle) -> bool:
    """Directly or through an NVSwitch. A lost neighbour is no fault of this GPU's."""
    with suppress(pynvml.NVMLError):
        status = pynvml.nvmlDeviceGetP2PStatus(gpu, other, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
        return bool(status == pynvml.NVML_P2P_STATUS_OK)
    return False
