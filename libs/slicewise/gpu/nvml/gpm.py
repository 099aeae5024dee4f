"""Utilisation from NVML's performance counters (GPM), which GPUs have from Hopper onward."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import pynvml

from slicewise.gpu.nvml.mig import Handle
from slicewise.gpu.nvml.readings import UNAVAILABLE

MIN_INTERVAL_S = 0.1
"""NVML needs more than this between the two samples of a metric."""

Shares = tuple[float | None, float | None]
"""Of the SMs, and of the memory's bandwidth."""
UNKNOWN: Shares = None, None


@dataclass(frozen=True)
class _Sample:
    buffer: Handle
    instance_id: int | None
    taken_s: float


class UtilisationMeter:
    """Keeps the last sample of each of a GPU's devices, by UUID, as ids are reused. Raises `NVMLError`."""

    def __init__(self, gpu: Handle) -> None:
        self._gpu = gpu
        self._samples: dict[str, _Sample] = {}

    def supported(self) -> bool:
        with suppress(*UNAVAILABLE):
            return bool(pynvml.nvmlGpmQueryDeviceSupport(self._gpu).isSupportedDevice)
        return False

    def read(self, device: str, instance_id: int | None) -> Shares:
        """What was in use since the last sample. An undivided GPU has no instance id."""
        earlier = self._samples.get(device)
        if earlier and time.monotonic() - earlier.taken_s <= MIN_INTERVAL_S:
            return UNKNOWN
        self._samples.pop(device, None)
        try:
            later = self._samples[device] = self._take(instance_id)
            # Under another id, the slice was made anew and its counters are new.
            return _shares(earlier, later) if earlier and earlier.instance_id == instance_id else UNKNOWN
        except UNAVAILABLE:
            return UNKNOWN
        finally:
            if earlier:
                _free(earlier.buffer)

    def forget(self, *devices: str) -> None:
        for device in devices:
            if sample := self._samples.pop(device, None):
                _free(sample.buffer)

    def keep_only(self, devices: Collection[str]) -> None:
        self.forget(*(device for device in self._samples if device not in devices))

    def _take(self, instance_id: int | None) -> _Sample:
        buffer = pynvml.nvmlGpmSampleAlloc()
        try:
            if instance_id is None:
                pynvml.nvmlGpmSampleGet(self._gpu, buffer)
            else:
                pynvml.nvmlGpmMigSampleGet(self._gpu, instance_id, buffer)
        except pynvml.NVMLError:
            _free(buffer)
            raise
        return _Sample(buffer, instance_id, time.monotonic())


def _shares(earlier: _Sample, later: _Sample) -> Shares:
    request = pynvml.c_nvmlGpmMetricsGet_t()
    request.version = pynvml.NVML_GPM_METRICS_GET_VERSION
    request.numMetrics = 2
    request.sample1, request.sample2 = earlier.buffer, later.buffer
    sms, bandwidth = request.metrics[:2]
    sms.metricId, bandwidth.metricId = pynvml.NVML_GPM_METRIC_SM_UTIL, pynvml.NVML_GPM_METRIC_DRAM_BW_UTIL
    pynvml.nvmlGpmMetricsGet(request)
    return _share(sms), _share(bandwidth)


def _share(metric: Handle) -> float | None:
    # Rounding may pass 100 slightly. Anything further out, or NaN, is not a measurement.
    if metric.nvmlReturn != pynvml.NVML_SUCCESS or not 0 <= metric.value <= 101:
        return None
    return min(float(metric.value) / 100, 1.0)


def _free(buffer: Handle) -> None:
    """Freeing is part of other work, such as removing a slice, and must not fail it."""
    with suppress(pynvml.NVMLError):
        pynvml.nvmlGpmSampleFree(buffer)
