"""`slicewise nodes`, `workloads`, `tenants` and `rejected`"""

import time
from typing import TYPE_CHECKING

from slicewise_cli.options import BusOption, JsonOption, PoolOption, TenantOption

if TYPE_CHECKING:
    from slicewise.events.status import GpuStatus, Node, SliceStatus, Tenant, Workload


def nodes(pool: PoolOption = None, bus: BusOption = None, as_json: JsonOption = False) -> None:
    """List nodes, with their GPUs and slices, and name the slow GPUs."""
    from slicewise import Client
    from slicewise_cli.output import print_json

    with Client(bus, pool=pool) as client:
        found = client.nodes()
    (print_json if as_json else print_nodes)(found)


def print_nodes(found: list["Node"]) -> None:
    from slicewise_cli.output import print_columns

    rows = [_gpu_row(node, gpu) for node in found for gpu in node.gpus]
    print_columns(
        ("POOL", "NODE", "GPU", "MODEL", "POWER", "SLICES", "SLOWDOWN", "STATE"), rows, {"SLOWDOWN"}
    )
    if hosts := [_host_row(node) for node in found if node.cpus or node.host_memory_mib or node.labels]:
        print()
        print_columns(("POOL", "NODE", "CPUS", "HOST MEMORY", "LABELS"), hosts, {"LABELS"})


def workloads(
    pool: PoolOption = None, tenant: TenantOption = None, bus: BusOption = None, as_json: JsonOption = False
) -> None:
    """List what has been learned, beside what was declared."""
    from slicewise import Client
    from slicewise_cli.output import print_columns, print_json

    with Client(bus, pool=pool, tenant=tenant) as client:
        found = client.workloads()
    if as_json:
        print_json(found)
    else:
        header = ("TENANT", "WORKLOAD", "RUNS", "PEAK MiB", "NEXT MiB", "DECLARED MiB", "COMPUTE", "CLASS")
        print_columns(header, [_workload_row(workload) for workload in found], optional=())


def tenants(
    pool: PoolOption = None, tenant: TenantOption = None, bus: BusOption = None, as_json: JsonOption = False
) -> None:
    """List tenants, with their terms and what they have used."""
    from slicewise import Client
    from slicewise_cli.output import print_json

    with Client(bus, pool=pool, tenant=tenant) as client:
        found = client.tenants()
    (print_json if as_json else print_tenants)(found)


def print_tenants(found: list["Tenant"]) -> None:
    from slicewise_cli.output import print_columns

    header = ("POOL", "TENANT", "QUOTA", "LIMIT", "WEIGHT", "HELD GPUS", "GPU HOURS", "BUDGET", "ENERGY")
    print_columns((*header, "RESTART"), [_tenant_row(tenant) for tenant in found], optional={"RESTART"})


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
        workload.job_class,
    )


def _tenant_row(tenant: "Tenant") -> tuple[object, ...]:
    from slicewise.units import format_energy

    terms = tenant.terms
    quota, limit, budget = (
        "" if value is None else f"{value:,.10g}"
        for value in (terms.quota_gpus, terms.limit_gpus, terms.budget_gpu_hours)
    )
    if terms.budget_gpu_hours is not None and tenant.gpu_hours >= terms.budget_gpu_hours:
        budget += " (spent)"
    used = f"{round(tenant.held_gpus, 2):,g}", f"{tenant.gpu_hours:,.2f}"
    energy = format_energy(tenant.energy_j) if tenant.energy_j else ""
    return (
        tenant.pool,
        tenant.name,
        quota,
        limit,
        f"{terms.weight:g}",
        *used,
        budget,
        energy,
        terms.restart or "",
    )


def _host_row(node: "Node") -> tuple[object, ...]:
    from slicewise.units import format_memory

    labels = " ".join(f"{name}={value}" for name, value in sorted(node.labels.items()))
    return (
        node.pool,
        node.name,
        node.cpus or "",
        format_memory(node.host_memory_mib) if node.host_memory_mib else "",
        labels,
    )


def _gpu_row(node: "Node", gpu: "GpuStatus") -> tuple[object, ...]:
    return (
        node.pool,
        node.name,
        gpu.index,
        f"{gpu.model or 'unknown'}{' (emulated)' * gpu.emulated}",
        "-" if gpu.power_w is None else f"{gpu.power_w:.0f} W",
        " ".join(map(_slice_cell, gpu.slices)) or "none cut",
        ", ".join(f"{name} {slowdown:.2f}" for name, slowdown in sorted(gpu.slowdowns.items())),
        "; ".join(
            filter(None, (_health(node, gpu), _drain_state(node, gpu), gpu.slow and f"slow: {gpu.slow}"))
        ),
    )


def _health(node: "Node", gpu: "GpuStatus") -> str:
    from slicewise.overview import MAX_NODE_AGE_S

    if node.state != "ready":
        return node.state
    if time.time() - node.updated_s > MAX_NODE_AGE_S:
        return "unknown: placement is not running"
    return gpu.problem or ("" if node.drained or gpu.drained else "ready")


def _drain_state(node: "Node", gpu: "GpuStatus") -> str:
    if not (reason := node.drained or gpu.drained):
        return ""
    return f"{'draining' if any(slice_.job for slice_ in gpu.slices) else 'drained'}: {reason}"


def _slice_cell(slice_: "SliceStatus") -> str:
    return f"[{slice_.profile} {slice_.job.rpartition('/')[2] if slice_.job else slice_.state}]"
