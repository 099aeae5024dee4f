"""What every `Gpu` must do. Each test runs on the emulated GPU, and on NVML over the test double."""

import itertools
import subprocess
import sys
from contextlib import contextmanager

import pytest

from slicewise.gpu.catalogue import CATALOGUE, lookup
from slicewise.gpu.device import GpuError, apply_layout
from slicewise.gpu.emulated import EmulatedGpu
from slicewise.gpu.geometry import UNDIVIDED, Slice
from slicewise.gpu.nvml import open_gpus

SMALL, MEDIUM, LARGE = Slice("1g.5gb", 0), Slice("2g.10gb", 2), Slice("3g.20gb", 4)
FULL = Slice("7g.40gb", 0)

# The child holds memory until its input ends. Its parent stays, and never reaps it.
JOB = """
import os, signal, sys
if child := os.fork():
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    print("ended", flush=True)
    signal.pause()
held = b"x" * int(sys.argv[1]) * 2**20
print(os.getpid(), flush=True)
sys.stdin.read()
"""


class Emulated:
    def __init__(self, folder):
        self.state_file = folder / "gpu.json"
        self.parents = []

    def open(self, model):
        self.entry = lookup(model)
        return self.reopen()

    def reopen(self):
        return EmulatedGpu(self.entry, "node", 0, state_file=self.state_file)

    @contextmanager
    def process(self, gpu, device, memory_mib=0):
        command = [sys.executable, "-IS", "-c", JOB, str(memory_mib)]
        parent = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.parents.append(parent)
        gpu.attach(device, parent.pid)
        yield int(parent.stdout.readline())
        parent.stdin.close()
        parent.stdout.readline()

    def close(self):
        for parent in self.parents:
            with parent:
                parent.kill()


class Nvml:
    def __init__(self, install):
        self.install = install
        self.pids = itertools.count(4000)

    def open(self, model):
        self.driver = self.install(model)
        return self.reopen()

    def reopen(self):
        return open_gpus(["0"], may_switch_mig=True)[0]

    @contextmanager
    def process(self, gpu, device, memory_mib=0):
        pid = next(self.pids)
        gpu.attach(device, pid - 1000)
        self.driver.start_process(device, pid, memory_mib)
        yield pid
        self.driver.end_process(pid)


@pytest.fixture(params=["emulated", "nvml"])
def backend(request, tmp_path):
    if request.param == "nvml":
        return Nvml(request.getfixturevalue("install"))
    emulated = Emulated(tmp_path)
    request.addfinalizer(emulated.close)
    return emulated


@pytest.fixture
def gpu(backend):
    return backend.open("A100-40GB")


def layout(gpu):
    return [found.slice for found in gpu.inspect().slices]


def cut(gpu, *slices):
    """Returns the devices, ordered by start."""
    for slice_ in slices:
        gpu.create(slice_)
    return [found.device for found in gpu.inspect().slices]


@pytest.mark.parametrize("name", CATALOGUE)
def test_the_model_is_reported_and_each_legal_slice_can_be_cut(backend, name):
    gpu = backend.open(name)
    model = gpu.inspect().model
    assert model == CATALOGUE[name].model
    for slice_ in (Slice(profile.name, start) for profile in model.profiles for start in profile.starts):
        apply_layout(gpu, [slice_], may_switch_mig=False)
        assert layout(gpu) == [slice_]


def test_identity_is_stable(backend, gpu):
    assert (gpu.index, gpu.uuid[:4], gpu.emulated) == (0, "GPU-", isinstance(backend, Emulated))
    assert backend.reopen().uuid == gpu.uuid


def test_mig_mode_without_slices_offers_nothing(gpu):
    state = gpu.inspect()
    assert (state.mig, state.slices, state.problem) == (True, (), "")


def test_slices_are_ordered_by_start_and_have_devices_of_their_own(gpu):
    devices = cut(gpu, LARGE, SMALL, MEDIUM)
    assert layout(gpu) == [SMALL, MEDIUM, LARGE]
    assert len(set(devices)) == 3
    assert all(device.startswith("MIG-") for device in devices)


@pytest.mark.parametrize(
    "slice_", [Slice("2g.10gb", 1), Slice("1g.5gb", 7), Slice("1g.5gb", -1), Slice("1g.5gb+me", 0), UNDIVIDED]
)
def test_an_illegal_placement_is_refused(gpu, slice_):
    with pytest.raises(GpuError, match="not a legal placement"):
        gpu.create(slice_)
    assert layout(gpu) == []


@pytest.mark.parametrize("slice_", [LARGE, Slice("1g.5gb", 6), FULL])
def test_an_overlap_is_refused(gpu, slice_):
    gpu.create(LARGE)
    with pytest.raises(GpuError, match="no room"):
        gpu.create(slice_)
    assert layout(gpu) == [LARGE]


def test_destroying_a_slice_leaves_the_others_and_frees_its_room(gpu):
    _, kept = cut(gpu, SMALL, LARGE)
    gpu.destroy(SMALL)
    assert cut(gpu, Slice("4g.20gb", 0))[1] == kept


