"""What the demo runs."""

import sys
from dataclasses import dataclass
from pathlib import Path

GPUS = "2xA100-40GB"
MEMORY_SCALE = 100
SLICED, BASELINE = "sliced", "job-per-gpu"
SIZING = {SLICED: "default", BASELINE: "whole-gpu"}


@dataclass(frozen=True)
class DemoJob:
    name: str
    memory: str | None
    duration_s: float
    first_mib: int
    last_mib: int = 0
    time_limit: str | None = None

    @property
    def command(self) -> list[str]:
        sizes = (mib / MEMORY_SCALE for mib in (self.first_mib, self.last_mib or self.first_mib))
        return [
            sys.executable,
            "-IS",
            str(Path(__file__).with_name("job.py")),
            *map(str, (self.duration_s, *sizes)),
        ]


GROWING_JOB = DemoJob("generate", None, 14, 100, 6200, time_limit="16s")
JOBS = (
    GROWING_JOB,
    DemoJob("finetune-a", "16GiB", 3, 13000),
    DemoJob("train-a", "8GiB", 2, 6000),
    DemoJob("embed-a", "3GiB", 3, 1500),
    DemoJob("notebook", None, 3.5, 800),
    DemoJob("train-b", "8GiB", 3, 6500),
    DemoJob("embed-b", "3GiB", 2, 1800),
    DemoJob("evaluate", None, 3, 2000),
    DemoJob("finetune-b", "16GiB", 3.5, 14000),
    DemoJob("train-c", "8GiB", 3, 5500),
    DemoJob("embed-c", "3GiB", 3, 1200),
    DemoJob("embed-d", "3GiB", 3.5, 1600),
)
