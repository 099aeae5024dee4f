"""Utilisation from the double's performance counters, on a clock that only the test moves."""

from types import SimpleNamespace

import pynvml
import pytest

from slicewise.gpu.device import GpuError
from slicewise.gpu.geometry import Slice
from slicewise.gpu.nvml import gpm
from slicewise.gpu.nvml.gpu import open_gpus
from tests.libs.gpu.double import stranger
from tests.libs.gpu.double.boards import board

SMALL, LARGE = Slice("1g.10gb", 0), Slice("3g.40gb", 4)
SMALL_ID = 19


@pytest.fixture
def driver(install):
    return install("H100-80GB", board("A100-40GB", mig=False))


@pytest.fixture
def gpu(driver):
    return open_gpus(["0"], may_switch_mig=True)[0]


@pytest.fixture
def work(driver, monkeypatch):
    clock = SimpleNamespace(now_s=0, monotonic=lambda: clock.now_s)
    monkeypatch.setattr(gpm, "time", clock)

    def work(device, busy_percent, duration_ms=500):
        driver.work(device, duration_ms, busy_percent)
        clock.now_s += duration_ms / 1000

    return work


@pytest.fixture
def device(gpu, work):
    """A slice that has had its first reading."""
    device = cut(gpu, SMALL)
    assert gpu.load(device).utilisation is None
    return device


def cut(gpu, slice_):
    gpu.create(slice_)
    return next(found.device for found in gpu.inspect().slices if found.slice == slice_)


def test_each_slice_is_measured_since_its_own_last_reading(driver, gpu, device, work, pauses_s):
    other = cut(gpu, LARGE)
    assert gpu.load(other).utilisation is None
    for busy_percent in (80, 0, 100):
        work(device, busy_percent)
        work(other, busy_percent // 2)
        assert gpu.load(device).utilisation == busy_percent / 100
    assert gpu.load(other).utilisation == 0.3
    assert (driver.live_samples(), pauses_s) == (2, [])


def test_a_reading_that_comes_too_soon_counts_towards_the_next(gpu, device, work):
    work(device, 100, duration_ms=80)
    assert gpu.load(device).utilisation is None
    work(device, 0, duration_ms=80)
    assert gpu.load(device).utilisation == 0.5


def test_an_undivided_gpu_is_measured_until_its_mode_changes(driver, gpu, work):
    gpu.set_mig(False)
    assert gpu.load(gpu.uuid).utilisation is None
    work(gpu.uuid, 25)
    assert gpu.load(gpu.uuid).utilisation == 0.25
    gpu.set_mig(True)
    assert driver.live_samples() == 0


def test_an_undivided_ampere_gpu_is_not_measured(driver, work):
    (gpu,) = open_gpus(["1"])
    for _ in range(2):
        work(gpu.uuid, 50)
        assert gpu.load(gpu.uuid).utilisation is None
    assert driver.live_samples() == 0


def test_a_new_job_is_not_charged_with_the_idle_time_before_it(gpu, device, work):
    work(device, 0, duration_ms=60_000)
    gpu.attach(device, 4000)
    assert gpu.load(device).utilisation is None
    work(device, 90)
    assert gpu.load(device).utilisation == 0.9


@pytest.mark.parametrize("successor", [SMALL, LARGE], ids=["same UUID and id", "same id"])
def test_a_new_slice_inherits_no_sample(driver, gpu, device, work, successor):
    gpu.destroy(SMALL)
    assert driver.live_samples() == 0
    new = cut(gpu, successor)
    work(new, 50)
    assert gpu.load(new).utilisation is None


def test_a_slice_that_another_program_cut_again_under_a_new_id_starts_afresh(driver, gpu, work):
    handles = stranger.cut(SMALL_ID, 0, 1)
    device = stranger.device_uuid(0)
    gpu.load(device)
    stranger.remove(*handles)
    stranger.cut(SMALL_ID, 1, 1)
    stranger.cut(SMALL_ID, 0, 1)
    for expected in (None, 0.5):
        work(device, 50)
        assert gpu.load(device).utilisation == expected
    assert driver.live_samples() == 1


def test_samples_are_freed_when_another_program_removes_their_slices(driver, gpu):
    slices = [stranger.cut(SMALL_ID, start, 1) for start in (0, 1)]
    devices = [stranger.device_uuid(index) for index in (0, 1)]
    for device, handles in zip(devices, slices, strict=True):
        gpu.load(device)
        stranger.remove(*handles)
    with pytest.raises(GpuError, match="no device"):
        gpu.load(devices[0])
    assert driver.live_samples() == 1
    gpu.inspect()
    assert driver.live_samples() == 0


@pytest.mark.parametrize("function", ["nvmlGpmQueryDeviceSupport", "nvmlGpmMigSampleGet"])
@pytest.mark.parametrize(
    "code",
    [pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND],
)
def test_a_driver_that_withholds_the_counters_gives_no_reading(driver, gpu, device, work, function, code):
    driver.fail(0, function, code)
    work(device, 50)
    assert gpu.load(device).utilisation is None


def test_a_failed_sample_leaks_nothing_and_readings_resume(driver, gpu, device, work):
    driver.fail(0, "nvmlGpmMigSampleGet", pynvml.NVML_ERROR_UNKNOWN, times=1)
    work(device, 50)
    with pytest.raises(GpuError, match="cannot read utilisation"):
        gpu.load(device)
    assert driver.live_samples() == 0
    for expected in (None, 0.5):
        work(device, 50)
        assert gpu.load(device).utilisation == expected


@pytest.mark.parametrize(("busy_percent", "expected"), [(101, 1), (400, None), (-5, None)])
def test_a_reading_is_never_out_of_range(gpu, device, work, busy_percent, expected):
    work(device, busy_percent)
    assert gpu.load(device).utilisation == expected


def test_counters_that_stood_still_give_no_reading(gpu, device, work):
    work(gpu.uuid, 0)
    assert gpu.load(device).utilisation is None


def test_a_metric_that_failed_gives_no_reading(driver, gpu, device, work):
    driver.set(0, metric_status=pynvml.NVML_ERROR_UNKNOWN)
    work(device, 50)
    assert gpu.load(device).utilisation is None


def test_a_slice_has_its_own_use_of_compute_and_bandwidth(driver, gpu, device, work):
    driver.set(0, busy_percent=100, memory_percent=35)
    work(device, 50)
    assert gpu.load(device)[:3] == (0.5, 0.5, 0.35)
