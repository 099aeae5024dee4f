"""The socket on which `slicewise run` waits for its job, the relay, to connect."""

import hmac
import secrets
import select
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from slicewise_cli.jobs.interactive.relay import SECRET_CHARACTERS, socket_address

MAX_CALLERS = 64


class RelayListener:
    """On Linux the socket has no file, so that a job with another user or its own /tmp still reaches it."""

    def __init__(self) -> None:
        folder = "@" if sys.platform == "linux" else f"{tempfile.gettempdir()}/"
        self._name = f"{folder}slicewise-run-{secrets.token_hex(8)}"
        self._relay_secret, self.secret = (secrets.token_hex(SECRET_CHARACTERS // 2) for _ in range(2))
        self._callers: list[socket.socket] = []
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(socket_address(self._name))
        self._socket.listen()

    @property
    def settings(self) -> str:
        return f"{self._relay_secret} {self.secret} {self._name}"

    def accept(self, timeout_s: float) -> socket.socket | None:
        """The relay, if it comes in time. Other callers get nothing, and a silent one holds up nobody."""
        deadline_s = time.monotonic() + timeout_s
        while (left_s := deadline_s - time.monotonic()) > 0:
            ready = select.select([self._socket, *self._callers], [], [], left_s)[0]
            for caller in filter(self._callers.__contains__, ready):
                self._callers.remove(caller)
                with suppress(OSError):
                    if hmac.compare_digest(caller.recv(SECRET_CHARACTERS), self._relay_secret.encode()):
                        return caller
                caller.close()
            if self._socket in ready:
                self._callers.append(self._socket.accept()[0])
                if len(self._callers) > MAX_CALLERS:
                    self._callers.pop(0).close()
        return None

    def close(self) -> None:
        for each in (self._socket, *self._callers):
            each.close()
        if not self._name.startswith("@"):
            Path(self._name).unlink(missing_ok=True)
