"""What clients are shown of the pool's state."""

from typing import Literal

from slicewise.events.inbox import GpuReport, Heartbeat
from slicewise.events.status import GpuStatus, Job, Node, SliceStatus, Tenant, Workload
from slicewise.gpu.geometry import UNDIVIDED, Slice
from slicewise_placement import history, tenants
from slicewise_placement.pool import Pool
from slicewise_placement.ranks import RANKS
from slicewise_placement.records import JobRecord, NodeRecord, Speed, TenantRecord, WorkloadRecord
from slicewise_placement.settings import Order
from slicewise_placement.speeds import SLOW

_GIB_HOUR_MIB_S = 1024 * 3600
_User = tuple[str, float | None]
"""The key of the job on a slice, and the memory that it uses."""


def job_view(job: JobRecord, order: Order = "default") -> Job:
    return Job(
        id=job.id,
        tenant=job.tenant,
        pool=job.pool,
        state=job.state,
        reason=job.reason,
        attempts=len(job.history),
        exit_code=job.history[-1].exit_code if job.finished and job.history else None,
        command=job.spec.command,
        workdir=job.spec.workdir,
        workload=job.spec.workload,
        # What follows "#" is a quick hash of the environment, against which guesses could be tested.
        digest=job.digest.partition("#")[0],
        submitted_s=job.submitted_s,
        ended_s=job.ended_s,
        history=tuple(job.history),
        decisions=tuple(job.decisions),
        priority=job.spec.priority,
        held=job.spec.hold,
        held_by_operator=job.held_by_operator,
        max_priority=job.max_priority,
        array=job.spec.member_of.array if job.spec.member_of else None,
        standing=job.standing,
        rank=RANKS[order](job) if job.state == "queued" and job.waiting else (),
        image=job.spec.image,
        declared_mib=job.spec.need.memory_mib or None,
    )


def tenant_view(pool: Pool, tenant: TenantRecord) -> Tenant:
    return Tenant(
        name=tenant.name,
        pool=pool.settings.pool,
        terms=tenant.terms,
        held_gpus=round(tenant.held_gpus, 4),
        gpu_hours=tenant.gpu_s / 3600,
        energy_j=tenant.energy_j,
        updated_s=tenant.updated_s,
        requested_gib_hours=tenant.requested_mib_s / _GIB_HOUR_MIB_S,
        share=tenants.share(tenant) if pool.settings.order == "default" else None,
        used_gib_hours=tenant.used_mib_s / _GIB_HOUR_MIB_S,
    )


def workload_view(pool: Pool, workload: WorkloadRecord) -> Workload:
    return Workload(
        name=workload.name,
        tenant=workload.tenant,
        pool=pool.settings.pool,
        runs=workload.runs,
        peak_mib=history.peak_mib(workload) or None,
        memory_mib=history.memory_mib(workload),
        declared_mib=workload.declared_mib or None,
        compute=workload.compute or None,
        fixed_share=workload.fixed_share,
        updated_s=workload.updated_s,
        job_class=workload.job_class,
    )


def node_state(node: NodeRecord) -> Literal["ready", "quiet", "lost"]:
    return "lost" if node.lost_s is not None else "quiet" if node.quiet else "ready"


def node_view(pool: Pool, name: str) -> Node:
    node = pool.nodes[name]
    reports = sorted((gpu.report for gpu in pool.gpus[name].values()), key=lambda report: report.index)
    return Node(
        name=name,
        pool=pool.settings.pool,
        state=node_state(node),
        emulated=any(report.emulated for report in reports),
        updated_s=pool.now_s,
        gpus=tuple(_gpu_status(pool, name, report, pool.contacts[name].heartbeat) for report in reports),
        cpus=node.host.cpus,
        host_memory_mib=node.host.memory_mib,
        labels=node.host.labels,
        drained=node.drained,
    )


def _gpu_status(pool: Pool, node: str, report: GpuReport, heartbeat: Heartbeat | None) -> GpuStatus:
    model, speeds = report.model, pool.speeds.known.get(f"{node}/{report.uuid}", {})
    users = _users(pool, node, report.uuid, heartbeat)
    return GpuStatus(
        index=report.index,
        uuid=report.uuid,
        model=model.name if model else None,
        memory_mib=model.memory_mib if model else 0,
        memory_slices=model.memory_slices if model else 1,
        emulated=report.emulated,
        mig=bool(model) and UNDIVIDED not in report.layout,
        problem=report.problem or ("only observed" if report.observe_only else ""),
        power_w=heartbeat.power_w.get(report.uuid) if heartbeat else None,
        slices=tuple(_slice_status(report, slice_, users.get(slice_)) for slice_ in report.layout),
        slowdowns={job_class: speed.slowdown for job_class, speed in speeds.items()},
        slow=_why_slow(speeds) if speeds else "",
        drained=pool.nodes[node].drained_gpus.get(report.uuid, ""),
        cordoned=report.cordoned,
    )


def _why_slow(speeds: dict[str, Speed]) -> str:
    slow = [(speed.slowdown, name, speed.source) for name, speed in speeds.items() if speed.confirmed]
    slowdown, job_class, source = max(slow, default=(1, "", ""))
    return f"{slowdown:.1f} times slower for {job_class} jobs, going by {source}" if slowdown >= SLOW else ""


def _users(pool: Pool, node: str, uuid: str, heartbeat: Heartbeat | None) -> dict[Slice, _User]:
    users: dict[Slice, _User] = {}
    jobs, strays, used_mib = (
        pool.on_node[node],
        pool.nodes[node].strays,
        heartbeat.used_mib if heartbeat else {},
    )
    for holder, held in pool.fleet.holds(node, uuid).items():
        if job := jobs.get(holder):
            users.setdefault(held, (job.key, used_mib.get(holder)))
        elif stray := strays.get(holder.partition("@")[0]):
            users.setdefault(held, (stray.attempt.job, used_mib.get(stray.attempt.key)))
    return users


def _slice_status(report: GpuReport, slice_: Slice, user: _User | None) -> SliceStatus:
    profile = report.model.by_name.get(slice_.profile) if report.model else None
    shape = slice_.profile, slice_.start, profile.size if profile else 1, profile.memory_mib if profile else 0
    if user:
        return SliceStatus(*shape, "busy", *user)
    return SliceStatus(*shape, "taken" if slice_ in report.taken else "idle")
