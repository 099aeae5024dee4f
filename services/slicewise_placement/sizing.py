"""How much a job is given: before it runs, after a forecast, and after it ran out."""

import math
from dataclasses import replace

from slicewise.events.base import Place
from slicewise.events.inbox import JobSpec, Need
from slicewise.events.telemetry import SATURATED
from slicewise.units import format_memory
from slicewise_placement import history, tenants
from slicewise_placement.expected_cost import cheapest_mib
from slicewise_placement.pool import Pool
from slicewise_placement.records import JobRecord, WorkloadRecord

MAX_RESTARTS = 5
"""For want of memory. The last of them goes to the largest place there is."""
TRIM_AFTER_RUNS = 3
_ESTIMATE_ERROR = 1.25
"""A job whose estimate passes the largest place by less than this is given a try there."""
_ESTIMATE_MARGIN = 1.1
"""For a job that should not run out. No published peak is further above its estimate."""


def next_need(pool: Pool, job: JobRecord) -> tuple[Need, str]:
    """With its reason. A job that has outgrown a place is never sized down again."""
    need, reason = _first_need(pool, job, pool.workloads.get(job.workload_key))
    if job.history and need.memory_mib < job.need.memory_mib:
        if not job.preemptible and pool.settings.sizing == "default":
            need = _sure_need(pool, job, job.need.memory_mib)
        reason = "it keeps the size that its last attempt called for"
        return replace(need, memory_mib=max(need.memory_mib, job.need.memory_mib)), reason
    return need, reason


def learned_need(pool: Pool, asked: Need, workload: WorkloadRecord) -> Need:
    memory_mib = min([history.memory_mib(workload), *pool.fit.sizes_mib(asked)[-1:]])
    return Need(memory_mib, asked.profile, asked.gpus, asked.gpu_model, workload.compute)


def declared_mib(pool: Pool, asked: Need) -> int:
    return asked.memory_mib or (_smallest_mib(pool, asked) if asked.profile or asked.gpus else 0)


def larger_sizes_mib(pool: Pool, job: JobRecord, place: Place) -> tuple[int, ...]:
    """Those that it could be restarted on."""
    return pool.fit(job.need, place.memory_mib + 1).sizes_mib if may_grow(pool, job) else ()


def was_held_back(pool: Pool, job: JobRecord, place: Place, utilisation: float) -> bool:
    """By a share of compute that the pool chose, and that its user's time limit could not allow for."""
    chosen = pool.settings.sizing == "default" and not job.spec.need.profile and place.compute_share < 1
    return chosen and utilisation >= SATURATED and job.preemptible and may_grow(pool, job)


def may_grow(pool: Pool, job: JobRecord) -> bool:
    return job.restarts < MAX_RESTARTS and not _why_fixed(pool, job.spec)


def larger_need(
    pool: Pool, job: JobRecord, place: Place, wanted_mib: float, *, crashed: bool = False
) -> Need | None:
    """Room for `wanted_mib`, or the most there is. None if the job can have no more than `place`."""
    if not (sizes_mib := larger_sizes_mib(pool, job, place)):
        return None
    if crashed and wanted_mib - place.memory_mib > sizes_mib[-1]:
        # The one allocation that failed is larger than any place.
        return None
    need = job.need
    if pool.settings.sizing == "default" and not job.preemptible:
        return _sure_need(pool, job, min(max(math.ceil(wanted_mib), sizes_mib[0]), sizes_mib[-1]))
    if pool.settings.sizing == "default":
        if workload := pool.workloads.get(job.workload_key):
            wanted_mib = max(wanted_mib, history.memory_mib(workload))
            need = need if need.profile or need.gpus else replace(need, compute=workload.compute)
        if crashed:
            wanted_mib = max(wanted_mib, cheapest_mib(pool.experience, sizes_mib, place.memory_mib))
    if job.restarts == MAX_RESTARTS - 1:
        wanted_mib = sizes_mib[-1]
    return replace(need, memory_mib=min(max(math.ceil(wanted_mib), sizes_mib[0]), sizes_mib[-1]))


def why_no_larger(pool: Pool, job: JobRecord) -> str:
    if why_not := _why_fixed(pool, job.spec):
        return f"{why_not}; submit it with more memory"
    if job.restarts >= MAX_RESTARTS:
        return f"it has been restarted {job.restarts} times; submit it with more memory"
    return "the pool has nothing large enough; lower the batch size or the precision, or use several GPUs"


def _sure_need(pool: Pool, job: JobRecord, least_mib: int) -> Need:
    """After running out: what the workload's other runs needed, if that explains it; else the most."""
    asked, workload = job.spec.need, pool.workloads.get(job.workload_key)
    largest = _largest(pool, job, replace(asked, memory_mib=least_mib))
    if not (workload and workload.runs and job.restarts == 0):
        return largest
    learned = learned_need(pool, asked, workload)
    fitted_mib = history.fitted_mib(workload)
    explains = fitted_mib > job.history[-1].limit_mib and _smallest_mib(pool, learned) >= least_mib
    return learned if explains else largest


def _may_time_out(pool: Pool, job: JobRecord, need: Need, workload: WorkloadRecord) -> bool:
    """On the slowest slice that it could be given."""
    shares = [
        profile.compute / option.kind.model.compute_slices
        for option in pool.fit(need).roomy_options + pool.fit(need).options
        for profile in option.profiles
    ]
    if not (job.spec.time_limit_s and shares):
        return False
    return max(history.durations_s(workload, min(shares)), default=0) > job.spec.time_limit_s


