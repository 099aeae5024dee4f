"""Wakes the embedded bus's readers in other processes, which SQLite cannot do.

Each listener keeps a named pipe in one folder, and a writer puts a byte in them all. It is only a hint:
readers poll as well, so every failure here is ignored.
"""

import asyncio
import errno
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


class Notifier:
    def __init__(self, folder: Path, on_notice: Callable[[], None]) -> None:
        self._folder = folder
        self._on_notice = on_notice
        self._name = secrets.token_hex(8)
        self._pipe: int | None = None

    def listen(self) -> None:
        # Under its real name it must have a reader, or a writer would clear it away.
        draft = self._folder / f".{self._name}"
        with suppress(OSError):
            os.mkfifo(draft, 0o600)
            self._pipe = pipe = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
            asyncio.get_running_loop().add_reader(pipe, self._receive, pipe)
            draft.rename(self._folder / self._name)

    def notify(self) -> None:
        with suppress(OSError), os.scandir(self._folder) as listeners:
            for listener in listeners:
                if listener.name != self._name and not listener.name.startswith("."):
                    _notify(listener.path)

    def close(self) -> None:
        if self._pipe is not None:
            asyncio.get_running_loop().remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe = None
            with suppress(OSError):
                (self._folder / self._name).unlink()

    def _receive(self, pipe: int) -> None:
        with suppress(OSError):
            os.read(pipe, 65536)
        self._on_notice()


def _notify(path: str) -> None:
    try:
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError as error:
        if error.errno == errno.ENXIO:
            # Its listener was killed.
            Path(path).unlink(missing_ok=True)
        return
    with suppress(OSError):
        os.write(pipe, b"\n")
    os.close(pipe)
