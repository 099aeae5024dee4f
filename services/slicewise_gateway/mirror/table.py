"""Rows by key, which remembers the order of its changes. A follower needs only a number to catch up."""

import asyncio
from collections import deque
from collections.abc import Callable, Container, Set
from contextlib import suppress
from itertools import islice
from typing import Generic, TypeVar

from sortedcontainers import SortedDict

R = TypeVar("R")
MAX_DELETIONS_KEPT = 10_000


class Journal(Generic[R]):
    def __init__(self) -> None:
        self.rows: dict[str, R] = {}
        self.serial = 0
        """Of the last change."""
        self.forgotten_serial = 0
        """A follower that is behind this one has missed a deletion."""
        self.listeners: list[Callable[[str], None]] = []
        """Each is called with the key, after a change or a deletion."""
        self._serials: dict[str, int] = {}
        self._keys: SortedDict[int, str] = SortedDict()
        self._deletions: deque[int] = deque()
        self._changed = asyncio.Event()

    def put(self, key: str, row: R) -> None:
        self.rows[key] = row
        self._note(key)

    def remove(self, key: str) -> None:
        if self.rows.pop(key, None) is None:
            return
        self._note(key)
        self._deletions.append(self.serial)
        if len(self._deletions) > MAX_DELETIONS_KEPT:
            self.forgotten_serial = self._deletions.popleft()
            if self.forgotten_serial in self._keys:
                del self._serials[self._keys.pop(self.forgotten_serial)]

    def since(self, serial: int, limit: int | None = None) -> tuple[list[str], int]:
        """The keys that have changed since, each once, and the serial from which to go on."""
        serials = list(islice(self._keys.irange(serial + 1), limit))
        return [self._keys[found] for found in serials], serials[-1] if serials else self.serial

    def keys_near(self, wanted: Container[str]) -> list[str]:
        """At least those of the wanted keys that have rows."""
        return list(wanted if isinstance(wanted, Set) else self.rows)

    def serial_of(self, key: str) -> int:
        """Of its last change."""
        return self._serials.get(key, 0)

    async def wait(self, serial: int, timeout_s: float | None = None) -> None:
        """Until there is a change after this one, or the time is up."""
        if self.serial <= serial:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await self._changed.wait()

    def _note(self, key: str) -> None:
        self.serial += 1
        self._keys.pop(self.serial_of(key), None)
        self._serials[key], self._keys[self.serial] = self.serial, key
        self._changed.set()
        self._changed.clear()
        for listener in self.listeners:
            listener(key)
