"""Placement decides while it commits, and still starts every job once."""

import asyncio
from contextlib import asynccontextmanager
from itertools import count, islice

from benchmarks.modelled_agents import ModelledAgents
from benchmarks.throughput import requests
from slicewise.bus import open_bus, topics
from slicewise.errors import Unavailable
from slicewise.gpu.cluster import parse_cluster
from slicewise.service.runner import first_of
from slicewise_cli.serving import hosting
from slicewise_placement.settings import PoolSettings


class Unreliable:
    """Its commits are slow. The third is lost, and the sixth succeeds without saying so."""

    confirmed_offset = 0

    def __init__(self, lease):
        self._take_lease = lease
        self.numbers = count(1)

    @asynccontextmanager
    async def lease(self, *topics):
        async with self._take_lease(*topics) as self._lease:
            yield self

    async def commit(self, messages):
        number = next(self.numbers) if messages else 0
        await asyncio.sleep(0.02)
        if number != 3:
            await self._lease.commit(messages)
        if number in (3, 6):
            raise Unavailable("the broker went away")


async def test_no_job_is_lost_or_started_twice_when_commits_fail(tmp_path):
    jobs, started = dict(islice(requests(), 300)), []
    # These refuse a gap in a node's commands, and a repeat.
    agents = ModelledAgents(parse_cluster("2x8xA100-80GB"), 20, started.append)

    async def submit_and_wait(bus):
        for first in range(0, len(jobs), 10):
            await bus.send(list(jobs.values())[first : first + 10])
            await asyncio.sleep(0.01)
        while len(started) < len(jobs):
            await asyncio.sleep(0.02)

    async with open_bus(tmp_path, create=True) as bus, asyncio.timeout(120):
        await bus.create(topics.of_pool("default"))
        bus.lease = (unreliable := Unreliable(bus.lease)).lease
        async with bus.reader("commands.default") as commands:
            services = hosting.run_all(bus, [hosting.admission(), hosting.placement(PoolSettings())])
            await first_of(services, agents.run(bus, commands), submit_and_wait(bus))
    assert sorted(started) == sorted(jobs)
    assert next(unreliable.numbers) > 7
