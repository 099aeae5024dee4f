"""Why the pool could never hold a job, and what to do about it."""

from slicewise.errors import suggest
from slicewise.events import reasons
from slicewise.events.inbox import Host, Need
from slicewise.events.reasons import Reason
from slicewise_placement.cluster.candidates import Candidates, is_model, largest_gang
from slicewise_placement.cluster.cluster import Cluster
from slicewise_placement.cluster.gpus import GpuGroup
from slicewise_placement.schedule.search import Search
from slicewise_placement.state.records import JobRecord


def why_never(search: Search, job: JobRecord, candidates: Candidates) -> Reason | None:
    """None if some GPU could hold it, or if no GPU has described itself yet."""
    need, cluster = job.need, search.cluster
    if candidates.options:
        if job.spec.host and not any(search.could_hold(job, option.group) for option in candidates.options):
            return _host_shortfall(cluster, job.spec.host, candidates.description)
        return None
    if not any(gpu.report.model for gpu in cluster.gpus.values()):
        return None
    if not (groups := list(cluster.groups)):
        return reasons.ONLY_OBSERVED()
    if need.gpu_model and not (named := [group for group in groups if is_model(group, need.gpu_model)]):
        fix = suggest(need.gpu_model, (group.model.name for group in groups))
        return reasons.NO_SUCH_MODEL(model=need.gpu_model, detail=fix)
    return _gpu_shortfall(
        named if need.gpu_model else groups, need, fixed=bool(search.policy.allowed_profiles)
    )


def _gpu_shortfall(groups: list[GpuGroup], need: Need, *, fixed: bool) -> Reason:
    profiles = [profile for group in groups for profile in group.profiles]
    if need.profile and not any(need.profile in group.model.by_name for group in groups):
        fix = suggest(need.profile, (profile.name for profile in profiles))
        return reasons.NO_SUCH_PROFILE(profile=need.profile, detail=fix)
    if need.memory_mib > (largest_mib := max(profile.memory_mib for profile in profiles)):
        return reasons.TOO_LARGE(needed_mib=need.memory_mib, largest_mib=largest_mib)
    if need.gpus > (most := max(map(largest_gang, groups))):
        return reasons.TOO_MANY_GPUS(gpus=need.gpus, most=most)
    return reasons.NOT_IN_LAYOUT() if fixed else reasons.WRONG_MIG_MODE()


def _host_shortfall(cluster: Cluster, host: Host, size: str) -> Reason:
    reports = cluster.hosts.reports
    known = {f"{key}={value}" for report in reports.values() for key, value in report.labels.items()}
    known |= {f"node={node}" for node in reports} | {f"gpu={gpu.uuid}" for gpu in cluster.gpus.values()}
    for label in (f"{key}={value}" for key, value in host.labels):
        if label not in known:
            return reasons.NO_SUCH_LABEL(label=label, detail=suggest(label, sorted(known)[:1000]))
    if host.cpus > (cpus := max(report.cpus for report in reports.values())):
        return reasons.TOO_MANY_CPUS(cpus=host.cpus, most=cpus)
    if host.memory_mib > (memory_mib := max(report.memory_mib for report in reports.values())):
        return reasons.TOO_MUCH_HOST_MEMORY(asked_mib=host.memory_mib, most_mib=memory_mib)
    return reasons.NO_SUITABLE_NODE(size=size)
