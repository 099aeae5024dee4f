"""Agents and their GPUs, from the command line."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from slicewise.bus import default_state_folder, is_kafka, resolve_address
from slicewise.errors import BadInput
from slicewise.events.base import ID_PATTERN
from slicewise.gpu.catalogue import Entry
from slicewise.gpu.cluster import parse_cluster
from slicewise.gpu.device import Gpu
from slicewise.gpu.emulated import EmulatedGpu
from slicewise_agent.journal import Journal
from slicewise_agent.settings import AgentSettings
from slicewise_agent.shell import Agent
from slicewise_cli.options import check_range
from slicewise_cli.output import tell
from slicewise_cli.pools import pool_name

MAX_EMULATED_NODES = 64
MAX_EMULATED_GPUS_PER_NODE = 64


@dataclass(frozen=True)
class NodeOptions:
    gpus: str | None
    emulate: str | None
    pool: str | None = None
    switch_mig: bool = False
    observe_only: bool = False
    memory_scale: float = 1


def host_name() -> str:
    return socket.gethostname()


def state_folder(state: Path | None, bus: str | None) -> Path:
    address = resolve_address(bus)
    return (
        state.expanduser().absolute()
        if state
        else default_state_folder()
        if is_kafka(address)
        else Path(address)
    )


@contextmanager
def agents(options: NodeOptions, state: Path, name: str | None) -> Iterator[list[Agent]]:
    """With a `name`, one node. Without, the emulated nodes are `node-0` and so on."""
    with ExitStack() as stack:
        found = []
        for node, entries in _nodes(options, name).items():
            # A failure to open real GPUs must leave no state behind, so it comes first.
            real = [] if entries else _real_gpus(options)
            journal = stack.enter_context(closing(Journal(state, pool_name(options.pool), node)))
            gpus = real or _emulated_gpus(options, node, entries, journal.folder)
            settings = AgentSettings(
                node,
                pool_name(options.pool),
                may_switch_mig=options.switch_mig or bool(entries),
                observe_only=options.observe_only,
                memory_scale=options.memory_scale,
            )
            found.append(stack.enter_context(closing(Agent(settings, journal, gpus))))
        yield found


def describe(options: NodeOptions) -> None:
    tell(f"GPUs: EMULATED {options.emulate}" if options.emulate else f"GPUs: real ({options.gpus})")
    if os.geteuid() == 0 and not options.observe_only:
        tell("Jobs will run as root, so whoever can write to the bus has root on this node.")


def _nodes(options: NodeOptions, name: str | None) -> dict[str, list[Entry]]:
    """A node without entries has real GPUs."""
    if (options.gpus is None) == (options.emulate is None):
        raise BadInput("give either --gpus (indices, UUIDs or all) or --emulate (such as 2xA100-40GB)")
    if name is not None and not re.fullmatch(ID_PATTERN, name):
        raise BadInput(f"the node's name {name[:40]!r} must be letters, digits, '.', '-' and '_'; set --node")
    check_range("--memory-scale", options.memory_scale, 1e-6, 1e6)
    if options.emulate is None:
        if options.memory_scale != 1:
            raise BadInput("--memory-scale applies only to emulated GPUs; leave it out")
        return {name or host_name(): []}
    cluster = parse_cluster(options.emulate)
    if len(cluster) > MAX_EMULATED_NODES or max(map(len, cluster.values())) > MAX_EMULATED_GPUS_PER_NODE:
        raise BadInput(
            f"--emulate runs at most {MAX_EMULATED_NODES} nodes of {MAX_EMULATED_GPUS_PER_NODE} GPUs; "
            "use `slicewise simulate` for more"
        )
    if name is not None and len(cluster) > 1:
        raise BadInput("an agent runs one node; give --emulate as GPUSxMODEL, and start an agent per node")
    return cluster if name is None else {name: cluster["node-0"]}


def _real_gpus(options: NodeOptions) -> list[Gpu]:
    from slicewise.gpu.nvml import open_gpus

    selection = [part.strip() for part in (options.gpus or "").split(",") if part.strip()]
    return open_gpus(selection, may_switch_mig=options.switch_mig, observe_only=options.observe_only)


def _emulated_gpus(options: NodeOptions, node: str, entries: list[Entry], folder: Path) -> list[Gpu]:
    return [
        EmulatedGpu(
            entry,
            node,
            index,
            memory_scale=options.memory_scale,
            state_file=folder / f"emulated-{index}.json",
        )
        for index, entry in enumerate(entries)
    ]
