"""The CPUs and memory that this process and its jobs may use, within their affinity and control groups."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from slicewise.units import MIB

_RESERVE_A_CPU_ABOVE = 4
_RESERVED_MIB = 1024
_RESERVED_SHARE = 0.05
# A limit, the use that counts against it, and the entry of memory.stat that the kernel drops first.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.high", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


class Host:
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root

    def offered_cpus(self) -> int:
        """A small machine cannot spare a whole CPU, and the agent needs only a little of one."""
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        cpus = max(1, min([allowed, *self._cpu_quotas()]))
        return cpus - 1 if cpus > _RESERVE_A_CPU_ABOVE else cpus

    def offered_memory_mib(self) -> int:
        total_mib = min([psutil.virtual_memory().total, *(limit for limit, _ in self._memory_limits())]) / MIB
        return int(total_mib - min(max(_RESERVED_MIB, _RESERVED_SHARE * total_mib), total_mib / 2))

    def available_memory_mib(self) -> int:
        """What could be taken now without swapping."""
        rooms = (limit - used for limit, used in self._memory_limits())
        return max(0, min([psutil.virtual_memory().available, *rooms])) // MIB

    def _cpu_quotas(self) -> Iterator[int]:
        for group in self._groups("cpu"):
            words = _words(group / "cpu.max") or [
                *_words(group / "cpu.cfs_quota_us"),
                *_words(group / "cpu.cfs_period_us"),
            ]
            # No limit is written `max`, or -1.
            if len(words) == 2 and all(map(str.isdigit, words)):
                yield int(words[0]) // int(words[1])

    def _memory_limits(self) -> Iterator[tuple[int, int]]:
        """Each limit with its use, in bytes."""
        for group in self._groups("memory"):
            for limit_file, use_file, droppable in _MEMORY_FILES:
                if (limit := _number(group / limit_file)) is not None:
                    words = _words(group / "memory.stat")
                    stat = dict(zip(words[::2], words[1::2], strict=False))
                    yield limit, (_number(group / use_file) or 0) - int(stat.get(droppable, 0))

    def _groups(self, controller: str) -> Iterator[Path]:
        """This process's group and those above it, in either version of control groups."""
        with suppress(OSError):
            for line in (self._root / "proc/self/cgroup").read_text().splitlines():
                _, controllers, path = line.split(":", 2)
                if not controllers or controller in controllers.split(","):
                    own = Path(path.lstrip("/"))
                    mount = self._root / "sys/fs/cgroup" / (controllers and controller)
                    yield from (mount / group for group in (own, *own.parents))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _number(path: Path) -> int | None:
    words = _words(path)
    return int(words[0]) if words and words[0].isdigit() else None
