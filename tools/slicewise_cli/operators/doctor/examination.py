"""Decides what this machine is, and so which checks apply."""

import asyncio
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from slicewise.bus import is_gateway, resolve_address
from slicewise.client.address import client_address
from slicewise.errors import BadInput, SlicewiseError
from slicewise.events.base import ID_PATTERN
from slicewise.gpu.cluster import parse_cluster
from slicewise.gpu.cordons import Cordons
from slicewise_cli.operators.doctor import cluster, gpus, host
from slicewise_cli.operators.doctor.findings import Finding, from_error
from slicewise_cli.options import check_choice
from slicewise_cli.pools import pool_name
from slicewise_cli.serving import node_setup


@dataclass(frozen=True)
class Patient:
    gpus: str | None
    emulate: str | None
    node: str | None
    switch_mig: bool
    mps: bool
    runtime: str | None
    state: Path | None
    pool: str | None
    bus: str | None


def examine(patient: Patient) -> list[Finding]:
    if patient.gpus is not None and patient.emulate is not None:
        raise BadInput("give either --gpus or --emulate, not both")
    if patient.node is not None and not re.fullmatch(ID_PATTERN, patient.node):
        raise BadInput("--node must be letters, digits, '.', '-' and '_'")
    if patient.runtime is not None:
        check_choice("--runtime", patient.runtime, ("docker", "podman", "none"))
    pool, is_named = pool_name(patient.pool), patient.gpus is not None or patient.emulate is not None
    address = resolve_address(patient.bus) if is_named else client_address(patient.bus)
    # Whoever goes through a gateway is a user, even on a machine with GPUs.
    if is_gateway(address):
        return asyncio.run(cluster.check_gateway(address, patient.pool))
    only_a_client = None if is_named else gpus.why_none()
    local = [only_a_client] if only_a_client else list(_node(patient, pool, address))
    return [*local, *asyncio.run(cluster.check_bus(address, patient.pool, is_node=not only_a_client))]


def _node(patient: Patient, pool: str, address: str) -> Iterator[Finding]:
    name = patient.node or node_setup.host_name()
    state = node_setup.state_folder(patient.state, address)
    if patient.emulate is not None:
        count = sum(map(len, parse_cluster(patient.emulate).values()))
        yield Finding("gpus", "ok", f"{count} emulated, so no driver is needed")
    else:
        try:
            cordons = Cordons(state / "nodes" / f"{pool}.{name}", name, read_only=True)
        except SlicewiseError as error:
            cordons = Cordons(node=name)
            yield from_error("cordons", error)
        selection = "all" if patient.gpus is None else patient.gpus
        yield from gpus.check(selection, cordons, switch_mig=patient.switch_mig, mps=patient.mps)
    yield from host.check(state, patient.runtime)
