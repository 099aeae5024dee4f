"""Rows by key. Each change has a revision, as in etcd, so a follower needs only a number to catch up."""

import asyncio
from collections import deque
from collections.abc import Container, Set
from contextlib import suppress
from itertools import islice
from typing import Generic, TypeVar

from sortedcontainers import SortedDict

R = TypeVar("R")
MAX_DELETIONS_KEPT = 10_000


class Table(Generic[R]):
    def __init__(self) -> None:
        self.rows: dict[str, R] = {}
        self.revision = 0
        """Of the last change."""
        self.compacted_revision = 0
        """A follower that is behind this one has missed a deletion."""
        self._revisions: dict[str, int] = {}
        self._keys: SortedDict[int, str] = SortedDict()
        self._deletions: deque[int] = deque()
        self._changed = asyncio.Event()

    def put(self, key: str, row: R) -> None:
        self.rows[key] = row
        self._record_change(key)

    def remove(self, key: str) -> None:
        if self.rows.pop(key, None) is None:
            return
        self._record_change(key)
        self._deletions.append(self.revision)
        if len(self._deletions) > MAX_DELETIONS_KEPT:
            self.compacted_revision = self._deletions.popleft()
            if self.compacted_revision in self._keys:
                del self._revisions[self._keys.pop(self.compacted_revision)]

    def since(self, revision: int, limit: int | None = None) -> tuple[list[str], int]:
        """The keys that have changed since, each once, and the revision from which to go on."""
        revisions = list(islice(self._keys.irange(revision + 1), limit))
        return [self._keys[found] for found in revisions], revisions[-1] if revisions else self.revision

    def candidate_keys(self, wanted: Container[str]) -> list[str]:
        """At least those of the wanted keys that have rows."""
        return list(wanted if isinstance(wanted, Set) else self.rows)

    def revision_of(self, key: str) -> int:
        """Of its last change."""
        return self._revisions.get(key, 0)

    async def wait(self, revision: int, timeout_s: float | None = None) -> None:
        """Until there is a change after this one, or the time is up."""
        if self.revision <= revision:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await self._changed.wait()

    def _record_change(self, key: str) -> None:
        self.revision += 1
        self._keys.pop(self.revision_of(key), None)
        self._revisions[key], self._keys[self.revision] = self.revision, key
        self._changed.set()
        self._changed.clear()
