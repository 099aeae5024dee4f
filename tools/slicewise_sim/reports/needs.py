"""The least that a job needs, whatever it was given."""

from collections.abc import Iterable
from operator import attrgetter

from slicewise.gpu.catalogue import Entry
from slicewise.gpu.cluster import Cluster
from slicewise.gpu.geometry import GpuModel, Profile
from slicewise_sim.engine.modelled import ModelledJob


def entries_by_model(cluster: Cluster) -> dict[str, Entry]:
    return {entry.model.name: entry for entries in cluster.values() for entry in entries}


def models_of(cluster: Cluster) -> list[GpuModel]:
    """By rising memory."""
    return sorted((entry.model for entry in entries_by_model(cluster).values()), key=attrgetter("memory_mib"))


def least_profile(job: ModelledJob, model: GpuModel) -> Profile:
    """The profile that it names, or else the smallest that holds its true peak."""
    if "gpus" in job.request:
        return model.whole
    if named := model.by_name.get(_named_profile(job)):
        return named
    fitting = (profile for profile in model.profiles if profile.memory_mib >= job.peak_mib)
    return min(fitting, key=lambda profile: (profile.size, profile.compute), default=model.whole)


def needed_gpu_s(jobs: Iterable[ModelledJob], cluster: Cluster) -> dict[str, float]:
    """Slice time by the job's name. Of several models, the largest that has the job's profile counts."""
    models = models_of(cluster)
    by_profile = {name: model for model in models for name in model.by_name}
    needed = {}
    for job in jobs:
        model = by_profile.get(_named_profile(job), models[-1])
        share = job.request.get("gpus") or least_profile(job, model).size / model.memory_slices
        needed[job.name] = share * job.duration_s
    return needed


def _named_profile(job: ModelledJob) -> str:
    return str(job.request.get("profile", "")).lower().removeprefix("nvidia.com/").removeprefix("mig-")
