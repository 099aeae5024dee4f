"""Selecting real GPUs, and learning their geometry."""

import os
import subprocess
import sys
from dataclasses import replace

import pynvml
import pytest

from slicewise.errors import BadInput
from slicewise.gpu.catalogue import lookup
from slicewise.gpu.device import GpuError, apply_layout
from slicewise.gpu.geometry import UNDIVIDED, GpuModel, Profile, Slice
from slicewise.gpu.nvml.gpu import open_gpus
from tests.libs.gpu import double
from tests.libs.gpu.double.boards import Board, Listing, board, gpu_uuid

SMALL = Slice("1g.5gb", 0)


def python(script, variables):
    command = [sys.executable, "-c", f"from slicewise.gpu.nvml.gpu import *\n{script}"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("selection", "indices"),
    [
        (["all"], [0, 1, 2]),
        (["2", " 0"], [0, 2]),
        ([gpu_uuid(2), "1"], [1, 2]),
        (["1", "1", gpu_uuid(1)], [1]),
    ],
)
def test_gpus_are_selected_by_index_or_uuid(install, selection, indices):
    install("A100-40GB", "V100-32GB", "A30-24GB")
    assert [(gpu.index, gpu.uuid) for gpu in open_gpus(selection)] == [(i, gpu_uuid(i)) for i in indices]


@pytest.mark.parametrize("selection", [["2"], ["-1"], [""], [], ["0", "all"], [gpu_uuid(9)], ["GPU-\0"]])
def test_an_unknown_gpu_is_bad_input_that_lists_those_present(install, selection):
    install("A100-40GB", "V100-32GB")
    with pytest.raises(BadInput, match=rf"0 \({gpu_uuid(0)}\), 1 \({gpu_uuid(1)}\)"):
        open_gpus(selection)


def test_a_slices_uuid_is_not_a_gpu(install):
    install("A100-40GB")
    (gpu,) = open_gpus(["0"])
    gpu.create(SMALL)
    with pytest.raises(BadInput, match="there is no GPU 'MIG-"):
        open_gpus([gpu.inspect().slices[0].device])


@pytest.mark.parametrize("word", ["1", gpu_uuid(1)])
def test_gpus_that_were_not_selected_are_never_touched(install, word):
    driver = install(*[board("A100-40GB", mig=False)] * 3)
    (gpu,) = open_gpus([word], may_switch_mig=True)
    apply_layout(gpu, [SMALL], may_switch_mig=True)
    assert [driver.get(index, "calls") > 0 for index in range(3)] == [False, True, False]


def test_opening_and_inspecting_change_nothing(install):
    driver = install("A100-40GB", board("A100-40GB", mig=False))
    driver.set(1, pending_mode=1)
    assert [gpu.inspect().mig for gpu in open_gpus(["all"], may_switch_mig=True)] == [True, False]
    assert (driver.get(0, "changes"), driver.get(1, "changes")) == (0, 0)


def test_a_missing_library_names_the_fix(tmp_path):
    # An unloadable file comes first in the search, so this holds on a machine with GPUs too.
    (tmp_path / double.LIBRARY).write_bytes(b"")
    result = python("open_gpus(['all'])", {"LD_LIBRARY_PATH": str(tmp_path)})
    assert "NoGpus: cannot reach the GPUs: libnvidia-ml.so.1 was not found; install" in result.stderr


@pytest.mark.parametrize(
    ("code", "fix"),
    [
        (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, "modprobe nvidia"),
        (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "reboot"),
        (pynvml.NVML_ERROR_UNKNOWN, "code 999.*dmesg"),
    ],
)
def test_a_driver_that_does_not_start_names_the_fix(install, code, fix):
    install("A100-40GB").set(0, init_status=code)
    with pytest.raises(GpuError, match=fix):
        open_gpus(["all"])


def test_no_gpus_is_an_error(install):
    install()
    with pytest.raises(GpuError, match=r"no GPUs.*--emulate"):
        open_gpus(["all"])


@pytest.mark.parametrize("selection", [["all"], ["0", "1", "2"], [gpu_uuid(index) for index in range(3)]])
def test_a_lost_gpu_does_not_stop_the_others(install, selection):
    install(*["A100-40GB"] * 3).set(1, lost=True)
    first, lost, last = open_gpus(selection)
    assert lost.index == 1
    assert len({first.uuid, lost.uuid, last.uuid}) == 3
    with pytest.raises(GpuError, match=r"GPU 1 .* is lost.*restart the agent"):
        lost.inspect()
    for gpu in (first, last):
        gpu.create(SMALL)
        assert gpu.memory_used_mib(gpu.inspect().slices[0].device) == 0


