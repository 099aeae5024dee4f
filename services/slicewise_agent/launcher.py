"""Starts supervisors. One always waits ready, so a job does not pay for an interpreter's start."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress

import orjson

from slicewise.events.commands import Start
from slicewise_agent import supervisor
from slicewise_agent.environment import job_environment
from slicewise_agent.journal import Entry


class Supervisor:
    """The agent's end of a supervisor's pipes."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-X", "utf8", supervisor.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._orders, self._news = self._process.stdin, self._process.stdout
        self.pid = self._process.pid

    @property
    def gone(self) -> bool:
        return self._process.poll() is not None

    async def order(self, entry: Entry, start: Start) -> None:
        """The environment goes through the pipe, so it is never on the node's disk."""
        if start.workdir is None:
            with suppress(OSError):
                entry.scratch_folder.mkdir(exist_ok=True)
        order = {
            "folder": str(entry.folder),
            "log_file": str(entry.log_file),
            "command": start.command,
            "workdir": start.workdir or str(entry.scratch_folder),
            "env": job_environment(start, entry),
        }
        # A large environment fills the pipe. If the write fails, the attempt is found unclaimed.
        with suppress(OSError):
            await asyncio.to_thread(self._write, orjson.dumps(order) + b"\n")

    async def news(self, timeout_s: float) -> None:
        """Returns as soon as the job has started or the supervisor has ended."""
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._news, readable.set)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await readable.wait()
                if not os.read(self._news.fileno(), 1024):
                    self._process.wait()
        finally:
            loop.remove_reader(self._news)

    def let_go(self) -> None:
        """One that has no job ends. One that has a job carries on alone."""
        with suppress(OSError):
            self._orders.close()
        self._news.close()

    def _write(self, line: bytes) -> None:
        with self._orders:
            self._orders.write(line)


class Launcher:
    def __init__(self) -> None:
        self._spare: Supervisor | None = None

    def take(self) -> Supervisor:
        spare, self._spare = self._spare, None
        return spare if spare and not spare.gone else Supervisor()

    def refill(self) -> None:
        with suppress(OSError):
            self._spare = self._spare or Supervisor()

    def close(self) -> None:
        if self._spare:
            self._spare.let_go()
            self._spare = None
