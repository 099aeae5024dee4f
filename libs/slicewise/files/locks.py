"""File locks, which the kernel releases when their process dies, however it dies."""

import fcntl
from pathlib import Path
from typing import IO


def hold_lock(path: Path) -> IO[bytes]:
    """Wait for the lock. Closing the file releases it."""
    file = path.open("ab")
    fcntl.flock(file, fcntl.LOCK_EX)
    return file


def try_lock(path: Path) -> IO[bytes] | None:
    file = path.open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file
