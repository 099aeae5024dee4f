"""Known GPU models, for emulation and offline commands. Real GPUs report their own geometry.

Usable memory is the least seen in published `nvidia-smi mig -lgip` output; other drivers give up to
512 MiB more. Unverified: the starts of the H200 and B200, the B200's two largest profiles, the
models without MIG, and most idle power figures.
"""

from dataclasses import dataclass

from slicewise.errors import BadInput, suggest
from slicewise.gpu.geometry import GpuModel, Profile

# Compute slices, memory slices and legal starts of each profile, smallest first.
_Shapes = tuple[tuple[int, int, tuple[int, ...]], ...]
_SEVEN: _Shapes = (
    (1, 1, (0, 1, 2, 3, 4, 5, 6)),
    (1, 2, (0, 2, 4, 6)),
    (2, 2, (0, 2, 4)),
    (3, 4, (0, 4)),
    (4, 4, (0,)),
    (7, 8, (0,)),
)
_FOUR: _Shapes = ((1, 1, (0, 1, 2, 3)), (2, 2, (0, 2)), (4, 4, (0,)))
_FOUR_OF_TWELVE: _Shapes = ((1, 3, (0, 3, 6, 9)), (2, 6, (0, 6)), (4, 12, (0,)))


@dataclass(frozen=True)
class Entry:
    model: GpuModel
    idle_w: int
    max_w: int
    nvml_names: tuple[str, ...]


def _mig(name: str, shapes: _Shapes, sizes: dict[int, int]) -> GpuModel:
    """`sizes` maps the gigabytes in profiles' names to usable MiB, smallest first."""
    by_size = dict(zip(sorted({size for _, size, _ in shapes}), sizes.items(), strict=True))
    profiles = tuple(
        Profile(f"{compute}g.{by_size[size][0]}gb", compute, size, by_size[size][1], starts)
        for compute, size, starts in shapes
    )
    full = profiles[-1]
    return GpuModel(name, full.memory_mib, full.compute, full.size, profiles)


_ENTRIES = (
    Entry(_mig("A30-24GB", _FOUR, {6: 5952, 12: 11968, 24: 24000}), 30, 165, ("NVIDIA A30",)),
    Entry(
        _mig("A100-40GB", _SEVEN, {5: 4864, 10: 9856, 20: 19968, 40: 40192}),
        55,
        400,
        ("NVIDIA A100-SXM4-40GB", "NVIDIA A100-PCIE-40GB", "A100-SXM4-40GB", "A100-PCIE-40GB"),
    ),
    Entry(
        _mig("A100-80GB", _SEVEN, {10: 9728, 20: 19968, 40: 40192, 80: 80640}),
        62,
        400,
        ("NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe"),
    ),
    Entry(
        _mig("H100-80GB", _SEVEN, {10: 9856, 20: 19968, 40: 40192, 80: 81152}),
        70,
        700,
        ("NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe"),
    ),
    Entry(
        _mig("H100-94GB", _SEVEN, {12: 11008, 24: 22144, 47: 47488, 94: 95360}), 62, 400, ("NVIDIA H100 NVL",)
    ),
    Entry(
        _mig("H200-141GB", _SEVEN, {18: 16384, 35: 33024, 71: 71168, 141: 143104}),
        76,
        700,
        ("NVIDIA H200", "NVIDIA H200 NVL"),
    ),
    Entry(
        _mig("B200-180GB", _SEVEN, {23: 20992, 45: 45312, 90: 91136, 180: 182784}),
        140,
        1000,
        ("NVIDIA B200",),
    ),
    Entry(
        _mig("RTX-PRO-6000-96GB", _FOUR_OF_TWELVE, {24: 23680, 48: 47616, 96: 97280}),
        39,
        600,
        (
            "NVIDIA RTX PRO 6000 Blackwell Server Edition",
            "NVIDIA RTX PRO 6000 Blackwell Workstation Edition",
            "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition",
        ),
    ),
    Entry(
        GpuModel("V100-32GB", 32768),
        42,
        300,
        ("Tesla V100-SXM2-32GB", "Tesla V100-PCIE-32GB", "Tesla V100S-PCIE-32GB"),
    ),
    Entry(GpuModel("L40S-48GB", 46068), 35, 350, ("NVIDIA L40S",)),
)
CATALOGUE = {entry.model.name: entry for entry in _ENTRIES}


def lookup(name: str) -> Entry:
    for known, entry in CATALOGUE.items():
        if known.lower() == name.lower():
            return entry
    raise BadInput(f"unknown GPU model {name[:40]!r}; {suggest(name, CATALOGUE)}")


def lookup_nvml_name(nvml_name: str) -> Entry | None:
    return next((entry for entry in _ENTRIES if nvml_name in entry.nvml_names), None)
