"""Every process that descends from this one."""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress

from slicewise_agent.supervisor.files import read
from slicewise_agent.supervisor.kernel import LINUX


class Tree:
    def __init__(self) -> None:
        self.exit_codes: dict[int, int | None] = {}
        """Of the children that are entered here."""
        self.peak_resident_kib = 0
        # A child's high-water mark begins at this process's own.
        self._inherited_kib = int(status_field("self", b"VmHWM"))

    def reap(self) -> bool:
        """Whether any process is left."""
        try:
            while (found := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = found
                if LINUX and usage.ru_maxrss > self._inherited_kib:
                    self.peak_resident_kib = max(self.peak_resident_kib, usage.ru_maxrss)
                if self.exit_codes.get(pid, 0) is None:
                    self.exit_codes[pid] = os.waitstatus_to_exitcode(status)
        except ChildProcessError:
            return False
        return True


def descendants(pid: int | None = None, *, recursive: bool = True) -> list[int]:
    import psutil

    try:
        return [process.pid for process in psutil.Process(pid).children(recursive)]
    except psutil.Error:
        return []


def runs(pid: int) -> bool:
    """A process whose first thread has exited shows as a zombie too."""
    return status_field(pid, b"State") not in (b"Z", b"0") or int(status_field(pid, b"Threads")) > 1


def kill(pids: Iterable[int], number: int = signal.SIGKILL) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def status_field(pid: int | str, name: bytes) -> bytes:
    try:
        return read(f"/proc/{pid}/status").partition(b"\n%s:" % name)[2].split(None, 1)[0]
    except (OSError, IndexError):
        return b"0"
