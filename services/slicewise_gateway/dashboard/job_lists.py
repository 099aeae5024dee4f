"""Lists of jobs. Each is made when first asked for, and from then on looks only at jobs that changed."""

import asyncio
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

import orjson
from sortedcontainers import SortedList

from slicewise.queue_order import Queue
from slicewise_gateway.mirror.job_table import JobIndex, JobRow, Order, Shelf

MAX_KEPT_SEARCHES = 32
MAX_SEARCHED_CHARS = 1000
"""Of each job's command."""
_JOBS_PER_TURN = 500


@dataclass(frozen=True, slots=True)
class Search:
    words: tuple[str, ...] = ()
    state: str = ""
    tenant: str = ""


class _Follower(ABC):
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._lock = asyncio.Lock()
        self._start()

    def _start(self) -> None:
        self._serial: int = 0
        self._forgotten_at_start: int = self._shelf.forgotten_serial
        self._clear()

    async def catch_up(self) -> None:
        """In turns, so that a long history holds up no other request."""
        async with self._lock:
            while True:
                # It has missed a deletion.
                if self._shelf.forgotten_serial > max(self._serial, self._forgotten_at_start):
                    self._start()
                keys, self._serial = self._shelf.since(self._serial, _JOBS_PER_TURN)
                for key in keys:
                    self._take(key, self._shelf.rows.get(key))
                if len(keys) < _JOBS_PER_TURN:
                    return
                await asyncio.sleep(0)

    @abstractmethod
    def _clear(self) -> None: ...

    @abstractmethod
    def _take(self, key: str, row: JobRow | None) -> None: ...


class Unfinished(_Follower):
    def _clear(self) -> None:
        self.queue = Queue()
        self.running: set[str] = set()

    def _take(self, key: str, row: JobRow | None) -> None:
        state = row and row.state
        self.queue.put(key, row.job() if row and state == "queued" else None)
        (self.running.add if state in ("starting", "running") else self.running.discard)(key)


class Matches(_Follower):
    def __init__(self, shelf: Shelf, is_wanted: Callable[[JobRow], bool]) -> None:
        self._is_wanted = is_wanted
        super().__init__(shelf)

    def _clear(self) -> None:
        self.order: SortedList[Order] = SortedList()
        self.by_key: dict[str, Order] = {}

    def _take(self, key: str, row: JobRow | None) -> None:
        if key in self.by_key:
            self.order.remove(self.by_key.pop(key))
        if row and self._is_wanted(row):
            self.by_key[key] = row.order
            self.order.add(row.order)


class JobLists:
    """A list is made from one caller's shelf, so it can hold nothing that the caller may not see."""

    def __init__(self, jobs: JobIndex) -> None:
        self._unfinished: dict[Shelf, Unfinished] = {}
        self._matches: OrderedDict[tuple[Shelf, Search], Matches] = OrderedDict()
        self._texts: dict[str, str] = {}
        jobs.listeners.append(self._forget_text)

    async def unfinished(self, shelf: Shelf) -> Unfinished:
        if shelf not in self._unfinished:
            self._unfinished[shelf] = Unfinished(shelf)
        await self._unfinished[shelf].catch_up()
        return self._unfinished[shelf]

    async def matches(self, shelf: Shelf, search: Search) -> Matches:
        found = self._matches.pop((shelf, search), None) or Matches(shelf, lambda row: self._is(row, search))
        self._matches[shelf, search] = found
        if len(self._matches) > MAX_KEPT_SEARCHES:
            self._matches.popitem(last=False)
        await found.catch_up()
        return found

    def _is(self, row: JobRow, search: Search) -> bool:
        if search.state not in ("", row.state) or search.tenant not in ("", row.tenant):
            return False
        if search.words and row.key not in self._texts:
            self._texts[row.key] = _searched_text(row)
        return all(word in self._texts[row.key] for word in search.words)

    def _forget_text(self, key: str) -> None:
        self._texts.pop(key, None)


def _searched_text(row: JobRow) -> str:
    # Several times quicker than making a `Job`.
    job = orjson.loads(row.value)
    places = (place for attempt in job["history"] for place in (attempt["place"], *attempt.get("peers", ())))
    command = " ".join(job["command"])[:MAX_SEARCHED_CHARS]
    nodes = {place["node"] for place in places}
    return " ".join((row.key, row.state, row.workload, job["reason"], command, *nodes)).casefold()
