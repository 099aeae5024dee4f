"""A third executor, with no process and no supervisor, needs nothing but its own classes."""

import asyncio
import time

from slicewise.events.inbox import AttemptStarted
from slicewise_agent.executor.base import Executor, Started
from slicewise_agent.shell import agent
from tests.services.agent.rig import running_node


class Pod:
    """Runs until it is stopped. Its state is in files, so it outlives the agent."""

    def __init__(self, entry):
        self._log, self._pod = entry.log_file, entry.folder / "pod"

    async def start(self, job):
        self._log.write_text(f"{job.start.image}\n")
        self._pod.touch()

    def stop(self, halt):
        self._pod.write_text(halt.outcome)

    def started(self):
        return Started(self._log.stat().st_mtime)

    async def wait(self, timeout_s):
        await asyncio.sleep(timeout_s)
        if outcome := self._pod.read_text():
            return {"ended_s": time.time(), "stop": {"outcome": outcome, "reason": ""}}
        return None

    def close(self):
        pass


class PodExecutor(Executor):
    def accepts(self, start):
        return bool(start.image)

    def owns(self, entry):
        return (entry.folder / "pod").exists()

    async def prepare(self, job):
        return job.setup

    def execution(self, entry):
        return Pod(entry)


async def test_its_job_is_started_adopted_and_stopped_beside_a_process(folder, monkeypatch):
    monkeypatch.setattr(agent, "EXECUTORS", [PodExecutor, *agent.EXECUTORS])
    async with running_node(folder) as node:
        attempt = await node.start("unused", image="trainer")
        await node.next(AttemptStarted)
        assert await node.printed("echo plain", gpu=1) == "plain\n"
        await node.down()
        await node.up()
        await node.stop(attempt)
        assert (await node.ended(attempt)).outcome == "cancelled"
        assert await node.shipped(attempt) == "trainer\n"
