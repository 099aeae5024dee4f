"""Gives a new pool a past: finished jobs, decided by the real core and stored as placement stores them.

Only the changelog is written, since placement reads no other topic when it takes over.
"""

import time
from collections.abc import Iterator

from slicewise.bus import open_bus, topics
from slicewise.bus.protocol import Message
from slicewise.events.base import DEFAULT
from slicewise.events.commands import Start
from slicewise.events.inbox import Admitted, AttemptEnded, AttemptStarted, GpuReport, Inventory, JobSpec, Need
from slicewise.gpu.catalogue import CATALOGUE
from slicewise_placement import plugins
from slicewise_placement.core import PlacementCore
from slicewise_placement.settings import PoolSettings
from slicewise_placement.state import changelog

_NODE = "retired"
_JOBS_PER_BATCH = 1000


async def store_finished_jobs(address: str, jobs: int) -> None:
    async with open_bus(address) as bus:
        await bus.create(topics.of_pool(DEFAULT))
        for entries in _changelog(jobs):
            # The node that ran them is left out, so that no new job waits for it.
            kept = [entry for entry in entries if not entry[0].startswith(("node/", "gpu/"))]
            await bus.send([Message(topics.state(DEFAULT).name, *entry) for entry in kept])


def _changelog(jobs: int) -> Iterator[list[tuple[str, bytes | None]]]:
    core, now_s = plugins.restore(PoolSettings(), {}, "epoch"), time.time()
    gpus = (GpuReport("GPU-0", 0, CATALOGUE["A100-80GB"].model),)
    core.handle(Inventory(pool=DEFAULT, node=_NODE, incarnation=1, journal="j", gpus=gpus), now_s)
    for number in range(1, jobs + 1):
        _run_job(core, f"old-{number}", f"workload-{number % 100}", now_s)
        if number % _JOBS_PER_BATCH == 0 or number == jobs:
            yield [
                *changelog.entries(core.store, core.store.take_changes()),
                changelog.meta_entry(core.store.meta),
            ]


def _run_job(core: PlacementCore, name: str, workload: str, now_s: float) -> None:
    spec = JobSpec(("python", "train.py", name), Need(profile="1g.10gb"), workload=workload)
    admitted = Admitted(pool=DEFAULT, tenant=DEFAULT, id=name, origin=name, spec=spec, digest=name)
    [attempt] = [output.attempt for output in core.handle(admitted, now_s) if isinstance(output, Start)]
    core.handle(AttemptStarted(pool=DEFAULT, node=_NODE, attempt=attempt, started_s=now_s), now_s)
    core.handle(
        AttemptEnded(
            pool=DEFAULT, node=_NODE, attempt=attempt, outcome="succeeded", reason="", ended_s=now_s
        ),
        now_s,
    )
