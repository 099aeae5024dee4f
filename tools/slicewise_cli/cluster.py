"""`slicewise nodes`, `workloads` and `rejected`"""

import time
from typing import TYPE_CHECKING

from slicewise_cli.options import BusOption, JsonOption, PoolOption, TenantOption

if TYPE_CHECKING:
    from slicewise.events.status import GpuStatus, Node, SliceStatus, Workload


def nodes(pool: PoolOption = None, bus: BusOption = None, as_json: JsonOption = False) -> None:
    """List nodes, with their GPUs and slices."""
    from slicewise import Client
    from slicewise_cli.output import print_json, print_table

    with Client(bus, pool=pool) as client:
        found = client.nodes()
    if as_json:
        print_json(found)
    else:
        rows = [_gpu_row(node, gpu) for node in found for gpu in node.gpus]
        print_table([("POOL", "NODE", "GPU", "MODEL", "POWER", "SLICES", "STATE"), *rows])


def workloads(
    pool: PoolOption = None, tenant: TenantOption = None, bus: BusOption = None, as_json: JsonOption = False
) -> None:
    """List what has been learned, beside what was declared."""
    from slicewise import Client
    from slicewise_cli.output import print_json, print_table

    with Client(bus, pool=pool, tenant=tenant) as client:
        found = client.workloads()
    if as_json:
        print_json(found)
    else:
        header = ("TENANT", "WORKLOAD", "RUNS", "PEAK MiB", "NEXT MiB", "DECLARED MiB", "COMPUTE")
        print_table([header, *map(_workload_row, found)])


def rejected(bus: BusOption = None, as_json: JsonOption = False) -> None:
    """List messages that could not be used, with their causes."""
    from slicewise import Client
    from slicewise_cli.output import local_time, print_json, print_table, shortened

    with Client(bus) as client:
        found = client.rejected()
    if as_json:
        print_json(found)
    else:
        rows = [(local_time(r.time_s), r.origin, shortened(r.message, 40), r.cause) for r in found]
        print_table([("TIME", "ORIGIN", "MESSAGE", "CAUSE"), *rows])


def _workload_row(workload: "Workload") -> tuple[object, ...]:
    sizes = (
        f"{mib:,.0f}" if mib else "-"
        for mib in (workload.peak_mib, workload.memory_mib, workload.declared_mib)
    )
    return (
        workload.tenant,
        workload.name,
        workload.runs,
        *sizes,
        f"{workload.compute:.0%}" if workload.compute else "-",
    )


def _gpu_row(node: "Node", gpu: "GpuStatus") -> tuple[object, ...]:
    return (
        node.pool,
        node.name,
        gpu.index,
        f"{gpu.model or 'unknown'}{' (emulated)' * gpu.emulated}",
        "-" if gpu.power_w is None else f"{gpu.power_w:.0f} W",
        " ".join(map(_slice_cell, gpu.slices)) or "none cut",
        _health(node, gpu),
    )


def _health(node: "Node", gpu: "GpuStatus") -> str:
    if node.state != "ready":
        return node.state
    # A ready node is published every ten seconds, so silence means that placement is down.
    return (
        "unknown: placement is not running" if time.time() - node.updated_s > 60 else gpu.problem or "ready"
    )


def _slice_cell(slice_: "SliceStatus") -> str:
    return f"[{slice_.profile} {slice_.job.rpartition('/')[2] if slice_.job else slice_.state}]"
