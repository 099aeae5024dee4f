"""What NVML says of a GPU's fatal errors: Xids as events, the rest as counts and flags."""

from collections.abc import Callable
from contextlib import suppress

import pynvml

from slicewise.gpu import faults
from slicewise.gpu.faults import Health
from slicewise.gpu.nvml.mig import Handle

MAX_EVENTS_AT_ONCE = 1000
"""A faulty kernel raises an Xid for each of its warps. The rest wait for the next reading."""

_RESETS = (
    pynvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET,
    pynvml.NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET,
    pynvml.NVML_GPU_RECOVERY_ACTION_BUS_RESET,
)
_REBOOTS = (pynvml.NVML_GPU_RECOVERY_ACTION_NODE_REBOOT, pynvml.NVML_GPU_RECOVERY_ACTION_SYSTEM_REBOOT)


class HealthMonitor:
    """Each GPU has an event set of its own, so that a lost one cannot fail the wait for the others."""

    def __init__(self, gpu: Handle) -> None:
        self._gpu = gpu
        self._events: Handle = None
        self._xids: list[int] = []

    @property
    def receives_xids(self) -> bool:
        return self._events is not None

    def read(self) -> Health:
        """Xids count from the first reading on."""
        with suppress(pynvml.NVMLError):
            self._subscribe()
        self._collect()
        xids, self._xids = self._xids, []
        return Health(xids, _read_counts(self._gpu))

    def release(self) -> None:
        """Until the next reading. A change of MIG mode may reset the GPU, which nothing may hold then."""
        self._collect()
        self._unsubscribe()

    def _subscribe(self) -> None:
        if self._events is None:
            self._events = pynvml.nvmlEventSetCreate()
            try:
                pynvml.nvmlDeviceRegisterEvents(self._gpu, pynvml.nvmlEventTypeXidCriticalError, self._events)
            except pynvml.NVMLError:
                self._unsubscribe()

    def _unsubscribe(self) -> None:
        events, self._events = self._events, None
        if events is not None:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlEventSetFree(events)

    def _collect(self) -> None:
        try:
            for _ in range(MAX_EVENTS_AT_ONCE if self.receives_xids else 0):
                self._xids.append(int(pynvml.nvmlEventSetWait_v2(self._events, 0).eventData))
        except pynvml.NVMLError_Timeout:
            pass
        except pynvml.NVMLError:
            self._unsubscribe()


def _read_counts(gpu: Handle) -> dict[str, int]:
    """Which of these a GPU gives depends on its age, its driver, its ECC mode and its MIG mode."""
    counts: dict[str, int] = {}
    for read in _READINGS:
        try:
            counts |= read(gpu)
        except pynvml.NVMLError_GpuIsLost:
            return counts | {faults.LOST: 1}
        except pynvml.NVMLError_ResetRequired:
            return counts | {faults.NEEDS_RESET: 1}
        except pynvml.NVMLError:
            continue
    return {faults.LOST: 0, faults.NEEDS_RESET: 0} | counts


def _uncorrectable(gpu: Handle, counter: int) -> int:
    return int(pynvml.nvmlDeviceGetTotalEccErrors(gpu, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, counter))


def _recovery(gpu: Handle) -> dict[str, int]:
    """A recent driver's own assessment. It also covers Xids that nobody was listening for."""
    (value,) = pynvml.nvmlDeviceGetFieldValues(gpu, [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    if value.nvmlReturn != pynvml.NVML_SUCCESS:
        raise pynvml.NVMLError(value.nvmlReturn)
    action = value.value.uiVal
    return {faults.NEEDS_RESET: int(action in _RESETS), faults.NEEDS_REBOOT: int(action in _REBOOTS)}


_READINGS: tuple[Callable[[Handle], dict[str, int]], ...] = (
    _recovery,
    lambda gpu: {faults.ECC_RECENT: _uncorrectable(gpu, pynvml.NVML_VOLATILE_ECC)},
    lambda gpu: {faults.ECC_LIFETIME: _uncorrectable(gpu, pynvml.NVML_AGGREGATE_ECC)},
    lambda gpu: {faults.REMAPPING_FAILED: int(bool(pynvml.nvmlDeviceGetRemappedRows(gpu)[3]))},
    lambda gpu: {faults.RETIREMENT_PENDING: pynvml.nvmlDeviceGetRetiredPagesPendingStatus(gpu)},
)
