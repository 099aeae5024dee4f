"""Wakes each reader of the embedded bus when there is a record for it, and leaves the others asleep."""

import asyncio
from pathlib import Path

from slicewise.bus.embedded.database import Database
from slicewise.bus.embedded.notifier import Notifier
from slicewise.errors import Unavailable

PIPES_FOLDER = "bells"
_POLL_S = 0.025
"""In case a notice is lost."""
_MAX_CHECKED_RECORDS = 200
"""With more new records than this, all readers are woken."""


class Watcher:
    def __init__(self, database: Database, folder: Path) -> None:
        self._database = database
        self._seen_offset = database.end_offset() - 1
        self._waiters: dict[tuple[str, str | None], set[asyncio.Future[None]]] = {}
        self._notifier = Notifier(folder / PIPES_FOLDER, self._wake_concerned)
        self._poller: asyncio.TimerHandle | None = None

    def close(self) -> None:
        if self._poller:
            self._poller.cancel()
            self._poller = None
        self._notifier.close()

    def committed(self) -> None:
        """This process has committed records."""
        self._notifier.notify()
        self._wake_concerned()

    async def wait(self, topic: str, key: str | None, timeout_s: float) -> None:
        """Until `topic` or a `topic.*` gets a record, of this key if one is given. It may return early."""
        loop = asyncio.get_running_loop()
        if not self._poller:
            self._poller = loop.call_later(_POLL_S, self._poll)
            self._notifier.listen()
            # A commit since the reader's last fetch found no pipe to write to.
            loop.call_soon(self._wake_concerned)
        woken = loop.create_future()
        waiters = self._waiters.setdefault((topic, key), set())
        waiters.add(woken)
        timer = loop.call_later(timeout_s, _wake, {woken})
        try:
            await woken
        finally:
            timer.cancel()
            waiters.remove(woken)
            if not waiters:
                del self._waiters[topic, key]

    def _poll(self) -> None:
        if self._waiters:
            self._poller = asyncio.get_running_loop().call_later(_POLL_S, self._poll)
            self._wake_concerned()
        else:
            # Or every commit would go on waking a client that waits for nothing.
            self.close()

    def _wake_concerned(self) -> None:
        for wanted in self._concerned() if self._waiters else ():
            _wake(self._waiters.get(wanted, set()))

    def _concerned(self) -> set[tuple[str, str | None]]:
        try:
            newest = self._database.newest(self._seen_offset, _MAX_CHECKED_RECORDS)
        except Unavailable:
            # Each reader then meets the failure itself.
            return set(self._waiters)
        if newest:
            self._seen_offset = newest[0][0]
        if len(newest) == _MAX_CHECKED_RECORDS:
            return set(self._waiters)
        return {
            wanted
            for _, topic, key in newest
            for wanted in ((topic, key), (topic, None), (topic.partition(".")[0], None))
        }


def _wake(waiters: set[asyncio.Future[None]]) -> None:
    for woken in waiters:
        if not woken.done():
            woken.set_result(None)
