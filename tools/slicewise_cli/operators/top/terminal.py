"""Takes the terminal over, reads its keys, and gives it back as it was."""

import os
import re
import signal
import sys
import termios
import tty
from contextlib import suppress
from typing import Self

from rich.console import Console, Group
from rich.control import Control
from rich.screen import Screen
from rich.text import Text

_SEQUENCE = re.compile(r"\x1b[\[O][0-9;]*[A-Za-z~]|.", re.DOTALL)
_SPELLINGS = {
    "up": ("k", "\x1b[A", "\x1bOA"),
    "down": ("j", "\x1b[B", "\x1bOB"),
    "right": ("\t", "\x1b[C", "\x1bOC"),
    "left": ("\x1b[Z", "\x1b[D", "\x1bOD"),
    "page-up": ("b", "\x1b[5~"),
    "page-down": (" ", "\x1b[6~"),
    "home": ("g", "\x1b[H", "\x1bOH", "\x1b[1~"),
    "end": ("G", "\x1b[F", "\x1bOF", "\x1b[4~"),
    "quit": ("q", "Q", "\x04"),
}
_KEYS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}


def keys_in(data: bytes) -> list[str]:
    """By name, or else as they came. No data at all means that the terminal is gone."""
    found = _SEQUENCE.findall(data.decode(errors="replace"))
    return [_KEYS.get(key, key) for key in found] if data else ["quit"]


class Terminal:
    def __init__(self, console: Console) -> None:
        self._console = console
        self.input = sys.stdin.fileno()

    def __enter__(self) -> Self:
        self._modes = termios.tcgetattr(self.input)
        tty.setcbreak(self.input)
        self._console.set_alt_screen(True)
        self._console.show_cursor(False)
        return self

    def __exit__(self, *_: object) -> None:
        # A terminal that has hung up needs no restoring.
        with suppress(OSError, termios.error):
            termios.tcsetattr(self.input, termios.TCSAFLUSH, self._modes)
            self._console.show_cursor(True)
            self._console.set_alt_screen(False)

    def read_keys(self) -> list[str]:
        try:
            return keys_in(os.read(self.input, 1024))
        except OSError:
            return keys_in(b"")

    def show(self, lines: list[Text]) -> None:
        with self._console:
            self._console.control(Control.home())
            self._console.print(Screen(Group(*lines)), end="")

    def suspend(self) -> None:
        """For Ctrl-Z. It returns once the shell resumes this process."""
        self.__exit__()
        signal.raise_signal(signal.SIGSTOP)
        self.__enter__()
