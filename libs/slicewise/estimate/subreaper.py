"""The parent of a probed command: `python subreaper.py COMMAND...`.

It prints the command's exit status if the command ends by itself. Then, or as soon as its own standard
input closes, it ends every process that the command started. So not even a killed probe leaves one behind.
"""

import ctypes
import select
import subprocess
import sys
import time
from contextlib import suppress

import psutil

PR_SET_CHILD_SUBREAPER = 36
POLL_S = 0.02
GRACE_S = 2
KILL_TIMEOUT_S = 20


def run(command: list[str]) -> None:
    if sys.platform == "linux":
        # Adopt orphans, so that a process which detaches itself stays a descendant.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        # Its own session, so that a script's `kill 0` does not reach the subreaper.
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, start_new_session=True)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    try:
        while child.poll() is None:
            if select.select([sys.stdin], [], [], POLL_S)[0]:
                return
        print(child.returncode, flush=True)
    finally:
        _end_descendants()


def _end_descendants() -> None:
    _signal_descendants(force=False)
    deadline_s = time.monotonic() + KILL_TIMEOUT_S
    # A dying process may start another, so look again until none is left.
    while _signal_descendants(force=True):
        if time.monotonic() > deadline_s:
            sys.exit("some of the command's processes could not be ended")


def _signal_descendants(*, force: bool) -> bool:
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with suppress(psutil.Error):
            (process.kill if force else process.terminate)()
    psutil.wait_procs(descendants, timeout=GRACE_S)
    return bool(descendants)


if __name__ == "__main__":
    run(sys.argv[1:])
