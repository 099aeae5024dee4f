"""The job of `slicewise run`: takes its client's standard streams, and runs a command on them.

Anyone on the host can reach the client's socket, or listen there once the client is gone. So each side shows
a secret of its own. After that the client sends numbers of signals, and this answers with the exit status.
"""

from __future__ import annotations

import fcntl
import hmac
import os
import select
import signal
import socket
import subprocess
import sys
import termios
from contextlib import suppress

SECRET_CHARACTERS = 32
TERMINAL, PIPES = b"T", b"P"
_HANG_UP_GRACE_S = 2


def socket_address(name: str) -> str:
    return "\0" + name[1:] if name.startswith("@") else name


def _connect(settings: str) -> tuple[socket.socket, bool, list[int]]:
    own_secret, client_secret, name = settings.split(" ", 2)
    client = socket.socket(socket.AF_UNIX)
    try:
        client.connect(socket_address(name))
        client.sendall(own_secret.encode())
        message, streams, _, _ = socket.recv_fds(client, 1 + SECRET_CHARACTERS, 3)
    except OSError:
        sys.exit("`slicewise run` has gone, or is on another host than this node; run it on the node itself")
    if not hmac.compare_digest(message[1:], client_secret.encode()) or len(streams) != 3:
        sys.exit("what answered is not the `slicewise run` that submitted this job")
    return client, message[:1] == TERMINAL, streams


def _start(command: list[str], has_terminal: bool, streams: list[int]) -> subprocess.Popen[bytes]:
    def prepare() -> None:
        # An agent that a shell started in the background has some of these ignored.
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):
            signal.signal(number, signal.SIG_DFL)
        if has_terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    return subprocess.Popen(
        command,
        stdin=streams[0],
        stdout=streams[1],
        stderr=streams[2],
        start_new_session=True,
        preexec_fn=prepare,
    )


def _watch(process: subprocess.Popen[bytes], client: socket.socket, wakeups: int) -> int | None:
    """None if the client goes or the job is stopped."""
    while process.poll() is None:
        ready = select.select([client.fileno(), wakeups], [], [])[0]
        if wakeups in ready and signal.SIGTERM in os.read(wakeups, 64):
            return None
        if client.fileno() in ready:
            try:
                os.killpg(process.pid, client.recv(1)[0])
            except ProcessLookupError:
                continue
            except (OSError, IndexError):
                return None
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _hang_up(process: subprocess.Popen[bytes]) -> int:
    """An interactive shell ignores SIGTERM. Whatever survives this, the agent ends."""
    with suppress(OSError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGHUP)
        process.wait(_HANG_UP_GRACE_S)
    return 128 + signal.SIGHUP


def main() -> int:
    client, has_terminal, streams = _connect(os.environ.pop("SLICEWISE_RUN_SETTINGS"))
    wakeups, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    try:
        process = _start(sys.argv[1:], has_terminal, streams)
    except OSError as error:
        os.write(streams[2], f"slicewise: cannot run {sys.argv[1]!r}: {error.strerror}\n".encode())
        status: int | None = 127 if isinstance(error, FileNotFoundError) else 126
    else:
        for stream in streams:
            os.close(stream)
        status = _watch(process, client, wakeups)
    if status is None:
        return _hang_up(process)
    with suppress(OSError):
        client.sendall(bytes([status]))
    return status


if __name__ == "__main__":
    sys.exit(main())
