"""Runs a job as plain processes on the node."""

from typing import Any

from slicewise.events.commands import Start
from slicewise_agent.executor.base import Job
from slicewise_agent.executor.environment import job_environment
from slicewise_agent.executor.supervised import SupervisedExecutor
from slicewise_agent.node.journal import Entry


class ProcessExecutor(SupervisedExecutor):
    def accepts(self, start: Start) -> bool:
        return not start.image

    def owns(self, entry: Entry) -> bool:
        return not entry.setup.runtime

    def warm_up(self) -> None:
        self.launcher.refill()

    def how_to_run(self, job: Job, entry: Entry, workdir: str) -> dict[str, Any]:
        return {"env": job_environment(job.start, entry), "container": None}
