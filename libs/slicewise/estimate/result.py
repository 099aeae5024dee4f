"""An estimate, and the overhead that turns tensors' sizes into what the GPU must have free."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from slicewise.units import MIB

# A bare context takes about 250 MiB; cuBLAS, cuDNN and the kernels loaded on demand take as much again.
CONTEXT_MIB = 512
# Weights are allocated once and lose only rounding. What comes and goes fragments the allocator's cache.
WEIGHTS_SLACK = 0.01
OTHER_SLACK = 0.15


@dataclass(frozen=True)
class Estimate:
    parts: dict[str, int]
    """MiB by name, at the moment of the peak. `overhead` is the CUDA context and the allocator's slack."""
    notes: tuple[str, ...] = ()
    """What was assumed or left out."""

    @property
    def peak_mib(self) -> int:
        return sum(self.parts.values())


def with_overhead(tensor_bytes: Mapping[str, float], notes: Iterable[str] = ()) -> Estimate:
    parts = {name: math.ceil(size / MIB) for name, size in tensor_bytes.items() if size}
    slack_mib = sum(
        mib * (WEIGHTS_SLACK if name == "weights" else OTHER_SLACK) for name, mib in parts.items()
    )
    return Estimate(parts | {"overhead": CONTEXT_MIB + math.ceil(slack_mib)}, tuple(notes))
