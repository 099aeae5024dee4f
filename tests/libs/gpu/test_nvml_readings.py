"""Links, clocks, rates and energy."""

import pynvml
import pytest

from slicewise.gpu.device import Load
from slicewise.gpu.nvml import links as nvml_links
from slicewise.gpu.nvml.gpu import open_gpus
from tests.libs.gpu.double.boards import board

IDLE, POWER_CAP, HARDWARE, HARDWARE_THERMAL = 0x1, 0x4, 0x8, 0x40


def test_links_are_to_the_agents_own_gpus_that_answer(install):
    driver = install(*["V100-32GB"] * 5)
    driver.set(0, link_bits=0b11010)
    gpus = open_gpus(["0", "1", "2", "3"])
    driver.set(3, lost=True)
    assert [gpu.inspect().links for gpu in gpus[:3]] == [(1,), (), ()]


def test_a_link_that_mig_mode_hid_is_found_later_and_then_kept(install, monkeypatch):
    monkeypatch.setattr(nvml_links, "LINKS_EVERY_S", 0)
    driver = install(board("A100-40GB", mig=False), "A100-40GB")
    driver.set(0, link_bits=0b10)
    first, second = open_gpus(["all"], may_switch_mig=True)
    found = [first.inspect().links]
    for gpu, mode in ((second, False), (first, True)):
        gpu.set_mig(mode)
        found.append(first.inspect().links)
    assert found == [(), (1,), (1,)]


@pytest.mark.parametrize(
    ("reasons", "clock", "throttled"),
    [
        (0, 0.8, ""),
        (POWER_CAP, 0.8, "power"),
        (HARDWARE | HARDWARE_THERMAL, 0.8, "thermal"),
        (IDLE, None, ""),
    ],
)
def test_an_older_gpu_gives_rates_and_its_clock(install, reasons, clock, throttled):
    install("V100-32GB").set(0, busy_percent=95, memory_percent=30, sm_mhz=1200, clock_reasons=reasons)
    (gpu,) = open_gpus(["0"])
    assert gpu.load(gpu.uuid) == Load(None, 0.95, 0.3, clock, throttled)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_older_driver_gives_its_reasons_under_their_former_name(install):
    driver = install("V100-32GB")
    driver.set(0, clock_reasons=POWER_CAP)
    driver.fail(0, "nvmlDeviceGetCurrentClocksEventReasons", pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    (gpu,) = open_gpus(["0"])
    assert gpu.load(gpu.uuid).throttled == "power"


def test_what_a_board_does_not_report_is_unknown(install):
    driver = install("V100-32GB")
    for function in ("nvmlDeviceGetUtilizationRates", "nvmlDeviceGetClockInfo"):
        driver.fail(0, function, pynvml.NVML_ERROR_NOT_SUPPORTED)
    (gpu,) = open_gpus(["0"])
    assert (gpu.load(gpu.uuid), gpu.energy_j()) == (Load(), None)
    driver.set(0, energy_mj=1500)
    assert gpu.energy_j() == 1.5
