"""An estimate as the command line shows it: its parts, and the slice that fits."""

from collections.abc import Sequence
from typing import Any

from slicewise.estimate.result import Estimate
from slicewise.gpu.geometry import GpuModel, Profile
from slicewise.units import format_memory


def smallest_fit(model: GpuModel, peak_mib: int) -> Profile | None:
    fitting = [profile for profile in model.by_name.values() if profile.memory_mib >= peak_mib]
    return min(fitting, key=lambda profile: (profile.memory_mib, profile.compute), default=None)


def as_json(estimate: Estimate, models: Sequence[GpuModel]) -> dict[str, Any]:
    fits = {model.name: smallest_fit(model, estimate.peak_mib) for model in models}
    return {
        "peak_mib": estimate.peak_mib,
        "parts": estimate.parts,
        "fits": {name: profile and profile.name for name, profile in fits.items()},
        "notes": list(estimate.notes),
    }


def as_text(estimate: Estimate, models: Sequence[GpuModel]) -> str:
    sizes = [*estimate.parts.items(), ("peak", estimate.peak_mib)]
    blocks = [
        [f"{name:<19}{format_memory(mib):>14}" for name, mib in sizes],
        [f"{model.name:<19}{_describe_fit(model, estimate.peak_mib)}" for model in models],
        list(estimate.notes),
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def _describe_fit(model: GpuModel, peak_mib: int) -> str:
    if profile := smallest_fit(model, peak_mib):
        return f"{profile.name}, with {format_memory(profile.memory_mib - peak_mib)} to spare"
    return f"does not fit: {format_memory(peak_mib - model.memory_mib)} short"
