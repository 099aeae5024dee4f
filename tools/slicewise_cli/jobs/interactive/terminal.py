"""A command on the local node, attached to this process's terminal or pipes."""

import fcntl
import os
import select
import signal
import socket
import stat
import subprocess
import sys
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from slicewise import Client
from slicewise.client.submission import JobOptions
from slicewise_cli.jobs.interactive import relay
from slicewise_cli.jobs.interactive.attached_job import attached_job, job_running
from slicewise_cli.jobs.interactive.listener import RelayListener
from slicewise_cli.jobs.submitting.sending import exit_status
from slicewise_cli.output import tell

_SYSTEM_PYTHON = "/usr/bin/python3"
_CHUNK_BYTES = 64 * 1024
_MAX_LAST_CHUNKS = 256


def run_attached(client: Client, command: list[str], options: JobOptions) -> int:
    """Gives the exit status."""
    command = command or [os.environ.get("SHELL") or "/bin/sh"]
    has_terminal = os.isatty(0) and os.isatty(1)
    if has_terminal and "TERM" in os.environ:
        options = options | {"env": {"TERM": os.environ["TERM"], **(options.get("env") or {})}}
    with ExitStack() as stack:
        listener = stack.enter_context(closing(RelayListener()))
        job = job_running("shell", relay, _python(), command, options, listener.settings)
        attached = stack.enter_context(attached_job(client, *job))
        if not (connection := attached.until(listener.accept)):
            raise attached.failure()
        listener.close()
        with connection:
            if has_terminal:
                attached.tell_place()
            answer = (_on_terminal if has_terminal else _on_pipes)(connection, listener.secret.encode())
        ended = attached.await_end()
    if not answer or any(attempt.outcome in ("cancelled", "timed-out") for attempt in ended.history):
        tell(f"{ended.id} {ended.state}: {ended.reason}")
    return answer[0] if answer else exit_status(ended)


def _python() -> str:
    """One that the job's user can run, who need not be this one."""
    own = Path(sys.executable).resolve()
    if not all(path.stat().st_mode & stat.S_IXOTH for path in (own, *own.parents)):
        with suppress(OSError, subprocess.CalledProcessError):
            is_recent = [_SYSTEM_PYTHON, "-ISc", "from socket import recv_fds"]
            subprocess.run(is_recent, stdin=subprocess.DEVNULL, capture_output=True, check=True)
            return _SYSTEM_PYTHON
    return str(own)


def _on_pipes(connection: socket.socket, secret: bytes) -> bytes:
    """The command gets the very streams of this process."""
    with _handling(signal.SIGINT, lambda: connection.send(bytes([signal.SIGINT]))):
        socket.send_fds(connection, [relay.PIPES + secret], [0, 1, 2])
        return _answer(connection)


def _on_terminal(connection: socket.socket, secret: bytes) -> bytes:
    """The command gets a terminal of its own, which it can control, and this one only passes bytes."""
    master, slave = os.openpty()

    def copy_size() -> None:
        fcntl.ioctl(master, termios.TIOCSWINSZ, fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)))

    try:
        termios.tcsetattr(slave, termios.TCSANOW, termios.tcgetattr(0))
        with _handling(signal.SIGWINCH, copy_size), _raw_mode():
            copy_size()
            socket.send_fds(
                connection, [relay.TERMINAL + secret], [slave, slave, slave if os.isatty(2) else 2]
            )
            return _pass_bytes(connection, master)
    finally:
        os.close(master)
        os.close(slave)


def _pass_bytes(connection: socket.socket, master: int) -> bytes:
    # A long paste into a command that echoes it must not leave each side waiting for the other.
    os.set_blocking(master, False)
    typed = b""
    while True:
        watched = [connection.fileno(), master] if typed else [connection.fileno(), master, 0]
        readable, writable, _ = select.select(watched, [master] if typed else [], [])
        if master in readable:
            _show(master)
        if writable:
            with suppress(BlockingIOError):
                typed = typed[os.write(master, typed) :]
        if connection.fileno() in readable:
            for _ in range(_MAX_LAST_CHUNKS):
                if not _show(master):
                    break
            return _answer(connection)
        if 0 in readable and not (typed := _read(0)):
            raise SystemExit(128 + signal.SIGHUP)


def _show(master: int) -> bool:
    shown = rest = _read(master)
    try:
        while rest:
            select.select([], [1], [])
            rest = rest[os.write(1, rest) :]
    except OSError:
        raise SystemExit(128 + signal.SIGHUP) from None
    return bool(shown)


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, _CHUNK_BYTES)
    except OSError:
        return b""


def _answer(connection: socket.socket) -> bytes:
    """The exit status, or nothing if the job was ended from outside."""
    try:
        return connection.recv(1)
    except OSError:
        return b""


@contextmanager
def _raw_mode() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)


@contextmanager
def _handling(number: int, action: Callable[[], object]) -> Iterator[None]:
    def handle(*_: object) -> None:
        with suppress(OSError):
            action()

    before = signal.signal(number, handle)
    try:
        yield
    finally:
        signal.signal(number, before)
