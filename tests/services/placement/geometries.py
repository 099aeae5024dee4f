from slicewise.gpu.catalogue import Entry
from slicewise.gpu.geometry import GpuModel, Profile

INVENTED = Entry(
    GpuModel(
        "Zeta-9",
        90_000,
        compute_slices=5,
        memory_slices=10,
        profiles=(
            Profile("tiny", 1, 1, 8_500, (0, 1, 2, 7, 8)),
            Profile("odd", 2, 3, 26_000, (0, 2, 7)),
            Profile("half", 3, 5, 44_000, (0, 5)),
            Profile("all", 5, 10, 89_000, (0,)),
        ),
    ),
    50,
    500,
    (),
)
"""Sizes and starts that no real GPU has, some of them overlapping."""
