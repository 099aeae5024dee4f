"""What really happened, in the simulator's own figures, and what a comparison with it assumes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from slicewise.errors import BadInput
from slicewise.events.base import Place
from slicewise.gpu.catalogue import Entry
from slicewise.gpu.cluster import Cluster
from slicewise.gpu.geometry import WHOLE
from slicewise_sim.engine.modelled import ModelledAttempt, ModelledJob
from slicewise_sim.readers.slurm.history import TIME_LIMIT_FACTOR, History
from slicewise_sim.reports.needs import entries_by_model
from slicewise_sim.reports.schedule import Result
from slicewise_sim.reports.usage import Usage, draw_above_idle_w

_NOT_IN_AN_EXPORT = (
    *("fragmentation", "repartitions", "restarts", "ooms", "moves", "preemptions"),
    *("in_use_gpu_hours", "empty_energy_kwh"),
)


@dataclass(frozen=True)
class Recorded(Result):
    """An export does not say which GPU a job had, so these attempts lie on none."""

    @cached_property
    def peak_gpus(self) -> int:
        edges = [(s.begin_s, s.gpu_share) for s in self.attempts] + [
            (s.end_s, -s.gpu_share) for s in self.attempts
        ]
        return math.ceil(max(accumulate(change for _, change in sorted(edges))) - 1e-6)

    @property
    def gpus(self) -> int:
        """The real cluster cannot have had fewer than were in use."""
        return max(super().gpus, self.peak_gpus)

    @cached_property
    def usage(self) -> Usage:
        idle_w = sum(gpu.idle_w for gpus in self.cluster.values() for gpu in gpus) * self.gpus / super().gpus
        usage = Usage(empty_energy_j=idle_w * self.span_s)
        entries = entries_by_model(self.cluster)
        for attempt in self.attempts:
            job, entry = attempt.job, entries[attempt.place.model]
            idle_j = entry.idle_w * attempt.gpu_share * job.duration_s
            draw_w = math.ceil(attempt.gpu_share) * draw_above_idle_w(job, entry, attempt.place.compute_share)
            usage.energy_j_by_job[job.name] = idle_j + draw_w * job.duration_s
            usage.empty_energy_j -= idle_j
        return usage

    def figures(self) -> dict[str, float | None]:
        return super().figures() | dict.fromkeys(_NOT_IN_AN_EXPORT)


def recorded(history: History, cluster: Cluster) -> Recorded:
    entries = entries_by_model(cluster)
    attempts = [_attempt(job, history.began_s[job.name], entries) for job in history.jobs]
    return Recorded(history.jobs, attempts, {}, 0, cluster)


def _attempt(job: ModelledJob, begin_s: float, entries: dict[str, Entry]) -> ModelledAttempt:
    name = job.request.get("profile", WHOLE)
    models = [entry.model for entry in entries.values() if name in entry.model.by_name]
    if not models:
        raise BadInput(
            f"{job.origin}: the job ran on a {name} slice, which no GPU of --cluster has; "
            "add its model, or export only one partition with sacct --partition"
        )
    model = max(models, key=lambda model: (model.name == job.request.get("gpu_model"), model.memory_mib))
    profile = model.by_name[name]
    place = Place(
        "", (), (), model.name, name, 0, profile.memory_mib, profile.compute / model.compute_slices, False
    )
    share = job.request.get("gpus") or profile.size / model.memory_slices
    return ModelledAttempt(job, 1, place, share, begin_s, begin_s + job.duration_s, "succeeded")


def assumptions(history: History, result: Recorded) -> list[str]:
    return [*_about_jobs(history), *_about_sizing(history), *_about_waiting(history, result)]


def _about_jobs(history: History) -> Iterator[str]:
    yield (
        f"Jobs on GPUs: {len(history.jobs):,}. Each must do the work that it really did, however it ended. "
        "The recorded row has the export's own times; its energy is modelled, as the others' is."
    )
    if history.left_out:
        yield f"Left out: {', '.join(f'{count:,} that {why}' for why, count in history.left_out.items())}."
    if history.still_running:
        yield f"Still running, and counted up to the time of the export: {history.still_running:,}."
    if history.unknown_types:
        names = ", ".join(sorted(history.unknown_types))[:200]
        yield f"--cluster has no GPU like {names}. Those jobs are taken to run as fast on any of its GPUs."


def _about_sizing(history: History) -> Iterator[str]:
    sized = sum(job.peak_mib > 0 for job in history.jobs)
    if not sized:
        yield (
            "No job on one GPU has a usable gres/gpumem, so every job keeps the GPUs that it had, and there "
            "is no gain from sizing to claim. Slurm records it in steps' TRESUsageInMax, with "
            "AutoDetect=nvml; sacct -X leaves steps out."
        )
        return
    yield (
        f"Sized by slicewise, which is not told their memory: {sized:,}. The rest had several GPUs, a MIG "
        "slice or no usable gres/gpumem, and keep what they had."
    )
    yield (
        "A sized job reaches its gres/gpumem a tenth of the way through, and begins again if its slice is "
        "too small. Its highest gres/gpuutil, or else a whole GPU, is the compute that it needs throughout; "
        f"with less it runs longer, so its time limit is taken {TIME_LIMIT_FACTOR} times over."
    )


def _about_waiting(history: History, result: Recorded) -> Iterator[str]:
    given = sum(map(len, result.cluster.values()))
    counted = "; the recorded row is counted on the larger number" if result.peak_gpus > given else ""
    yield f"GPUs in use at once in the export: up to {result.peak_gpus:,}. In --cluster: {given:,}{counted}."
    holds = "" if history.has_eligible else "dependencies and holds (the export lacks Eligible), "
    yield (
        f"Real jobs also waited for {holds}CPUs, host memory, quotas, drained nodes and jobs outside the "
        "export. Simulated ones wait only for GPUs, so shorter waits are an upper bound on the gain."
    )
