"""The agent's side of `slicewise.job`: reads what a job reports through it."""

import os
import stat
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from slicewise_agent.core.instructions import Steps

_MAX_REPORT_BYTES = 4096
_FRAGMENTATION = 1.1
"""An allocator needs some room beyond its live tensors."""


class Report(BaseModel):
    progress: float | None = Field(None, ge=0, le=1)
    allocated_mib: float | None = Field(None, ge=0, le=2**30)
    reserved_mib: float | None = Field(None, ge=0, le=2**30)
    done: float | None = Field(None, ge=0, allow_inf_nan=False)
    written_s: float = 0
    """The file's own time, whatever it says."""

    @property
    def steps(self) -> Steps | None:
        return None if self.done is None else Steps(self.done, self.written_s)

    @property
    def cached_mib(self) -> float:
        """What the allocator holds but would give up under pressure."""
        if not (self.allocated_mib and self.reserved_mib):
            return 0
        return max(0, self.reserved_mib - _FRAGMENTATION * self.allocated_mib)


def read_report(path: Path) -> Report:
    """The job writes this file, so it may hold anything, or be anything."""
    try:
        with os.fdopen(
            os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY), "rb"
        ) as file:
            if stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
                report = Report.model_validate_json(file.read(_MAX_REPORT_BYTES))
                report.written_s = status.st_mtime
                return report
    except (OSError, ValidationError):
        pass
    return Report()
