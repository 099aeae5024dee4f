"""Jobs a second through Kafka, from request to start command, on a pool of 10,000 A100-80GB.

The broker, admission and placement are real, each a process. This process is the producer and the modelled
agents. A job counts when its start command, committed, reaches its agent. The producer keeps a fixed number
of requests unanswered, so placement cannot put off the agents' reports until the count is over. Every job
declares its memory and has no environment. No telemetry or output is sent, and no predictor runs.

In one run the jobs stay, on slices that are cut for them. In the other a job ends for each that starts.
"""

import argparse
import asyncio
import gc
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import orjson
import psutil

from benchmarks.modelled_agents import ModelledAgents
from benchmarks.report import print_markdown
from slicewise.bus import open_bus, topics
from slicewise.bus.protocol import Bus, Message
from slicewise.events.base import DEFAULT
from slicewise.gpu.cluster import parse_cluster
from slicewise.service.runner import first_of
from slicewise.units import MIB
from tests.broker import running_broker
from tests.e2e.cluster import Cluster

WINDOWS = 4
"""After one more, which warms up."""
UNANSWERED = 4000
PRODUCED_AT_ONCE = 250
MOST_RUNNING = {"jobs stay": None, "jobs end": 5000}
MEMORY_SHARES = {"8GiB": 0.8, "16GiB": 0.15, "32GiB": 0.05}
TENANTS, WORKLOADS = 10, 100
_STALL_S = 60


@dataclass(frozen=True)
class Mark:
    time_s: float
    cpu_s: dict[str, float]
    repartitions: int
    resident_mib: dict[str, float]


def requests() -> Iterator[tuple[str, Message]]:
    """With each job's key."""
    chance = random.Random(0)
    memories = chance.choices(list(MEMORY_SHARES), list(MEMORY_SHARES.values()), k=WORKLOADS)
    for number in range(10**9):
        workload = chance.randrange(WORKLOADS)
        job_id, tenant = f"job-{number}", f"team-{workload % TENANTS}"
        command = ["python", f"train{workload}.py", "--seed", str(number)]
        request = {"id": job_id, "tenant": tenant, "command": command, "memory": memories[workload]}
        yield f"{DEFAULT}/{tenant}/{job_id}", Message(topics.REQUESTS.name, job_id, orjson.dumps(request))


class Run:
    def __init__(
        self, nodes: int, window_jobs: int, most_running: int | None, processes: dict[str, psutil.Process]
    ) -> None:
        self._agents = ModelledAgents(parse_cluster(f"{nodes}x8xA100-80GB"), most_running, self._started)
        self._processes = processes
        self._sent_s: dict[str, float] = {}
        self._answered = asyncio.Event()
        self.window_jobs = window_jobs
        self.delays_s: list[float] = []
        self.marks: list[Mark] = []

    async def measure(self, address: str, marks: int = WINDOWS + 1) -> None:
        async with open_bus(address) as bus, bus.reader(topics.commands(DEFAULT).name) as commands:
            await first_of(self._agents.run(bus, commands), self._produce(bus, marks))

    async def _produce(self, bus: Bus, marks: int) -> None:
        source = requests()
        # The inventories go first.
        await asyncio.sleep(2)
        while len(self.marks) < marks:
            self._answered.clear()
            if room := (UNANSWERED - len(self._sent_s)) // PRODUCED_AT_ONCE * PRODUCED_AT_ONCE:
                batch = dict(next(source) for _ in range(room))
                self._sent_s |= dict.fromkeys(batch, time.monotonic())
                await bus.send(list(batch.values()))
            else:
                await asyncio.wait_for(self._answered.wait(), _STALL_S)

    def _started(self, job: str) -> None:
        """A second start of one job fails here."""
        self.delays_s.append(time.monotonic() - self._sent_s.pop(job))
        self._answered.set()
        if len(self.delays_s) % self.window_jobs == 0:
            cpu_s = {name: sum(process.cpu_times()[:2]) for name, process in self._processes.items()}
            resident_mib = {name: each.memory_info().rss / MIB for name, each in self._processes.items()}
            self.marks.append(Mark(time.monotonic(), cpu_s, self._agents.repartitions, resident_mib))


def processes_of(cluster: Cluster) -> dict[str, psutil.Process]:
    """A broker in Docker is no child of this process, and is left out."""
    found = {name: psutil.Process(process.pid) for name, process in cluster.processes.items()}
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if "kafka.Kafka" in child.cmdline():
                found["broker"] = child
    return found | {"producer and agents": psutil.Process()}


def run_once(address: str, nodes: int, window_jobs: int, most_running: int | None) -> Run:
    with tempfile.TemporaryDirectory() as folder, Cluster(address, folder) as cluster:
        for service in ("admission", "placement"):
            cluster.start(service, "serve", service)
        for service in ("admission", "placement"):
            cluster.wait_for_log(service, "ready")
        run = Run(nodes, window_jobs, most_running, processes_of(cluster))
        gc.freeze()
        asyncio.run(run.measure(address))
        if cluster.client.rejected() or "reconnecting" in cluster.service_logs():
            raise RuntimeError(f"the run was not clean:\n{cluster.service_logs()[-3000:]}")
    return run


def rate_row(run: Run) -> list[str]:
    marks, jobs = run.marks[: WINDOWS + 1], WINDOWS * run.window_jobs
    rates = [run.window_jobs / (end.time_s - start.time_s) for start, end in pairwise(marks)]
    return [
        f"{jobs / (marks[-1].time_s - marks[0].time_s):,.0f}",
        f"{min(rates):,.0f} to {max(rates):,.0f}",
        f"{statistics.median(run.delays_s[run.window_jobs :]):.2f}",
        f"{(marks[-1].repartitions - marks[0].repartitions) / jobs:.2f}",
    ]


def cpu_row(run: Run) -> list[str]:
    first, last = run.marks[0].cpu_s, run.marks[WINDOWS].cpu_s
    used_s = [last[name] - first[name] for name in last]
    return [f"{1e6 * seconds / (WINDOWS * run.window_jobs):.0f}" for seconds in (*used_s, sum(used_s))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1250, help="of 8 GPUs, with room for about 40 jobs each")
    parser.add_argument("--window-jobs", type=int, default=8000)
    options = parser.parse_args()
    with running_broker() as server:
        runs = {
            name: run_once(f"kafka://{server}?prefix=run-{number}.", options.nodes, options.window_jobs, most)
            for number, (name, most) in enumerate(MOST_RUNNING.items())
        }
    windows = f"Over {WINDOWS} windows of {options.window_jobs:,} jobs"
    print_markdown(
        ["Run", "Jobs a second", windows, f"Median wait among {UNANSWERED:,}, s", "Repartitions a job"],
        [[name, *rate_row(run)] for name, run in runs.items()],
    )
    print_markdown(
        ["CPU a job, µs", *next(iter(runs.values())).marks[0].cpu_s, "all"],
        [[name, *cpu_row(run)] for name, run in runs.items()],
    )


if __name__ == "__main__":
    main()
