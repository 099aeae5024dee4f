"""Which user is at the other end of a local connection, as the kernel reports it."""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import NamedTuple

Address = IPv4Address | IPv6Address
_CREDENTIALS = struct.Struct("iII")
_TCP_TABLES = Path("/proc/net/tcp"), Path("/proc/net/tcp6")
_ANY = {4: (ip_address("0.0.0.0"), ip_address("::")), 6: (ip_address("::"),)}
_TRIES = 3
"""The tables change while they are read."""


def peer_uid(connected: socket.socket) -> int:
    """Of a Unix socket."""
    credentials = connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    uid: int = _CREDENTIALS.unpack(credentials)[1]
    return uid


def is_loopback(host: str) -> bool:
    try:
        return _unmapped(ip_address(host)).is_loopback
    except ValueError:
        return host == "localhost"


def server_uids(connected: socket.socket) -> set[int]:
    """Who may hold the other end of a client's connection. Empty if it is remote, or unknown."""
    if connected.family == socket.AF_UNIX:
        return {peer_uid(connected)}
    ours, theirs = (_endpoint(*address[:2]) for address in (connected.getsockname(), connected.getpeername()))
    if ours[0] != theirs[0] and not theirs[0].is_loopback:
        return set()
    for _ in range(_TRIES):
        entries = list(_tcp_entries(theirs[1]))
        accepted = [entry for entry in entries if (entry.address, entry.remote) == (theirs[0], ours)]
        # A connection has no owner until it is accepted, and until then its listener must stay open.
        if uids := {entry.uid for entry in accepted if entry.has_owner} or _listeners(entries, theirs[0]):
            return uids
        if not accepted:
            return set()
    raise ConnectionResetError("the connection was closed")


class _TcpEntry(NamedTuple):
    address: Address
    remote: tuple[Address, int]
    listens: bool
    uid: int
    has_owner: bool


def _listeners(entries: list[_TcpEntry], address: Address) -> set[int]:
    """Of the sockets that could take a connection, those that the kernel prefers."""
    for bound in (address, *_ANY[address.version]):
        if uids := {entry.uid for entry in entries if entry.listens and entry.address == bound}:
            return uids
    return set()


def _tcp_entries(port: int) -> Iterator[_TcpEntry]:
    for table in _TCP_TABLES:
        with suppress(OSError):
            for cells in (line.split() for line in table.read_text().splitlines() if f":{port:04X} " in line):
                if (local := _parse_endpoint(cells[1]))[1] == port:
                    yield _TcpEntry(
                        local[0], _parse_endpoint(cells[2]), cells[3] == "0A", int(cells[7]), cells[9] != "0"
                    )


def _parse_endpoint(text: str) -> tuple[Address, int]:
    """The kernel prints an address as 32-bit words in the machine's own byte order."""
    host, port = text.split(":")
    words = [int(host[at : at + 8], 16) for at in range(0, len(host), 8)]
    return _endpoint(struct.pack(f"={len(words)}I", *words), int(port, 16))


def _endpoint(host: str | bytes, port: int) -> tuple[Address, int]:
    return _unmapped(ip_address(host.partition("%")[0] if isinstance(host, str) else host)), port


def _unmapped(address: Address) -> Address:
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
