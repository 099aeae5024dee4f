"""Room on the disks that hold the state and the jobs' files."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from slicewise.units import MIB, format_memory

MIN_FREE_BYTES = 128 * MIB
"""Or a tenth of a small disk. Below it no job starts, and below twice that logs keep only their ends."""
MIN_FREE_FILES = 100
MAX_BALLAST_BYTES = 8 * MIB


class Disk:
    def __init__(self, folder: Path) -> None:
        self.total_bytes, _, self.free_bytes = shutil.disk_usage(folder)
        self.min_free_bytes = min(MIN_FREE_BYTES, self.total_bytes // 10)
        self.spare_bytes = 2 * self.min_free_bytes
        """What output must leave free."""
        self.is_nearly_full = self.free_bytes < self.spare_bytes
        # A file system without a size, such as ramfs, reports 0.
        self.max_log_bytes = self.total_bytes // 8 or sys.maxsize


def shortage(folder: Path) -> str:
    """Empty if there is room for a start, or no such folder yet."""
    with suppress(FileNotFoundError, PermissionError):
        if (disk := Disk(folder)).free_bytes < disk.min_free_bytes:
            needed = format_memory(disk.min_free_bytes / MIB)
            return f"the disk of {folder} is full; delete files there, until {needed} is free"
        if (status := os.statvfs(folder)).f_files and status.f_favail < MIN_FREE_FILES:
            return f"the disk of {folder} is full, by its number of files; delete some there"
    return ""


def trim_ballast(state_folder: Path) -> None:
    """A file that is given up when the disk fills, so that the embedded bus can still carry exits."""
    path = state_folder / "ballast"
    with suppress(OSError):
        disk = Disk(state_folder)
        size_bytes = min(MAX_BALLAST_BYTES, disk.min_free_bytes // 2)
        if disk.free_bytes < size_bytes // 4:
            path.unlink()
        elif disk.free_bytes > 2 * disk.min_free_bytes and hasattr(os, "posix_fallocate"):
            with path.open("xb") as file:
                os.posix_fallocate(file.fileno(), 0, size_bytes)
