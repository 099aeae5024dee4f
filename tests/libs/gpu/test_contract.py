"""What every `Gpu` must do. Each test runs emulated and on NVML's double, with MIG and with MPS."""

import itertools
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from slicewise.gpu.catalogue import CATALOGUE, lookup
from slicewise.gpu.device import GpuError, apply_layout
from slicewise.gpu.emulated import EmulatedGpu
from slicewise.gpu.geometry import UNDIVIDED, Slice
from slicewise.gpu.mps.gpu import share
from slicewise.gpu.mps.profiles import in_eighths
from slicewise.gpu.nvml.gpu import open_gpus
from tests.libs.gpu.jobs import cuda_job, job

MIG = SimpleNamespace(
    small=Slice("1g.5gb", 0),
    wider=Slice("1g.10gb", 0),
    medium=Slice("2g.10gb", 2),
    left=Slice("4g.20gb", 0),
    large=Slice("3g.20gb", 4),
    full=Slice("7g.40gb", 0),
    illegal=[Slice("2g.10gb", 1), Slice("1g.5gb", 7), Slice("1g.5gb", -1), Slice("1g.5gb+me", 0)],
)
EIGHTHS = SimpleNamespace(
    small=Slice("1of8", 0),
    wider=Slice("2of8", 0),
    medium=Slice("2of8", 2),
    left=Slice("4of8", 0),
    large=Slice("4of8", 4),
    full=Slice("8of8", 0),
    illegal=[Slice("2of8", 7), Slice("1of8", 8), Slice("1of8", -1), Slice("1g.5gb", 0)],
)
only_mig = pytest.mark.parametrize("backend", ["emulated", "nvml"], indirect=True)


class Emulated:
    slices, model, kind = MIG, "A100-40GB", "MIG"

    def __init__(self, request):
        self.state_file = request.getfixturevalue("tmp_path") / "gpu.json"

    def describe(self, model):
        return lookup(model)

    def open(self, model):
        self.entry = self.describe(model)
        return self.reopen()

    def reopen(self):
        return EmulatedGpu(self.entry, "node", 0, state_file=self.state_file)

    def process(self, gpu, device, memory_mib=0):
        return job(gpu, device, memory_mib)


class EmulatedMps(Emulated):
    slices, model, kind = EIGHTHS, "V100-32GB", "MPS"

    def describe(self, model):
        return in_eighths(lookup(model))


class Nvml:
    slices, model, kind = MIG, "A100-40GB", "MIG"
    describe = Emulated.describe

    def __init__(self, request):
        self.install = request.getfixturevalue("install")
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


class NvmlMps(Nvml):
    slices, model, kind = EIGHTHS, "V100-32GB", "MPS"
    describe = EmulatedMps.describe

    def __init__(self, request):
        super().__init__(request)
        self.folder = request.getfixturevalue("mps_folder")

    def open(self, model):
        gpu = super().open(model)
        gpu.set_mig(True)
        return gpu

    def reopen(self):
        return share(super().reopen(), self.folder)

    def process(self, gpu, device, memory_mib=0):
        return cuda_job(self.driver, gpu, device, memory_mib)


BACKENDS = {"emulated": Emulated, "nvml": Nvml, "emulated-mps": EmulatedMps, "nvml-mps": NvmlMps}


@pytest.fixture(params=BACKENDS)
def backend(request):
    return BACKENDS[request.param](request)


@pytest.fixture
def gpu(backend):
    return backend.open(backend.model)


@pytest.fixture
def on(backend):
    """Slices that the GPU can have."""
    return backend.slices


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
    assert model == backend.describe(name).model
    for slice_ in (Slice(profile.name, start) for profile in model.profiles for start in profile.starts):
        apply_layout(gpu, [slice_], may_switch_mig=False)
        assert layout(gpu) == [slice_]


def test_identity_is_stable(backend, gpu):
    assert (gpu.index, gpu.uuid[:4], gpu.emulated) == (0, "GPU-", isinstance(backend, Emulated))
    assert backend.reopen().uuid == gpu.uuid


def test_mig_mode_without_slices_offers_nothing(gpu):
    state = gpu.inspect()
    assert (state.mig, state.slices, state.problem) == (True, (), "")


def test_slices_are_ordered_by_start_and_have_devices_of_their_own(backend, gpu, on):
    devices = cut(gpu, on.large, on.small, on.medium)
    assert layout(gpu) == [on.small, on.medium, on.large]
    assert len(set(devices)) == 3
    assert all(device.startswith(backend.kind) for device in devices)


def test_an_illegal_placement_is_refused(gpu, on):
    for slice_ in (*on.illegal, UNDIVIDED):
        with pytest.raises(GpuError, match="not a legal placement"):
            gpu.create(slice_)
    assert layout(gpu) == []


def test_an_overlap_is_refused(gpu, on):
    gpu.create(on.large)
    for slice_ in (on.large, on.small._replace(start=6), on.full):
        with pytest.raises(GpuError, match="no room"):
            gpu.create(slice_)
    assert layout(gpu) == [on.large]


def test_destroying_a_slice_leaves_the_others_and_frees_its_room(gpu, on):
    _, kept = cut(gpu, on.small, on.large)
    gpu.destroy(on.small)
    assert cut(gpu, on.left)[1] == kept


