"""The fork server. It stays until its last supervisor has gone, to end the job of one that is killed."""

import gc
import os
import select
import signal
import socket
from contextlib import suppress
from typing import NoReturn

import orjson

from slicewise_agent.supervisor import WAKE_SIGNAL, kernel, tree
from slicewise_agent.supervisor.attempt import Order, supervise

_KILL_EVERY_S = 0.02


class _Server:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._wakeups = _wakeup_pipe()
        self._channels: dict[int, int] = {}
        """By supervisor. The agent sees one close only when this copy does too."""
        self._awaiting_cleanup: list[int] = []
        """Channels that stay open until the orphans of their killed supervisors are gone."""

    def serve(self) -> None:
        sources = [self._wakeups[0], self._control.fileno()]
        while len(sources) > 1 or self._channels or self._awaiting_cleanup:
            ready = select.select(sources, [], [], _KILL_EVERY_S if self._awaiting_cleanup else None)[0]
            if self._wakeups[0] in ready:
                os.read(self._wakeups[0], 1024)
            if self._control.fileno() in ready and not self._take_request():
                sources.pop()
            self._reap()
            if self._awaiting_cleanup:
                self._kill_orphans()

    def _take_request(self) -> bool:
        """False once the agent has gone."""
        request, channels, _, _ = socket.recv_fds(self._control, 1, 1)
        for channel in channels:
            try:
                self._channels[os.fork() or self._become_supervisor(channel)] = channel
            except OSError:
                os.close(channel)
        return bool(request)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = found
                if pid in self._channels:
                    (self._awaiting_cleanup.append if status else os.close)(self._channels.pop(pid))

    def _kill_orphans(self) -> None:
        orphans = set(tree.descendants(recursive=False)) - self._channels.keys()
        for orphan in orphans:
            tree.kill([orphan, *tree.descendants(orphan)])
        while self._awaiting_cleanup and not orphans:
            os.close(self._awaiting_cleanup.pop())

    def _become_supervisor(self, agent: int) -> NoReturn:
        status = 1
        try:
            wakeups, _ = _wakeup_pipe()
            for inherited in (
                self._control.fileno(),
                *self._wakeups,
                *self._channels.values(),
                *self._awaiting_cleanup,
            ):
                os.close(inherited)
            os.setsid()
            os.set_inheritable(agent, False)
            kernel.adopt_orphans()
            while order := _await_order(agent):
                supervise(order, wakeups, agent)
            status = 0
        finally:
            # Whatever went wrong, the agent learns it from the folder.
            os._exit(status)


def _wakeup_pipe() -> tuple[int, int]:
    wakeups, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    return wakeups, wake


def _await_order(agent: int) -> Order | None:
    line = b""
    with suppress(ConnectionResetError):
        while more := os.read(agent, 65536):
            if (line := line + more).endswith(b"\n"):
                order: Order = orjson.loads(line)
                return order
    return None


def main() -> None:
    # Only the agent ends a job; a signal meant for slicewise must not orphan it.
    for number in (WAKE_SIGNAL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    control = socket.socket(fileno=os.dup(0))
    # Jobs inherit standard input, so it becomes the null device, as standard output is.
    os.dup2(1, 0)
    kernel.adopt_orphans()
    server = _Server(control)
    gc.freeze()
    server.serve()


if __name__ == "__main__":
    main()