def _largest(pool: Pool, job: JobRecord, need: Need) -> Need:
    """A whole GPU, or the largest slice where the pool's layout or its tenant's terms allow none."""
    whole, most_gpus = replace(need, gpus=need.gpus or 1), tenants.most_gpus(pool, job)
    if need.gpus or not pool.fit(need).options or (most_gpus >= 1 and pool.fit(whole).options):
        return whole
    for size_mib in reversed(pool.fit.sizes_mib(need)):
        if pool.fit(need, size_mib).gpu_share <= most_gpus:
            return replace(need, memory_mib=size_mib)
    return whole


def _first_need(pool: Pool, job: JobRecord, workload: WorkloadRecord | None) -> tuple[Need, str]:
    spec, asked = job.spec, job.spec.need
    workload = workload if pool.settings.sizing == "default" else None
    if pool.settings.sizing == "whole-gpu" and not asked.gpus:
        return replace(asked, gpus=1), "this pool gives every job a whole GPU"
    if asked.gpus or asked.profile or asked.memory_mib:
        return _declared(pool, spec, workload)
    why_fixed = _why_fixed(pool, spec)
    if workload and workload.runs and not why_fixed:
        need, reason = learned_need(pool, asked, workload), _from_history(workload)
        if not job.preemptible and _may_time_out(pool, job, need, workload):
            return _largest(pool, job, need), f"{reason}, but on a slice it might miss its time limit"
        return need, reason
    floor_mib = workload.floor_mib if workload else 0
    if spec.estimate_mib and (job.preemptible or floor_mib <= spec.estimate_mib):
        need = _estimated(pool, job)
        reason = f"its model is estimated at {format_memory(spec.estimate_mib)}"
    elif why_fixed or not job.preemptible:
        least_mib = min([floor_mib, *pool.fit.sizes_mib(asked)[-1:]])
        need = _largest(pool, job, replace(asked, memory_mib=least_mib))
        place = "a whole GPU" if need.gpus else "the largest slice that it may have"
        cause = why_fixed or "no run of its workload has succeeded yet"
        return need, f"the request gives no size and {cause}, so it gets {place}"
    else:
        need, reason = _unknown(pool, asked)
    if workload and floor_mib > need.memory_mib:
        reason = f"an earlier run of {workload.name} needed at least {format_memory(floor_mib)}"
        return learned_need(pool, asked, workload), reason
    return replace(need, compute=workload.compute) if workload else need, reason


def _declared(pool: Pool, spec: JobSpec, workload: WorkloadRecord | None) -> tuple[Need, str]:
    asked = spec.need
    gpus = asked.gpus and f"{asked.gpus} whole GPU{'s' * (asked.gpus > 1)}"
    reason = f"the request asks for {gpus or asked.profile or format_memory(asked.memory_mib)}"
    if not workload or not workload.runs or asked.gpus > 1:
        return asked, reason
    learned = learned_need(pool, Need(gpu_model=asked.gpu_model), workload)
    # A request for a profile or a GPU may be for its compute, so only one for memory is adjusted.
    need = replace(asked, compute=workload.compute) if asked.memory_mib and workload.compute else asked
    if not 0 < _smallest_mib(pool, learned) < _smallest_mib(pool, asked):
        return need, reason
    reason += f", but {_from_history(workload)}"
    trusted = workload.runs >= TRIM_AFTER_RUNS and not _why_fixed(pool, spec)
    if pool.settings.trim_declared and asked.memory_mib and trusted:
        return learned, f"{reason}, so this pool trims it"
    return need, f"{reason}, so {pool.fit.describe(replace(learned, compute=0))} would hold it"


def _estimated(pool: Pool, job: JobRecord) -> Need:
    asked, estimate_mib = job.spec.need, job.spec.estimate_mib
    takes_risks = job.preemptible or pool.settings.sizing != "default"
    wanted_mib = estimate_mib if takes_risks else math.ceil(_ESTIMATE_MARGIN * estimate_mib)
    largest_mib = max(pool.fit.sizes_mib(asked), default=0)
    if estimate_mib > _ESTIMATE_ERROR * largest_mib:
        return replace(asked, memory_mib=estimate_mib)
    return replace(asked, memory_mib=min(wanted_mib, largest_mib))


def _unknown(pool: Pool, asked: Need) -> tuple[Need, str]:
    sizes_mib = pool.fit.sizes_mib(asked)
    if pool.settings.sizing == "default" and sizes_mib:
        memory_mib = cheapest_mib(pool.experience, sizes_mib)
        if memory_mib > sizes_mib[0]:
            reason = f"going by this pool's other workloads, {format_memory(memory_mib)} costs least"
            return replace(asked, memory_mib=memory_mib), f"the request gives no size; {reason}"
    return asked, "the request gives no size, so it starts on the smallest slice and moves if it outgrows it"


def _from_history(workload: WorkloadRecord) -> str:
    count = len(workload.recent)
    runs = f"the last {count} runs" if count > 1 else "the last run"
    reason = f"{runs} of {workload.name} needed at most {format_memory(history.peak_mib(workload))}"
    if workload.floor_mib > history.peak_mib(workload):
        reason += f", and a later one at least {format_memory(workload.floor_mib)}"
    return f"{reason}, with up to {workload.compute:.0%} of a GPU's compute" if workload.compute else reason


def _smallest_mib(pool: Pool, need: Need) -> int:
    return min(pool.fit.sizes_mib(need), default=0)


def _why_fixed(pool: Pool, spec: JobSpec) -> str:
    if spec.restart == "never":
        return "its request forbids restarts"
    return "this pool never resizes jobs" if pool.settings.sizing in ("declared", "whole-gpu") else ""
