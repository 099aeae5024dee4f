"""A GPU on which the driver's calls never return."""

import asyncio
import os
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from slicewise.gpu import worker
from slicewise.gpu.device import GpuError
from slicewise.gpu.geometry import Slice
from slicewise.gpu.nvml import links
from slicewise.gpu.nvml.gpu import open_gpus
from slicewise_agent.core.instructions import ApplyLayout, Assignment, Identity
from slicewise_agent.node import gpus as hardware_module
from slicewise_agent.node.gpus import NodeGpus
from tests.libs.gpu.double.boards import gpu_uuid
from tests.services.agent.test_core import start

HUNG, WELL = gpu_uuid(0), gpu_uuid(1)
SMALL = Slice("1g.5gb", 0)
ME = Identity("default", "node", "journal", 1)


@pytest.fixture
def driver(install):
    return install("A100-40GB", "A100-40GB")


def job_on(uuid, device):
    return Assignment(start(1).attempt, replace(start(1).place, gpus=(uuid,), emulated=False), (device,))


async def answer(hardware, uuid):
    async with asyncio.timeout(30):
        while not (seen := await hardware.observe(uuid)).state:
            await asyncio.sleep(0.01)
    return seen.state


async def test_the_others_are_cut_and_sampled_meanwhile(driver):
    with closing(NodeGpus(open_gpus(["all"]))) as hardware:
        driver.set(0, hangs=True)
        stuck = asyncio.create_task(hardware.repartition(ApplyLayout(HUNG, (SMALL,)), ME))
        (found,) = (await hardware.repartition(ApplyLayout(WELL, (SMALL,)), ME)).seen.state.slices
        driver.start_process(found.device, 4000, 700)
        assert (await hardware.measure(job_on(WELL, found.device))).used_mib == 700
        assert not stuck.done()
        driver.set(0, hangs=False)
        assert (await stuck).error == ""


async def test_it_is_reported_and_its_jobs_can_end_and_it_serves_again_once_it_answers(driver, monkeypatch):
    with closing(NodeGpus(open_gpus(["all"]))) as hardware:
        await hardware.observe(HUNG)
        driver.set(0, hangs=True)
        with monkeypatch.context() as patch:
            patch.setattr(worker, "MAX_CALL_S", 0.05)
            assert "GPU 0 hangs: the driver does not answer" in (await hardware.observe(HUNG)).error
        job = job_on(HUNG, "MIG-any")
        await hardware.attach(job, os.getpid(), 7)
        assert (await hardware.measure(job), await hardware.detach(job)) == (None, 7)
        assert "hangs" in (await hardware.repartition(ApplyLayout(HUNG, (SMALL,)), ME)).error
        driver.set(0, hangs=False)
        state = await answer(hardware, HUNG)
        assert (state.slices, state.problem) == ((), "")


async def test_a_repartition_that_hangs_fails_and_the_next_is_never_made_late(driver, monkeypatch):
    monkeypatch.setattr(hardware_module, "MAX_REPARTITION_S", 0.05)
    with closing(NodeGpus(open_gpus(["all"]))) as hardware:
        driver.set(0, hangs=True)
        cuts = [hardware.repartition(ApplyLayout(HUNG, layout), ME) for layout in ((), (SMALL,))]
        assert all("hangs" in done.error for done in await asyncio.gather(*cuts))
        driver.set(0, hangs=False)
        assert (await answer(hardware, HUNG)).slices == ()


def test_asking_for_links_to_it_does_not_hang_its_neighbour(install, monkeypatch):
    monkeypatch.setattr(links, "_MAX_WAIT_S", 0.05)
    driver = install("V100-32GB", "V100-32GB")
    _, neighbour = open_gpus(["all"])
    driver.set(0, hangs=True)
    assert neighbour.inspect().problem == ""


@pytest.mark.parametrize("selection", [["all"], [HUNG, WELL]])
def test_the_others_are_opened(driver, monkeypatch, selection):
    monkeypatch.setattr(worker, "MAX_CALL_S", 0.6)
    driver.set(0, hangs=True)
    hung, well = open_gpus(selection)
    with pytest.raises(GpuError, match="does not answer"):
        hung.inspect()
    assert (well.uuid, well.inspect().problem) == (WELL, "")


def test_it_does_not_keep_the_process_from_ending(driver):
    driver.set(0, hangs=True)
    script = (
        "from slicewise.gpu import worker; from slicewise.gpu.nvml import gpu;"
        "worker.MAX_CALL_S = 0.1; gpu.open_gpus(['0'])"
    )
    subprocess.run([sys.executable, "-c", script], env=os.environ | driver.variables, check=True, timeout=60)
