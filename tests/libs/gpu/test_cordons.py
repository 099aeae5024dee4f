"""Fatal errors, from the driver to what the agent's core is told."""

from contextlib import ExitStack, closing

import pynvml
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slicewise.errors import BadInput
from slicewise.gpu import cordons
from slicewise.gpu.cordons import Cordons
from slicewise.gpu.geometry import UNDIVIDED, Slice
from slicewise.gpu.mps.gpu import share
from slicewise.gpu.nvml.gpu import open_gpus
from slicewise.gpu.nvml.health import MAX_EVENTS_AT_ONCE
from slicewise_agent.core.instructions import ApplyLayout, Identity
from slicewise_agent.node.gpus import NodeGpus
from tests.libs.gpu.double.boards import board, gpu_uuid

FIRST, SECOND = gpu_uuid(0), gpu_uuid(1)
SMALL = Slice("1g.5gb", 0)
ME = Identity("default", "gpu-7", "journal", 1, may_switch_mig=True)


@pytest.fixture
def start(tmp_path):
    """Starts the agent's side afresh, and has it look once."""
    with ExitStack() as stack:

        async def start():
            hardware = NodeGpus(open_gpus(["all"], may_switch_mig=True), Cordons(tmp_path, ME.node))
            await cordoned(stack.enter_context(closing(hardware)))
            return hardware

        yield start


async def cordoned(hardware):
    return [(await hardware.observe(uuid)).state.cordoned for uuid in hardware.uuids]


async def problem(hardware):
    return (await hardware.observe(FIRST)).state.problem


FAULTS = {
    "xid": ("A100-40GB", lambda driver: driver.xid(0, 119), "Xid 119", "--gpu-reset -i 0"),
    "off the bus": ("A100-40GB", lambda driver: driver.xid(0, 79), "fell off the bus", "reboot the node"),
    "ecc in MIG mode": ("A100-40GB", lambda driver: driver.ecc_error(0), "ECC error", "--gpu-reset"),
    "ecc": ("V100-32GB", lambda driver: driver.ecc_error(0), "ECC error", "--gpu-reset"),
    "remapping": ("H100-80GB", lambda driver: driver.set(0, remapping_failed=1), "remapped", "replaced"),
    "retirement": ("V100-32GB", lambda driver: driver.set(0, retirement_pending=1), "retired", "--gpu-reset"),
    "verdict": ("H100-80GB", lambda driver: driver.set(0, recovery_action=2), "asks for a reboot", "reboot"),
}


@pytest.mark.parametrize(("model", "strike", "cause", "fix"), FAULTS.values(), ids=FAULTS)
async def test_a_fatal_error_cordons_its_gpu_alone_until_it_is_resumed(
    install, start, model, strike, cause, fix
):
    driver = install(model, model)
    hardware = await start()
    strike(driver)
    assert await cordoned(hardware) == [True, False]
    said = await problem(hardware)
    assert said.index(cause) < said.rindex(fix) < said.index("`slicewise resume gpu-7 --gpu 0`")
    hardware = await start()
    assert await problem(hardware) == said
    assert (await hardware.uncordon(FIRST)).state.problem == ""
    assert await cordoned(hardware) == await cordoned(await start()) == [False, False]


@pytest.mark.parametrize(("model", "strike"), [fault[:2] for fault in FAULTS.values()], ids=FAULTS)
async def test_a_reboot_lifts_no_cordon_and_the_same_error_anew_cordons_again(install, start, model, strike):
    driver = install(model)
    hardware = await start()
    strike(driver)
    await hardware.observe(FIRST)
    driver.reboot()
    driver.set(0, remapping_failed=0)
    hardware = await start()
    assert await cordoned(hardware) == [True]
    await hardware.uncordon(FIRST)
    strike(driver)
    assert await cordoned(hardware) == [True]


async def test_a_jobs_own_faults_cordon_nothing_and_a_flood_of_them_hides_no_fatal_one(install, start):
    driver = install("A100-40GB")
    hardware = await start()
    for xid in (8, 31, 32, 43, 45, 63, 68, 69, 92, 109, *[13] * MAX_EVENTS_AT_ONCE, 95):
        driver.xid(0, xid)
    assert await cordoned(hardware) == [False]
    assert (await problem(hardware)).startswith("cordoned: Xid 95, an uncontained ECC error; ")