@pytest.mark.parametrize("slice_", [Slice("1g.5gb", 1), Slice("1g.10gb", 0), UNDIVIDED])
def test_only_a_slice_that_exists_can_be_destroyed(gpu, slice_):
    gpu.create(SMALL)
    with pytest.raises(GpuError, match="no slice"):
        gpu.destroy(slice_)
    assert layout(gpu) == [SMALL]


def test_a_process_and_its_memory_show_on_its_slice_alone(backend, gpu):
    idle, busy = cut(gpu, SMALL, LARGE)
    with backend.process(gpu, busy, memory_mib=64) as pid:
        assert [found.pids for found in gpu.inspect().slices] == [(), (pid,)]
        assert 64 <= gpu.memory_used_mib(busy) < 90
        assert gpu.memory_used_mib(idle) == 0
    assert gpu.memory_used_mib(busy) == 0


def test_a_slice_cannot_be_destroyed_until_its_process_has_ended(backend, gpu):
    (device,) = cut(gpu, SMALL)
    with backend.process(gpu, device):
        with pytest.raises(GpuError, match="in use"):
            gpu.destroy(SMALL)
        assert gpu.inspect().slices[0].device == device
    gpu.destroy(SMALL)
    assert layout(gpu) == []


def test_a_device_that_is_gone_has_no_memory_reading(gpu):
    (device,) = cut(gpu, SMALL)
    gpu.memory_used_mib(device)
    gpu.destroy(SMALL)
    gpu.create(LARGE)
    for gone in (device, gpu.uuid, ""):
        with pytest.raises(GpuError, match="no device"):
            gpu.memory_used_mib(gone)


def test_slices_and_their_processes_outlive_the_agent(backend, gpu):
    device, _ = cut(gpu, SMALL, LARGE)
    with backend.process(gpu, device) as pid:
        state = backend.reopen().inspect()
        assert state == gpu.inspect()
        assert state.slices[0].pids == (pid,)


def test_utilisation_is_unknown_without_performance_counters(backend, gpu):
    (device,) = cut(gpu, SMALL)
    with backend.process(gpu, device):
        assert [gpu.utilisation(device), gpu.utilisation(device)] == [None, None]


def test_power_is_in_watts(gpu):
    assert 30 < gpu.power_w() < 400


def test_with_mig_mode_off_the_gpu_is_one_device(backend, gpu):
    gpu.set_mig(False)
    with backend.process(gpu, gpu.uuid, memory_mib=32) as pid:
        (found,) = gpu.inspect().slices
        assert (found.slice, found.device, found.pids) == (UNDIVIDED, gpu.uuid, (pid,))
        assert 32 <= gpu.memory_used_mib(gpu.uuid) < 58
    with pytest.raises(GpuError, match="MIG mode is off"):
        gpu.create(SMALL)
    with pytest.raises(GpuError, match="no slice"):
        gpu.destroy(UNDIVIDED)


def test_the_mode_cannot_change_under_a_slice(gpu):
    gpu.create(SMALL)
    with pytest.raises(GpuError, match="in use"):
        gpu.set_mig(False)
    gpu.set_mig(True)
    assert (layout(gpu), gpu.inspect().problem) == ([SMALL], "")


def test_the_mode_cannot_change_under_a_process(backend, gpu):
    gpu.set_mig(False)
    with backend.process(gpu, gpu.uuid), pytest.raises(GpuError, match="in use"):
        gpu.set_mig(True)
    assert (layout(gpu), gpu.inspect().problem) == ([UNDIVIDED], "")


def test_a_gpu_without_mig_stays_undivided(backend):
    gpu = backend.open("L40S-48GB")
    gpu.set_mig(False)
    apply_layout(gpu, [UNDIVIDED], may_switch_mig=False)
    with pytest.raises(GpuError, match="no MIG"):
        gpu.set_mig(True)
    assert layout(gpu) == [UNDIVIDED]


def test_a_layout_is_applied_around_a_running_job(backend, gpu):
    *_, busy = cut(gpu, SMALL, MEDIUM, LARGE)
    with backend.process(gpu, busy) as pid:
        apply_layout(gpu, [LARGE, Slice("4g.20gb", 0)], may_switch_mig=False)
        assert layout(gpu) == [Slice("4g.20gb", 0), LARGE]
        assert (gpu.inspect().slices[1].device, gpu.inspect().slices[1].pids) == (busy, (pid,))


def test_a_layout_that_would_disturb_a_job_changes_nothing(backend, gpu):
    _, busy = cut(gpu, SMALL, LARGE)
    with backend.process(gpu, busy) as pid:
        for target in ([FULL], [UNDIVIDED]):
            with pytest.raises(GpuError, match=f"in use by process {pid}"):
                apply_layout(gpu, target, may_switch_mig=True)
        assert layout(gpu) == [SMALL, LARGE]


def test_a_layout_switches_the_mode_only_when_allowed(gpu):
    gpu.create(SMALL)
    with pytest.raises(GpuError, match="--switch-mig"):
        apply_layout(gpu, [UNDIVIDED], may_switch_mig=False)
    assert layout(gpu) == [SMALL]
    for target in ([UNDIVIDED], [MEDIUM, LARGE], []):
        apply_layout(gpu, target, may_switch_mig=True)
        assert layout(gpu) == target