def test_only_a_slice_that_exists_can_be_destroyed(gpu, on):
    gpu.create(on.small)
    for slice_ in (on.small._replace(start=1), on.wider, UNDIVIDED):
        with pytest.raises(GpuError, match="no slice"):
            gpu.destroy(slice_)
    assert layout(gpu) == [on.small]


def test_a_process_and_its_memory_show_on_its_slice_alone(backend, gpu, on):
    idle, busy = cut(gpu, on.small, on.large)
    with backend.process(gpu, busy, memory_mib=64) as pid:
        assert [found.pids for found in gpu.inspect().slices] == [(), (pid,)]
        assert 64 <= gpu.memory_used_mib(busy) < 90
        assert gpu.memory_used_mib(idle) == 0
    assert gpu.memory_used_mib(busy) == 0


def test_a_slice_cannot_be_destroyed_until_its_process_has_ended(backend, gpu, on):
    (device,) = cut(gpu, on.small)
    with backend.process(gpu, device):
        with pytest.raises(GpuError, match="in use"):
            gpu.destroy(on.small)
        assert gpu.inspect().slices[0].device == device
    gpu.destroy(on.small)
    assert layout(gpu) == []


def test_a_device_that_is_gone_has_no_memory_reading(gpu, on):
    (device,) = cut(gpu, on.small)
    gpu.memory_used_mib(device)
    gpu.destroy(on.small)
    gpu.create(on.large)
    for gone in (device, gpu.uuid, ""):
        with pytest.raises(GpuError, match="no device"):
            gpu.memory_used_mib(gone)


def test_slices_and_their_processes_outlive_the_agent(backend, gpu, on):
    device, _ = cut(gpu, on.small, on.large)
    with backend.process(gpu, device) as pid:
        state = backend.reopen().inspect()
        assert state == gpu.inspect()
        assert state.slices[0].pids == (pid,)


@only_mig
def test_utilisation_is_unknown_without_performance_counters(backend, gpu, on):
    (device,) = cut(gpu, on.small)
    with backend.process(gpu, device):
        assert [gpu.load(device).utilisation, gpu.load(device).utilisation] == [None, None]


def test_power_is_in_watts(gpu):
    assert 30 < gpu.power_w() < 400


def test_with_mig_mode_off_the_gpu_is_one_device(backend, gpu, on):
    gpu.set_mig(False)
    with backend.process(gpu, gpu.uuid, memory_mib=32) as pid:
        (found,) = gpu.inspect().slices
        assert (found.slice, found.device, found.pids) == (UNDIVIDED, gpu.uuid, (pid,))
        assert 32 <= gpu.memory_used_mib(gpu.uuid) < 58
    with pytest.raises(GpuError, match="MIG mode is off"):
        gpu.create(on.small)
    with pytest.raises(GpuError, match="no slice"):
        gpu.destroy(UNDIVIDED)


def test_the_mode_cannot_change_under_a_slice(gpu, on):
    gpu.create(on.small)
    with pytest.raises(GpuError, match="in use"):
        gpu.set_mig(False)
    gpu.set_mig(True)
    assert (layout(gpu), gpu.inspect().problem) == ([on.small], "")


def test_the_mode_cannot_change_under_a_process(backend, gpu):
    gpu.set_mig(False)
    with backend.process(gpu, gpu.uuid), pytest.raises(GpuError, match="in use"):
        gpu.set_mig(True)
    assert (layout(gpu), gpu.inspect().problem) == ([UNDIVIDED], "")


@only_mig
def test_a_gpu_without_mig_stays_undivided(backend):
    gpu = backend.open("L40S-48GB")
    gpu.set_mig(False)
    apply_layout(gpu, [UNDIVIDED], may_switch_mig=False)
    with pytest.raises(GpuError, match="no MIG"):
        gpu.set_mig(True)
    assert layout(gpu) == [UNDIVIDED]


def test_a_layout_is_applied_around_a_running_job(backend, gpu, on):
    *_, busy = cut(gpu, on.small, on.medium, on.large)
    with backend.process(gpu, busy) as pid:
        apply_layout(gpu, [on.large, on.left], may_switch_mig=False)
        assert layout(gpu) == [on.left, on.large]
        assert (gpu.inspect().slices[1].device, gpu.inspect().slices[1].pids) == (busy, (pid,))


def test_a_layout_that_would_disturb_a_job_changes_nothing(backend, gpu, on):
    _, busy = cut(gpu, on.small, on.large)
    with backend.process(gpu, busy) as pid:
        for target in ([on.full], [UNDIVIDED]):
            with pytest.raises(GpuError, match=f"in use by process {pid}"):
                apply_layout(gpu, target, may_switch_mig=True)
        assert layout(gpu) == [on.small, on.large]


@only_mig
def test_a_layout_switches_the_mode_only_when_allowed(gpu, on):
    gpu.create(on.small)
    with pytest.raises(GpuError, match="--switch-mig"):
        apply_layout(gpu, [UNDIVIDED], may_switch_mig=False)
    assert layout(gpu) == [on.small]
    for target in ([UNDIVIDED], [on.medium, on.large], []):
        apply_layout(gpu, target, may_switch_mig=True)
        assert layout(gpu) == target


@pytest.mark.parametrize("backend", ["emulated-mps", "nvml-mps"], indirect=True)
def test_a_shared_gpu_is_divided_and_made_whole_without_leave(gpu, on):
    for target in ([UNDIVIDED], [on.medium, on.large], [], [UNDIVIDED]):
        apply_layout(gpu, target, may_switch_mig=False)
        assert layout(gpu) == target
