"""Starts the demo's services, apart from any real ones, and removes them afterwards."""

import asyncio
import secrets
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from slicewise.bus import is_kafka, open_bus
from slicewise.bus.kafka.address import KafkaAddress
from slicewise.bus.protocol import Bus
from slicewise.bus.topics import of_pool
from slicewise.errors import Unavailable
from slicewise_cli.pools import pool_settings
from slicewise_cli.serving import hosting, node_setup
from slicewise_cli.serving.agent_options import NodeOptions
from slicewise_cli.serving.demo.workload import GPUS, MEMORY_SCALE, SIZING

_NODE = "node-0"


@asynccontextmanager
async def services(asked_address: str, folder: Path) -> AsyncIterator[tuple[Bus, "asyncio.Task[None]"]]:
    """Gives the bus, and a task that ends only if a service fails."""
    on_kafka = is_kafka(asked_address)
    address = _own_prefix(asked_address) if on_kafka else str(folder)
    async with AsyncExitStack() as stack:
        bus = await stack.enter_async_context(open_bus(address, create=True))
        await bus.create({topic: None for pool in SIZING for topic in of_pool(pool)})
        if on_kafka:
            stack.push_async_callback(_delete_topics, bus)
        task = asyncio.create_task(
            _as_processes(address, folder) if on_kafka else _in_this_process(bus, folder)
        )
        try:
            yield bus, task
        finally:
            task.cancel()
            await asyncio.wait([task])


def _own_prefix(address: str) -> str:
    parsed = KafkaAddress.parse(address)
    return str(replace(parsed, prefix=f"{parsed.prefix}demo-{secrets.token_hex(4)}."))


async def _delete_topics(bus: Bus) -> None:
    from slicewise.bus.kafka.topics import delete_topics

    with suppress(Unavailable):
        await delete_topics(KafkaAddress.parse(bus.address), sorted(await bus.topics()))


async def _in_this_process(bus: Bus, folder: Path) -> None:
    found = [hosting.admission(), hosting.predictor()]
    async with AsyncExitStack() as stack:
        for pool, sizing in SIZING.items():
            options = NodeOptions(
                None, GPUS, pool, allow_root=True, memory_scale=MEMORY_SCALE, no_limits=True
            )
            found += map(hosting.agent, stack.enter_context(node_setup.agents(options, folder, _NODE)))
            found.append(hosting.placement(pool_settings(pool, sizing=sizing)))
        await hosting.run_all(bus, found)


async def _as_processes(address: str, folder: Path) -> None:
    commands = [["predictor"], ["admission"]]
    for pool, sizing in SIZING.items():
        emulation = ["--emulate", GPUS, "--memory-scale", str(MEMORY_SCALE), "--state", str(folder)]
        commands.append(["placement", "--pool", pool, "--sizing", sizing, "--key-file", str(folder / "key")])
        commands.append(["agent", "--pool", pool, "--node", _NODE, "--allow-root", "--no-limits", *emulation])
    processes = []
    with (folder / "services.log").open("ab") as log:
        try:
            for command in commands:
                whole = [sys.executable, "-m", "slicewise_cli", "serve", *command, "--bus", address]
                # In sessions of their own, so that after Ctrl-C they can still end the jobs.
                processes.append(subprocess.Popen(whole, stdout=log, stderr=log, start_new_session=True))
            while all(process.poll() is None for process in processes):
                await asyncio.sleep(0.2)
            raise Unavailable(f"a service stopped: {(folder / 'services.log').read_text()[-1000:]}")
        finally:
            for process in processes:
                process.kill()
                process.wait()
