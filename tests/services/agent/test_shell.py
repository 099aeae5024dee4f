"""A whole agent with real processes on the NVML double. The test stands in for placement."""

import asyncio
import sys
from contextlib import asynccontextmanager, closing, suppress

import pynvml
import pytest

from slicewise.bus import open_bus, topics
from slicewise.bus.protocol import END, publish
from slicewise.events.base import AttemptRef, Overflow, Place
from slicewise.events.codec import Decoder
from slicewise.events.commands import Start
from slicewise.events.inbox import Activity, AttemptEnded, AttemptStarted, Heartbeat, Inbox, Inventory
from slicewise.gpu.nvml.gpu import open_gpus
from slicewise_agent.core.activity import Windows
from slicewise_agent.node.journal import Journal
from slicewise_agent.node.settings import AgentSettings
from slicewise_agent.shell.agent import Agent
from tests.e2e.cluster import gated
from tests.libs.gpu import double
from tests.libs.gpu.double.boards import gpu_uuid
from tests.libs.preload.rig import library, program_command, stub_driver

QUICK = AgentSettings("n", sample_s=0.02, heartbeat_s=0.05, activity=Windows(window_s=0.5, repeat_s=1))
STEPPING = """
import os, time
from slicewise import job
while not os.path.exists("enough"):
    job.report(50 * time.time(), None)
    time.sleep(0.01)
"""
decode = Decoder(Inbox)


class Node:
    def __init__(self, bus, inbox, folder):
        self.bus, self.inbox, self.folder, self.unread = bus, inbox, folder, []

    async def next(self, kind, check=lambda event: True):
        async with asyncio.timeout(30):
            while True:
                self.unread = self.unread or [decode(record.value) for record in await self.inbox.read(1)]
                if self.unread and isinstance(event := self.unread.pop(0), kind) and check(event):
                    return event

    async def start(self, command, memory_mib=32768, env=None, **fields):
        inventory = await self.next(Inventory)
        place = Place("n", (inventory.gpus[0].uuid,), (0,), "V100-32GB", "whole", 0, memory_mib, 1, False)
        header = {"pool": "default", "node": "n", "incarnation": inventory.incarnation, "sequence": 1}
        job = {"attempt": AttemptRef("key", "default/default/job", 1), "workdir": str(self.folder)}
        await publish(
            self.bus, [Start(**header, **job, place=place, command=command, env=env or {}, **fields)]
        )


@asynccontextmanager
async def agent(folder):
    async with open_bus(folder / "bus", create=True) as bus:
        await bus.create(topics.of_pool("default"))
        async with bus.reader("inbox.default", offset=END) as inbox:
            with closing(Agent(QUICK, Journal(folder, "default", "n"), open_gpus(["0"]))) as running:
                task = asyncio.create_task(running.run(bus))
                try:
                    yield Node(bus, inbox, folder)
                finally:
                    task.cancel()
                    with suppress(asyncio.CancelledError):
                        await task


@pytest.fixture
def driver(tmp_path, tmp_path_factory):
    variables = double.environment(tmp_path_factory.getbasetemp() / "nvml", ["V100-32GB"], mig=False)
    with double.Driver(variables) as driver:
        yield driver
    for gate in ("enough", "job.go"):
        (tmp_path / gate).touch()


async def test_a_jobs_pace_and_its_gpus_state_reach_placement(driver, tmp_path):
    driver.set(0, busy_percent=80, memory_percent=20, sm_mhz=750, clock_reasons=0x20)
    async with agent(tmp_path) as node:
        await node.start([sys.executable, "-c", STEPPING])
        busy = await node.next(Activity, lambda event: event.steps_per_s == pytest.approx(50, rel=0.1))
        assert (busy.compute_use, busy.bandwidth_use) == pytest.approx((0.8, 0.2))
        assert (busy.clocks, busy.throttled, busy.idle_s) == ((0.5,), ("thermal",), 0)
        driver.set(0, busy_percent=0)
        assert (await node.next(Activity, lambda event: event.idle_s)).idle_s >= 0.5


async def test_energy_that_was_saved_outlives_the_agent(driver, tmp_path):
    cursor = tmp_path / "nodes/default.n/attempts/key/cursor.json"

    async def draw(total_j, saved_j):
        driver.set(0, energy_mj=1000 * total_j)
        async with asyncio.timeout(30):
            while not (cursor.exists() and f'"energy_j":{saved_j}.' in cursor.read_text()):
                await asyncio.sleep(0.01)

    driver.set(0, energy_mj=5_000_000)
    async with agent(tmp_path) as node:
        await node.start(gated(tmp_path, "job"))
        await draw(5000, saved_j=0)
        await draw(5300, saved_j=300)
    async with agent(tmp_path) as node:
        driver.start_process(gpu_uuid(0), 4000, memory_mib=7)
        await node.next(Heartbeat, lambda beat: beat.used_mib == {"key": 7})
        driver.set(0, energy_mj=5_340_000)
        (tmp_path / "job.go").touch()
        assert (await node.next(AttemptEnded)).energy_j == 340


async def test_an_overflowing_jobs_memory_is_what_it_allocated(driver, tmp_path, monkeypatch):
    monkeypatch.setenv("SLICEWISE_PRELOAD", str(library()))
    script = '(echo "allocate(130)"; until [ -e enough ]; do sleep 0.02; done; echo "allocate(5)") | "$@"'
    async with agent(tmp_path) as node:
        await node.start(
            ["sh", "-c", script, "sh", *program_command()],
            memory_mib=100,
            env={"LD_LIBRARY_PATH": str(stub_driver().parent)},
            overflow=Overflow(50),
        )
        # The stub's context takes 10 MiB.
        await node.next(Heartbeat, lambda beat: beat.used_mib == {"key": 140})
        (tmp_path / "enough").touch()
        ended = await node.next(AttemptEnded)
        assert (ended.outcome, ended.peak_mib) == ("succeeded", 145)


async def test_the_node_does_not_swap_for_a_job(driver, tmp_path, monkeypatch):
    monkeypatch.setenv("SLICEWISE_PRELOAD", __file__)
    async with agent(tmp_path) as node:
        await node.start(gated(tmp_path, "job"), overflow=Overflow(2**40))
        ended = await node.next(AttemptEnded)
        assert (ended.outcome, ended.started_s) == ("unplaced", None)
    assert not (tmp_path / "job.starts").exists()


async def test_a_figure_that_the_driver_fails_to_give_costs_no_other(driver, tmp_path):
    for function in ("nvmlDeviceGetClockInfo", "nvmlDeviceGetTotalEnergyConsumption"):
        driver.fail(0, function, pynvml.NVML_ERROR_UNKNOWN)
    async with agent(tmp_path) as node:
        await node.start(gated(tmp_path, "job"))
        await node.next(AttemptStarted)
        driver.start_process(gpu_uuid(0), 4000, memory_mib=7)
        await node.next(Heartbeat, lambda beat: beat.used_mib == {"key": 7})
        (tmp_path / "job.go").touch()
        assert (await node.next(AttemptEnded)).energy_j > 0