def test_a_gpu_whose_uuid_cannot_be_read_is_opened_as_lost(install):
    install("A100-40GB").fail(0, "nvmlDeviceGetUUID", pynvml.NVML_ERROR_GPU_IS_LOST)
    (gpu,) = open_gpus(["all"])
    with pytest.raises(GpuError, match="is lost"):
        gpu.power_w()


def test_a_model_the_catalogue_has_never_seen_is_learned(install):
    half, full = Profile("3g.150gb", 3, 5, 150_000, (0, 5)), Profile("6g.300gb", 6, 10, 300_000, (0,))
    quarter = Profile("2g.60gb", 2, 2, 60_000, (0, 2, 5))
    install(
        Board(
            "NVIDIA Z900", 301_000, True, (Listing(half, 2, 77), Listing(full, 6, 1), Listing(quarter, 17, 2))
        )
    )
    (gpu,) = open_gpus(["0"])
    assert gpu.inspect().model == GpuModel("NVIDIA Z900", 301_000, 6, 10, (quarter, half, full))
    gpu.create(Slice("3g.150gb", 5))
    assert gpu.inspect().slices[0].slice == Slice("3g.150gb", 5)


def test_of_two_profiles_with_one_name_the_first_is_offered(install):
    a30 = board("A30-24GB")
    twin = Listing(replace(a30.listings[0].profile, memory_mib=1), 15, 99)
    install(replace(a30, listings=(*a30.listings, twin)))
    assert open_gpus(["0"])[0].inspect().model == lookup("A30-24GB").model


@pytest.mark.parametrize("refusal", ["hides_profiles", "unprivileged"])
@pytest.mark.parametrize("may_switch_mig", [False, True])
def test_with_mig_mode_off_the_catalogue_stands_in_if_the_mode_may_change(install, refusal, may_switch_mig):
    install(board("A100-40GB", mig=False)).set(0, **{refusal: True})
    state = open_gpus(["0"], may_switch_mig=may_switch_mig)[0].inspect()
    assert state.model == (lookup("A100-40GB").model if may_switch_mig else GpuModel("A100-40GB", 40192))
    assert state.slices[0].slice == UNDIVIDED


def roomier_a100():
    a100 = board("A100-40GB", mig=False)
    listings = [
        replace(each, profile=replace(each.profile, memory_mib=each.profile.memory_mib + 128))
        for each in a100.listings
    ]
    return replace(a100, listings=tuple(listings))


def test_with_mig_mode_off_the_driver_is_asked_first(install):
    install(roomier_a100())
    assert open_gpus(["0"], may_switch_mig=True)[0].inspect().model.profiles[0].memory_mib == 4992


def test_the_drivers_profiles_replace_the_catalogues_for_good(install):
    install(roomier_a100()).set(0, hides_profiles=True)
    (gpu,) = open_gpus(["0"], may_switch_mig=True)
    seen_mib = []
    for layout in ([UNDIVIDED], [SMALL], [UNDIVIDED]):
        apply_layout(gpu, layout, may_switch_mig=True)
        seen_mib.append(gpu.inspect().model.profiles[0].memory_mib)
    assert seen_mib == [4864, 4992, 4992]


def test_a_known_model_whose_driver_denies_mig_has_no_profiles(install):
    install(replace(board("A100-40GB"), listings=()))
    assert open_gpus(["0"], may_switch_mig=True)[0].inspect().model == GpuModel("A100-40GB", 40192)


def test_other_processes_need_only_the_variables_and_share_the_gpus(double_dir):
    variables = double.environment(double_dir, ["V100-32GB", "A100-40GB"], mig=True)
    assert python("open_gpus(['1'])[0].create(Slice('1g.5gb', 0))", variables).stderr == ""
    with double.Driver(variables) as driver:
        device = open_gpus(["1"])[0].inspect().slices[0].device
        driver.start_process(device, 4000, memory_mib=700)
    assert python(f"print(open_gpus(['1'])[0].memory_used_mib({device!r}))", variables).stdout == "700.0\n"
