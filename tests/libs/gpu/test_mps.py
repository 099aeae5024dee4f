"""What a GPU that is shared through MPS does beyond the contract."""

import os
import signal
import stat

import pynvml
import pytest

from slicewise.errors import BadInput
from slicewise.gpu.catalogue import CATALOGUE, lookup
from slicewise.gpu.device import GpuError, apply_layout
from slicewise.gpu.emulated import EmulatedGpu
from slicewise.gpu.geometry import UNDIVIDED, Slice
from slicewise.gpu.mps.gpu import share
from slicewise.gpu.mps.profiles import in_eighths
from slicewise.gpu.nvml.gpu import open_gpus
from tests.e2e.cluster import eventually
from tests.libs.gpu.double import mps_control
from tests.libs.gpu.jobs import cuda_job, job

ONE, THREE = Slice("1of8", 0), Slice("3of8", 5)


@pytest.fixture
def driver(install):
    return install("V100-32GB", "A100-40GB", "L40S-48GB")


@pytest.fixture
def gpu(driver, mps_folder):
    return share(open_gpus(["0"])[0], mps_folder)


@pytest.fixture
def devices(gpu):
    apply_layout(gpu, [ONE, THREE], may_switch_mig=False)
    return [found.device for found in gpu.inspect().slices]


@pytest.fixture
def pipes(gpu, mps_folder):
    return mps_folder / gpu.uuid[4:12]


@pytest.mark.parametrize("entry", CATALOGUE.values(), ids=CATALOGUE)
def test_only_a_model_without_mig_is_cut_in_eighths_and_they_fit_in_it(entry):
    model = in_eighths(entry).model
    if entry.model.profiles:
        assert model == entry.model
    else:
        assert [profile.size for profile in model.profiles] == list(range(1, 9))
        assert 0.99 * model.memory_mib < 8 * model.profiles[0].memory_mib < model.whole.memory_mib


def test_opening_changes_nothing_and_leaves_other_gpus_as_they_are(driver, mps_folder):
    driver.set(2, lost=True)
    gpus = open_gpus(["all"])
    shared = [share(gpu, mps_folder) for gpu in gpus]
    assert shared[1:] == gpus[1:]
    assert [found.slice for found in shared[0].inspect().slices] == [UNDIVIDED]
    assert mps_control.daemon_pids(mps_folder) == []


def test_a_slice_gives_its_job_caps_and_the_way_to_a_private_daemon(gpu, devices, pipes):
    assert dict(gpu.inspect().slices[1].variables) == {
        "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": "0=12264M",
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "38",
        "CUDA_MPS_PIPE_DIRECTORY": str(pipes),
        "CUDA_VISIBLE_DEVICES": gpu.uuid,
        "NVIDIA_VISIBLE_DEVICES": gpu.uuid,
    }
    assert (stat.S_IMODE(pipes.stat().st_mode), (pipes / "gpu").read_text().strip()) == (0o700, gpu.uuid)


def test_the_next_agent_finds_the_daemon_and_stops_it_for_a_whole_gpu(devices, mps_folder):
    [daemon] = mps_control.daemon_pids(mps_folder)
    assert os.getsid(daemon) != os.getsid(0)
    gpu = share(open_gpus(["0"])[0], mps_folder)
    gpu.inspect()
    assert mps_control.daemon_pids(mps_folder) == [daemon]
    apply_layout(gpu, [UNDIVIDED], may_switch_mig=False)
    assert (mps_control.daemon_pids(mps_folder), gpu.inspect().slices[0].variables) == ([], ())


def test_no_slice_is_offered_while_the_daemon_cannot_run(gpu, devices, pipes):
    (pipes / "broken").touch()
    os.kill(*mps_control.daemon_pids(pipes), signal.SIGKILL)
    assert "did not start: no driver" in eventually(lambda: gpu.inspect().problem)
    assert [found.device for found in gpu.inspect().slices] == ["", ""]
    (pipes / "broken").unlink()
    assert ([found.device for found in gpu.inspect().slices], gpu.inspect().problem) == (devices, "")


def test_an_id_that_a_reboot_gave_to_another_program_is_no_daemon(gpu, pipes):
    with job(gpu, "nothing") as other:
        (pipes / f"{mps_control.NAME}.pid").write_text(str(other))
        gpu.set_mig(True)
        assert mps_control.daemon_pids(pipes) != [other]


def test_a_stranger_is_a_problem_but_the_server_is_not(driver, gpu, devices, pipes):
    driver.start_process(gpu.uuid, *mps_control.daemon_pids(pipes), 30)
    assert gpu.inspect().problem == ""
    driver.start_process(gpu.uuid, os.getpid(), 1000)
    assert f"process {os.getpid()}, which is no job's" in gpu.inspect().problem


def test_each_job_has_its_own_memory_and_utilisation(driver, gpu, devices):
    with cuda_job(driver, gpu, devices[0], 700, busy_percent=40), cuda_job(driver, gpu, devices[1], 9000):
        driver.set(0, busy_percent=40)
        assert [gpu.memory_used_mib(device) for device in devices] == [700, 9000]
        assert [gpu.load(device)[:3] for device in devices] == [(0.4, 0.4, 0.2), (0, 0, 0)]


def test_work_that_the_driver_does_not_itemise_is_not_taken_for_idleness(driver, gpu, devices):
    driver.set(0, hides_client_work=True, busy_percent=90)
    with cuda_job(driver, gpu, devices[0], busy_percent=90):
        assert gpu.load(devices[0]).compute is None
        driver.set(0, busy_percent=0)
        assert gpu.load(devices[0]).compute == 0


def test_memory_that_the_driver_withholds_is_not_taken_for_none(driver, gpu, devices):
    driver.fail(0, "nvmlDeviceGetMPSComputeRunningProcesses_v3", pynvml.NVML_ERROR_NOT_SUPPORTED)
    with cuda_job(driver, gpu, devices[0], 700), pytest.raises(GpuError, match="withholds"):
        gpu.memory_used_mib(devices[0])


def test_what_mps_cannot_work_without_is_named(driver, mps_folder, monkeypatch):
    (gpu,) = open_gpus(["0"])
    with pytest.raises(BadInput, match="shorter --state"):
        share(gpu, mps_folder / ("x" * 90))
    monkeypatch.setenv("PATH", "")
    with pytest.raises(GpuError, match="needs nvidia-cuda-mps-control"):
        share(gpu, mps_folder)


@pytest.mark.parametrize("layout", [[], [THREE]])
def test_an_emulated_gpu_that_is_no_longer_shared_is_whole_again(tmp_path, layout):
    entry, file = lookup("V100-32GB"), tmp_path / "gpu.json"
    shared = EmulatedGpu(in_eighths(entry), "node", 0, state_file=file)
    for target in ([ONE], layout):
        apply_layout(shared, target, may_switch_mig=False)
    assert EmulatedGpu(entry, "node", 0, state_file=file).inspect() == EmulatedGpu(entry, "node", 0).inspect()