async def test_errors_from_before_the_last_reset_are_history_but_later_ones_count(install, start):
    driver = install("V100-32GB", "V100-32GB")
    driver.set(0, ecc_lifetime=3)
    driver.set(1, ecc_lifetime=3, ecc_recent=1)
    assert await cordoned(await start()) == [False, True]
    driver.ecc_error(0)
    driver.reboot()
    assert await cordoned(await start()) == [True, True]


async def test_a_forgiven_error_that_mig_mode_hid_does_not_cordon_when_it_shows(install, start):
    driver = install("A100-40GB")
    hardware = await start()
    driver.ecc_error(0)
    await hardware.observe(FIRST)
    await hardware.uncordon(FIRST)
    assert (await hardware.repartition(ApplyLayout(FIRST, (UNDIVIDED,)), ME)).error == ""
    assert await cordoned(hardware) == [False]


async def test_no_xid_is_lost_to_a_change_of_mode(install, start):
    driver = install(board("A100-40GB", mig=False))
    hardware = await start()
    driver.xid(0, 74)
    assert (await hardware.repartition(ApplyLayout(FIRST, (SMALL,)), ME)).error == ""
    assert "Xid 74" in await problem(hardware)
    driver.xid(0, 64)
    assert "NVLink error and Xid 64" in await problem(hardware)
    assert "replaced" in (await hardware.repartition(ApplyLayout(FIRST, ()), ME)).seen.state.problem


async def test_an_error_that_comes_just_before_a_resume_is_not_forgiven(install, start):
    driver = install("A100-40GB")
    hardware = await start()
    driver.xid(0, 48)
    assert (await hardware.uncordon(FIRST)).state.cordoned


async def test_a_gpu_that_was_lost_stays_cordoned_when_it_returns_under_another_index(install, start):
    driver = install("A100-40GB", "A100-40GB")
    hardware = await start()
    driver.set(0, lost=True)
    assert await cordoned(hardware) == [True, False]
    driver.reboot()
    driver.swap(0, 1)
    hardware = await start()
    assert (hardware.uuids, await cordoned(hardware)) == ([SECOND, FIRST], [False, True])
    assert "--gpu 1`" in await problem(hardware)


async def test_a_driver_that_tells_little_cordons_nothing_and_one_silence_hides_no_other_error(
    install, start
):
    driver = install("A100-40GB")
    driver.set(0, ecc_off=True, recovery_action=-1)
    driver.fail(0, "nvmlDeviceRegisterEvents", pynvml.NVML_ERROR_NOT_SUPPORTED)
    hardware = await start()
    assert await cordoned(hardware) == [False]
    driver.set(0, remapping_failed=1)
    assert await cordoned(hardware) == [True]


async def test_a_gpu_shared_through_mps_is_cordoned_too(install, mps_folder):
    driver = install("V100-32GB")
    with closing(NodeGpus([share(open_gpus(["0"])[0], mps_folder)])) as hardware:
        await hardware.observe(FIRST)
        driver.xid(0, 48)
        assert await cordoned(hardware) == [True]


async def test_a_cordon_holds_while_the_disk_is_full_and_is_stored_afterwards(install, start, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    driver = install("A100-40GB")
    hardware = await start()
    with monkeypatch.context() as patch:
        patch.setattr(cordons, "write_durably", full)
        driver.xid(0, 48)
        assert await cordoned(hardware) == [True]
    await hardware.observe(FIRST)
    assert await cordoned(await start()) == [True]


JSON = st.sampled_from(["null", "1", '"a"', "[]", "{}", '{"g": 1}', '{"g": {"faults": ["of-later"]}}'])


@given(
    st.binary()
    | st.builds(lambda *parts: b'{"version": %b, "gpus": %b}' % parts, *[JSON.map(str.encode)] * 2)
)
def test_a_damaged_file_is_named_with_its_fix(tmp_path_factory, content):
    folder = tmp_path_factory.getbasetemp()
    (folder / cordons.FILE_NAME).write_bytes(content)
    try:
        cordon = Cordons(folder).cause_and_fix("g", 0)
    except BadInput as error:
        cordon = str(error)
    assert cordon is None or "cordoned: of-later" in cordon or "is damaged; delete it" in cordon
