"""Follows the cluster's changes, and draws them."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

from rich.console import Console

from slicewise.client.async_client import AsyncClient
from slicewise.client.changes import Changes
from slicewise.service.runner import first_of
from slicewise_cli.operators.top.screen import Screen
from slicewise_cli.operators.top.state import ClusterState
from slicewise_cli.operators.top.terminal import Terminal

_REDRAW_S = 1
_PIPED_WIDTH = 160


async def run(bus: str | None, pool: str | None, tenant: str | None, view: str, *, is_live: bool) -> None:
    # What the terminal's encoding lacks must not end the command.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    console = Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    async with AsyncClient(bus, pool=pool, tenant=tenant) as client, aclosing(client.changes()) as changes:
        cluster = ClusterState()
        cluster.update(await anext(changes))
        if is_live and not console.is_dumb_terminal:
            await _Watch(console, Screen(view), cluster).run(changes)
        else:
            console.print(*Screen(view).printed(cluster, console.width), sep="\n")


class _Watch:
    def __init__(self, console: Console, screen: Screen, cluster: ClusterState) -> None:
        self._console = console
        self._screen = screen
        self._cluster = cluster
        self._redraw = asyncio.Event()
        self._quit = asyncio.Event()

    async def run(self, changes: AsyncIterator[Changes]) -> None:
        loop, terminal = asyncio.get_running_loop(), Terminal(self._console)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            loop.add_signal_handler(number, self._quit.set)
        for number in (signal.SIGWINCH, signal.SIGCONT):
            loop.add_signal_handler(number, self._redraw.set)
        loop.add_signal_handler(signal.SIGTSTP, terminal.suspend)
        with terminal:
            loop.add_reader(terminal.input, self._on_keys, terminal)
            await first_of(self._quit.wait(), self._draw(terminal), self._follow(changes))

    def _on_keys(self, terminal: Terminal) -> None:
        for key in terminal.read_keys():
            self._quit.set() if key == "quit" else self._screen.press(key)
        self._redraw.set()

    async def _draw(self, terminal: Terminal) -> None:
        while not self._quit.is_set():
            self._redraw.clear()
            terminal.show(self._screen.frame(self._cluster, *self._console.size))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._redraw.wait(), _REDRAW_S)

    async def _follow(self, changes: AsyncIterator[Changes]) -> None:
        async for change in changes:
            self._cluster.update(change)
