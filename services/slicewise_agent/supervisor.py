"""The parent of one attempt's processes. It outlives the agent, so that an exit status is never lost.

It runs as a script, reads one JSON line from standard input, and keeps these files in the attempt's folder:

    lock          held for as long as it lives
    claim.json    written before the job is started
    started.json  written once the job's process exists
    stop.json     written by the agent, to end the job
    exit.json     written once every process is gone

A line on standard output tells the agent to look. To start quickly it imports nothing of slicewise.
"""

import ctypes
import fcntl
import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

WAKE_SIGNAL = signal.SIGUSR2
_LEFTOVER_GRACE_S = 2
_PR_SET_CHILD_SUBREAPER = 36
_LINUX = sys.platform.startswith("linux")


def save(path: Path, fields: dict[str, Any]) -> None:
    draft = path.with_suffix(".draft")
    with draft.open("w") as file:
        json.dump(fields, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def load(path: Path) -> dict[str, Any] | None:
    try:
        fields: dict[str, Any] = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return fields


def _status_field(pid: int | str, name: str) -> str:
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines():
            if line.startswith(f"{name}:"):
                return line.split()[1]
    return "0"


def _descendants() -> list[int]:
    import psutil

    return [process.pid for process in psutil.Process().children(recursive=True)]


class _Tree:
    """The job's process and all that it started."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.exit_code: int | None = None
        self.peak_resident_kib = 0
        # A child's high-water mark begins at this process's own.
        self._inherited_kib = int(_status_field("self", "VmHWM"))

    def reap(self) -> bool:
        """Whether any process is left."""
        try:
            while (found := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = found
                if _LINUX and usage.ru_maxrss > self._inherited_kib:
                    self.peak_resident_kib = max(self.peak_resident_kib, usage.ru_maxrss)
                if pid == self.pid:
                    self.exit_code = os.waitstatus_to_exitcode(status)
        except ChildProcessError:
            return False
        return True

    def send(self, number: int) -> None:
        pids = _descendants()
        if number == signal.SIGUSR1:
            # It would kill a wrapping shell, so only those that handle it get it.
            pids = [pid for pid in pids if int(_status_field(pid, "SigCgt"), 16) >> (number - 1) & 1] or [
                self.pid
            ]
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, number)


def _watch(tree: _Tree, folder: Path, wakeups: int) -> dict[str, Any]:
    stop: dict[str, Any] | None = None
    kill_at_s: float | None = None
    while tree.reap():
        if tree.exit_code is None and (asked := load(folder / "stop.json")) and asked != stop:
            stop = asked
            kill_at_s = min(kill_at_s or float("inf"), time.monotonic() + stop["grace_s"])
            tree.send(stop["signal"])
        elif tree.exit_code is not None and kill_at_s is None:
            kill_at_s = time.monotonic() + _LEFTOVER_GRACE_S
            tree.send(signal.SIGTERM)
        elif kill_at_s is not None and time.monotonic() >= kill_at_s:
            tree.send(signal.SIGKILL)
        if select.select([wakeups], [], [], 1 if kill_at_s is None else 0.05)[0]:
            os.read(wakeups, 1024)
    if not _LINUX:
        # Without a subreaper, orphans can be reached only through their group.
        with suppress(OSError):
            os.killpg(tree.pid, signal.SIGKILL)
    return {"exit_code": tree.exit_code, "stop": stop, "peak_resident_kib": tree.peak_resident_kib}


def _run(order: dict[str, Any], folder: Path, wakeups: int) -> dict[str, Any]:
    try:
        with Path(order["log_file"]).open("ab") as log:
            process = subprocess.Popen(
                order["command"],
                env=order["env"],
                cwd=order["workdir"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
    except OSError as error:
        where = {order["workdir"]: "workdir", order["log_file"]: "log"}.get(error.filename, "command")
        return {
            "error": {"errno": error.errno, "where": where, "name": error.filename or order["command"][0]}
        }
    with suppress(OSError):
        save(folder / "started.json", {"pid": process.pid, "started_s": time.time()})
    with suppress(OSError):
        os.write(sys.stdout.fileno(), b"\n")
    return _watch(_Tree(process.pid), folder, wakeups)


def main() -> None:
    wakeups, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    # Only the agent ends a job; a signal meant for slicewise must not orphan it.
    for number in (signal.SIGCHLD, WAKE_SIGNAL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    if _LINUX:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        return None
    order = json.loads(line)
    folder = Path(order["folder"])
    with (folder / "lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # A new agent may have found the attempt unclaimed, and given it up.
        if (folder / "exit.json").exists():
            return None
        save(folder / "claim.json", {"pid": os.getpid()})
        result = _run(order, folder, wakeups) | {"ended_s": time.time()}
        while True:
            try:
                return save(folder / "exit.json", result)
            except FileNotFoundError:
                return None
            except OSError:
                # The disk is full. The status is worth waiting for.
                time.sleep(1)


if __name__ == "__main__":
    main()
    # The job is reaped; nothing is left to tidy, and the agent is waiting.
    os._exit(0)
