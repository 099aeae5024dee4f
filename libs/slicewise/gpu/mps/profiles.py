"""The geometry of a GPU without MIG that is shared through CUDA MPS."""

import math
from dataclasses import replace
from functools import cache

from slicewise.gpu.catalogue import Entry
from slicewise.gpu.geometry import GpuModel, Profile, Slice

EIGHTHS = 8
SERVER_MIB = 64
"""Set aside for the MPS server's own use of the GPU."""


@cache
def shared_model(model: GpuModel) -> GpuModel:
    """The profiles `1of8` to `8of8`. A share is a cap and not a place, so it may start anywhere."""
    eighth_mib = (model.memory_mib - SERVER_MIB) // EIGHTHS
    profiles = tuple(
        Profile(f"{size}of{EIGHTHS}", size, size, size * eighth_mib, tuple(range(EIGHTHS - size + 1)))
        for size in range(1, EIGHTHS + 1)
    )
    return GpuModel(model.name, model.memory_mib, EIGHTHS, EIGHTHS, profiles)


def in_eighths(entry: Entry) -> Entry:
    """A model with MIG stays as it is."""
    return entry if entry.model.profiles else replace(entry, model=shared_model(entry.model))


def is_shared(model: GpuModel) -> bool:
    return f"1of{EIGHTHS}" in model.by_name


def caps(model: GpuModel, slice_: Slice) -> dict[str, str]:
    """The variables with which MPS holds a process to its slice. The GPU is the process's device 0."""
    profile = model.by_name[slice_.profile]
    return {
        "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": f"0={profile.memory_mib}M",
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": str(math.ceil(100 * profile.compute / EIGHTHS)),
    }
