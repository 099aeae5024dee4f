"""Who holds the gateway's connections, and which one is closed to make room for a new one."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass

from slicewise.service.runner import log

MAX_CONNECTIONS = 10_000
"""And at most a third of the files that the process may open: its bus needs some too."""
_LOG_EVERY_S = 60


def limit() -> int:
    return min(MAX_CONNECTIONS, os.sysconf("SC_OPEN_MAX") // 3)


@dataclass(eq=False, slots=True)
class Connection:
    peer: str
    """Its address, or its user on a Unix socket."""
    close: Callable[[], object]
    is_idle: Callable[[], bool]
    tenant: str | None = None
    """Known once a request has been authenticated."""


_Groups = dict[str, dict[Connection, None]]
"""In each group the oldest comes first."""


class Connections:
    """A new connection is never refused, since nobody can tell yet whether it is a user's."""

    def __init__(self) -> None:
        self._by_peer: _Groups = {}
        """Those of no known tenant."""
        self._by_tenant: _Groups = {}
        self._open: dict[Connection, None] = {}
        self._unlogged = 0
        self._last_closed: dict[str, str] = {}
        self._is_quiet = True

    def add(self, connection: Connection) -> None:
        if len(self._open) >= limit():
            self.make_room()
        self._insert(connection)

    def set_tenant(self, connection: Connection, tenant: str) -> None:
        if connection in self._open:
            self.discard(connection)
            connection.tenant = tenant
            self._insert(connection)

    def discard(self, connection: Connection) -> None:
        if connection in self._open:
            del self._open[connection]
            groups, name = self._group_of(connection)
            del groups[name][connection]
            if not groups[name]:
                del groups[name]

    def make_room(self) -> None:
        if not self._open:
            return
        self.discard(chosen := self._next_to_close())
        chosen.close()
        self._unlogged += 1
        self._last_closed = {"tenant": chosen.tenant} if chosen.tenant else {"peer": chosen.peer}
        if self._is_quiet:
            self._log()

    def _next_to_close(self) -> Connection:
        unknown = sum(map(len, self._by_peer.values()))
        # Those without a tenant keep a quarter, or they would push each other out before any sent its token.
        if 4 * unknown < len(self._open):
            most = max(self._by_tenant.values(), key=len)
            return next((found for found in most if found.is_idle()), next(iter(most)))
        most = max(self._by_peer.values(), key=len)
        # A flood from many addresses must not fall on the few users who share one.
        return next(found for found in (most if 4 * len(most) > unknown else self._open) if not found.tenant)

    def _insert(self, connection: Connection) -> None:
        self._open[connection] = None
        groups, name = self._group_of(connection)
        groups.setdefault(name, {})[connection] = None

    def _group_of(self, connection: Connection) -> tuple[_Groups, str]:
        return (self._by_tenant, connection.tenant) if connection.tenant else (self._by_peer, connection.peer)

    def _log(self) -> None:
        self._is_quiet = not self._unlogged
        if self._unlogged:
            log.warning("too many connections", closed=self._unlogged, limit=limit(), **self._last_closed)
            self._unlogged = 0
            asyncio.get_running_loop().call_later(_LOG_EVERY_S, self._log)
