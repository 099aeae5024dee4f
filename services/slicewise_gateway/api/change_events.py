"""A journal as server-sent events: `reset`, the present rows, `synced`, and then each change."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Container, Iterator, Set
from dataclasses import dataclass
from typing import Generic

import orjson

from slicewise_gateway.api.streams import event
from slicewise_gateway.mirror.table import Journal, R

_KEYS_AT_ONCE = 500
_PART_BYTES = 64 * 1024


@dataclass
class ChangeEvents(Generic[R]):
    """It holds only a serial. A reader that falls behind gets each row's latest state, once."""

    name: str
    journal: Journal[R]
    keys: Container[str]
    show: Callable[[R], bytes]
    series: str = ""
    """What positions count. Without it a stream cannot be resumed, and its events have no ids."""
    at_first: Callable[[R], bool] = lambda _: True
    """Which of the present rows are sent."""

    async def parts(self, position: str) -> AsyncGenerator[bytes, None]:
        serial = self._serial_at(position)
        while True:
            async for part in self._until_behind(serial):
                yield part
            serial = None

    async def _until_behind(self, serial: int | None) -> AsyncGenerator[bytes, None]:
        """It ends if the journal forgets a deletion that the reader has not had."""
        journal, began, is_synced = self.journal, serial or 0, False
        if serial is None:
            yield event("reset")
            began, serial = journal.serial, 0
            if isinstance(self.keys, Set):
                serial = began
                for part in self._joined(list(self.keys), began):
                    yield part
        while max(serial, began) >= journal.forgotten_serial:
            keys, serial = journal.since(serial, _KEYS_AT_ONCE)
            is_sent = False
            for part in self._joined(keys, began):
                is_sent = True
                yield part
            if serial == journal.serial and (is_sent or not is_synced):
                is_synced = True
                yield event("synced", position=self.series and f"{self.series}.{serial}")
            await asyncio.sleep(0)
            await journal.wait(serial)

    def _serial_at(self, position: str) -> int | None:
        series, _, serial = position.rpartition(".")
        if not (
            series and series == self.series and serial.isascii() and serial.isdigit() and len(serial) < 19
        ):
            return None
        return int(serial) if self.journal.forgotten_serial <= int(serial) <= self.journal.serial else None

    def _joined(self, keys: list[str], began: int) -> Iterator[bytes]:
        part = bytearray()
        for key in keys:
            if key in self.keys:
                part += self._event(key, is_news=self.journal.serial_of(key) > began)
            if len(part) >= _PART_BYTES:
                yield bytes(part)
                part.clear()
        if part:
            yield bytes(part)

    def _event(self, key: str, is_news: bool) -> bytes:
        if (row := self.journal.rows.get(key)) is None:
            return event("gone", orjson.dumps({"key": key})) if is_news else b""
        return event(self.name, self.show(row)) if is_news or self.at_first(row) else b""
