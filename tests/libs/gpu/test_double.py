"""The double must refuse what a driver refuses, or the tests that rest on it prove little."""

import pynvml
import pytest

from tests.libs.gpu import double
from tests.libs.gpu.double import stranger


@pytest.fixture
def driver(install):
    return install("A100-40GB")


@pytest.mark.parametrize(
    ("profile_id", "start", "size", "refusal"),
    [
        (1, 2, 2, pynvml.NVMLError_InvalidArgument),
        (14, 3, 2, pynvml.NVMLError_InvalidArgument),
        (14, 2, 1, pynvml.NVMLError_InvalidArgument),
        (14, 0, 2, pynvml.NVMLError_InsufficientResources),
    ],
    ids=["index for id", "illegal start", "wrong size", "overlap"],
)
def test_a_wrong_placement_is_refused(driver, profile_id, start, size, refusal):
    stranger.cut(19, 1, 1)
    with pytest.raises(refusal):
        stranger.cut(profile_id, start, size)


def test_what_is_in_use_cannot_be_destroyed(driver):
    instance, computes = stranger.cut(19, 0, 1)
    with pytest.raises(pynvml.NVMLError_InUse):
        stranger.remove(instance, [])
    driver.start_process(stranger.device_uuid(0), 4000)
    with pytest.raises(pynvml.NVMLError_InUse):
        stranger.remove(instance, computes)


def test_a_handle_goes_stale_and_is_then_reused(driver):
    instance, computes = stranger.cut(19, 0, 1)
    stranger.remove(instance, computes)
    with pytest.raises(pynvml.NVMLError_InvalidArgument):
        pynvml.nvmlGpuInstanceGetInfo(instance)
    stranger.cut(9, 4, 4)
    assert pynvml.nvmlGpuInstanceGetInfo(instance).profileId == 9


def test_a_refused_mode_change_is_returned_and_stays_pending(driver):
    stranger.cut(19, 0, 1)
    assert pynvml.nvmlDeviceSetMigMode(stranger.gpu_handle(), 0) == pynvml.NVML_ERROR_IN_USE
    assert pynvml.nvmlDeviceGetMigMode(stranger.gpu_handle()) == [1, 0]


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)])
def test_a_missing_compiler_fails_in_ci_and_skips_elsewhere(tmp_path, monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(outcome, match="C compiler"):
        double.build(tmp_path)
