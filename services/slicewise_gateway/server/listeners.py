"""Binds the gateway's sockets. It needs no web framework, so it is quick, and a mistake shows at once."""

import asyncio
import errno
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from slicewise.errors import BadInput
from slicewise_gateway.settings import Tls

_BACKLOG = 1024


def tcp(host: str, port: int, *, or_any_port: bool = False) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=_BACKLOG
        )
    except OSError as error:
        if or_any_port and error.errno == errno.EADDRINUSE:
            return tcp(host, 0)
        cause = str(error.strerror).partition(" (")[0].lower()
        raise BadInput(
            f"cannot listen on port {port} of {host}: {cause}; choose another with --listen"
        ) from None


@contextmanager
def unix(path: Path) -> Iterator[socket.socket]:
    """Every user may connect, since the kernel says who did."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            if not path.parent.exists():
                path.parent.mkdir(0o755)
                path.parent.chmod(0o755)
            if path.is_socket() and not _answers(path):
                path.unlink()
            listener.bind(str(path))
            path.chmod(0o666)
        except OSError as error:
            cause = (error.strerror or str(error)).lower()
            raise BadInput(f"cannot listen on {path}: {cause}; choose another path with --socket") from None
        listener.listen(_BACKLOG)
        try:
            yield listener
        finally:
            with suppress(OSError):
                path.unlink()


def _answers(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        return probe.connect_ex(str(path)) != errno.ECONNREFUSED


def check_tls(tls: Tls) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        cause = (
            "they are not a pair in PEM" if isinstance(error, ssl.SSLError) else str(error.strerror).lower()
        )
        raise BadInput(
            f"cannot use {tls.certificate} with {tls.key}: {cause}; "
            "give --tls-cert a certificate, and --tls-key its key without a password"
        ) from None


async def first_visitor(listeners: Sequence[socket.socket]) -> None:
    """Returns once someone waits to be accepted."""
    loop, came = asyncio.get_running_loop(), asyncio.Event()
    for listener in listeners:
        loop.add_reader(listener, came.set)
    try:
        await came.wait()
    finally:
        for listener in listeners:
            loop.remove_reader(listener)
