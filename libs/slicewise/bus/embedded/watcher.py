"""Wakes each reader of the embedded bus when there is a record for it, and leaves the others asleep."""

import asyncio
from pathlib import Path

from slicewise.bus.embedded.database import Database
from slicewise.bus.embedded.notifier import Doorbell
from slicewise.errors import Unavailable

BELLS = "bells"
_POLL_S = 0.025
"""For writers that do not ring, such as release 0.1."""
_MAX_LOOKED_AT = 200


class Watcher:
    def __init__(self, database: Database, folder: Path) -> None:
        self._database = database
        self._seen_offset = database.end_offset() - 1
        self._sleepers: dict[tuple[str, str | None], set[asyncio.Future[None]]] = {}
        self._bell = Doorbell(folder / BELLS, self._look)
        self._poller: asyncio.TimerHandle | None = None

    def close(self) -> None:
        if self._poller:
            self._poller.cancel()
            self._poller = None
        self._bell.close()

    def announce(self) -> None:
        """This process has committed records."""
        self._bell.ring()
        self._look()

    async def wait(self, topic: str, key: str | None, timeout_s: float) -> None:
        """Until `topic` or a `topic.*` gets a record, of this key if one is given. It may return early."""
        loop = asyncio.get_running_loop()
        if not self._poller:
            self._poller = loop.call_later(_POLL_S, self._poll)
            self._bell.listen()
            # A commit since the reader's last fetch found no bell to ring.
            loop.call_soon(self._look)
        woken = loop.create_future()
        alike = self._sleepers.setdefault((topic, key), set())
        alike.add(woken)
        alarm = loop.call_later(timeout_s, _wake, {woken})
        try:
            await woken
        finally:
            alarm.cancel()
            alike.remove(woken)
            if not alike:
                del self._sleepers[topic, key]

    def _poll(self) -> None:
        if self._sleepers:
            self._poller = asyncio.get_running_loop().call_later(_POLL_S, self._poll)
            self._look()
        else:
            # Or every commit would go on waking a client that waits for nothing.
            self.close()

    def _look(self) -> None:
        for wanted in self._concerned() if self._sleepers else ():
            _wake(self._sleepers.get(wanted, set()))

    def _concerned(self) -> set[tuple[str, str | None]]:
        try:
            newest = self._database.newest(self._seen_offset, _MAX_LOOKED_AT)
        except Unavailable:
            # Each reader then meets the failure itself.
            return set(self._sleepers)
        if newest:
            self._seen_offset = newest[0][0]
        if len(newest) == _MAX_LOOKED_AT:
            return set(self._sleepers)
        return {
            wanted
            for _, topic, key in newest
            for wanted in ((topic, key), (topic, None), (topic.partition(".")[0], None))
        }


def _wake(sleepers: set[asyncio.Future[None]]) -> None:
    for woken in sleepers:
        if not woken.done():
            woken.set_result(None)
