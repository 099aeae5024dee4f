"""How much a job is given: at first, after a forecast, and after it ran out."""

import math
from dataclasses import replace

from slicewise.events.base import Place
from slicewise.events.inbox import JobSpec, Need
from slicewise.units import format_memory
from slicewise_placement.pool import Pool
from slicewise_placement.records import JobRecord

MAX_RESTARTS = 5
"""For want of memory. The last of them goes to the largest place there is."""


def first_need(pool: Pool, spec: JobSpec) -> tuple[Need, str]:
    asked = spec.need
    if pool.settings.sizing == "whole-gpu" and not asked.gpus:
        return replace(asked, gpus=1), "this pool gives every job a whole GPU"
    if asked.gpus:
        return asked, f"the request asks for {asked.gpus} whole GPU{'s' * (asked.gpus > 1)}"
    if asked.profile or asked.memory_mib:
        return asked, f"the request asks for {asked.profile or format_memory(asked.memory_mib)}"
    if why_not := _why_fixed(pool, spec):
        return replace(asked, gpus=1), f"the request gives no size and {why_not}, so it gets a whole GPU"
    return asked, "the request gives no size, so it starts on the smallest slice and moves if it outgrows it"


def forecaster(pool: Pool, job: JobRecord, place: Place) -> str | None:
    """The forecaster that watches this attempt, if a forecast could lead to anything."""
    early = job.spec.restart == "early" and pool.settings.sizing in ("linear", "default")
    return pool.settings.sizing if early and larger_need(pool, job, place, 0) else None


def larger_need(pool: Pool, job: JobRecord, place: Place, wanted_mib: float) -> Need | None:
    """Room for `wanted_mib`, or the most there is. None if the job can have no more than `place`."""
    sizes_mib = pool.fit.sizes_mib(replace(job.need, memory_mib=place.memory_mib + 1))
    if not sizes_mib or job.restarts >= MAX_RESTARTS or _why_fixed(pool, job.spec):
        return None
    if job.restarts == MAX_RESTARTS - 1:
        wanted_mib = sizes_mib[-1]
    return replace(job.need, memory_mib=min(max(math.ceil(wanted_mib), sizes_mib[0]), sizes_mib[-1]))


def why_no_larger(pool: Pool, job: JobRecord) -> str:
    if why_not := _why_fixed(pool, job.spec):
        return f"{why_not}; submit it with more memory"
    if job.restarts >= MAX_RESTARTS:
        return f"it has been restarted {job.restarts} times; submit it with more memory"
    return (
        "the pool has nothing larger; lower the batch size or the precision, or spread it over several GPUs"
    )


def _why_fixed(pool: Pool, spec: JobSpec) -> str:
    if spec.restart == "never":
        return "its request forbids restarts"
    return "this pool never resizes jobs" if pool.settings.sizing in ("declared", "whole-gpu") else ""
