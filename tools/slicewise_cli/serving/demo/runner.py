"""Runs the demo from start to summary."""

import asyncio
import logging
import tempfile
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.live import Live

from slicewise.bus import is_kafka, resolve_address, topics
from slicewise.bus.protocol import Bus, publish
from slicewise.client.async_client import AsyncClient
from slicewise.errors import SlicewiseError
from slicewise.events.codec import Decoder
from slicewise.events.requests import Cancel
from slicewise.events.status import Job, Node
from slicewise.events.telemetry import Sample, Telemetry
from slicewise.service.runner import configure_logging, first_of, interrupted
from slicewise_cli.output import print_json, print_table, tell
from slicewise_cli.serving.demo import cluster, summary
from slicewise_cli.serving.demo.view import DemoView
from slicewise_cli.serving.demo.workload import GPUS, JOBS, MEMORY_SCALE, SIZING

_TIMEOUT_S = 150
_decode = Decoder[Job | Node | Telemetry](Job | Node | Telemetry)


def run(bus: str | None, *, as_json: bool) -> None:
    address = resolve_address(bus)
    configure_logging(logging.ERROR)
    tell(f"{len(JOBS)} real processes on EMULATED GPUs ({GPUS}), sliced and, beside that, one job per GPU.")
    bus_name = "Kafka" if is_kafka(address) else "embedded"
    tell(f"GPU memory is resident memory times {MEMORY_SCALE}. Bus: {bus_name}.")
    view = DemoView()
    with tempfile.TemporaryDirectory(prefix="slicewise-demo-", ignore_cleanup_errors=True) as folder:
        asyncio.run(_run_jobs(address, Path(folder), view))
    if not view.finished:
        raise SlicewiseError("the demo was stopped before its jobs had ended")
    _print_summary(view, as_json)
    for job in view.jobs.values():
        if job.state != "succeeded":
            raise SlicewiseError(f"the demo's job {job.key} is {job.state}: {job.reason}")


async def _run_jobs(address: str, folder: Path, view: DemoView) -> None:
    async with cluster.services(address, folder) as (bus, services):
        watchers = [_watch(bus, topic.name, view) for topic in (topics.JOBS, topics.NODES, topics.TELEMETRY)]
        await first_of(*watchers, _submit_all(bus, view), _display(view), _failure(services), interrupted())
        if not view.finished:
            await _cancel_all(bus)


async def _failure(services: "asyncio.Task[None]") -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.shield(services), _TIMEOUT_S)


async def _watch(bus: Bus, topic: str, view: DemoView) -> None:
    async with bus.reader(topic) as reader:
        while True:
            for record in await reader.read(1):
                if isinstance(event := _decode(record.value), Job | Node | Sample):
                    view.update(event)


async def _submit_all(bus: Bus, view: DemoView) -> None:
    async def submit_to(pool: str) -> None:
        async with AsyncClient(bus.address, pool=pool) as client:
            for job in JOBS:
                await client.submit(
                    job.command,
                    id=job.name,
                    # They share one script, so by default they would be taken for one workload.
                    workload=job.name,
                    memory=job.memory,
                    time_limit=job.time_limit,
                    restart="early",
                    env=None,
                    workdir=None,
                )

    while len(view.nodes) < len(SIZING):
        await asyncio.sleep(0.05)
    await asyncio.gather(*map(submit_to, SIZING))
    while not view.finished:
        await asyncio.sleep(0.05)


async def _display(view: DemoView) -> None:
    """Without a terminal, only the decisions."""
    console = Console(stderr=True)
    if console.is_terminal:
        with Live(console=console, auto_refresh=False, transient=False) as live:
            try:
                while True:
                    live.update(view.render(), refresh=True)
                    await asyncio.sleep(0.2)
            finally:
                live.update(view.render(), refresh=True)
    while True:
        while view.decisions:
            tell(view.decisions.pop(0))
        await asyncio.sleep(0.2)


async def _cancel_all(bus: Bus) -> None:
    """Jobs outlive the services, so they are ended first."""
    with suppress(SlicewiseError, TimeoutError):
        await publish(bus, [Cancel(pool=pool, id=job.name) for pool in SIZING for job in reversed(JOBS)])
        async with asyncio.timeout(5), AsyncClient(bus.address) as client:
            for job in await client.jobs():
                await client.wait(job)


def _print_summary(view: DemoView, as_json: bool) -> None:
    by_pool = {
        pool: summary.figures([job for job in view.jobs.values() if job.pool == pool]) for pool in SIZING
    }
    if as_json:
        print_json({"emulated": True, **by_pool})
        return
    print("\nMeasured on emulated GPUs. These jobs only hold memory, so a small slice does not slow them.")
    rows = [(label, *(by_pool[pool][name] for pool in SIZING)) for name, label in summary.LABELS.items()]
    print_table([("", *SIZING), *rows], indent="  ")
