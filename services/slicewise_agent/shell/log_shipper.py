"""Publishes jobs' output, a little at a time, so that a flood holds up nothing else.

What is left when an attempt ends goes on from the journal's folder `unsent`, while its slice serves others.
"""

import asyncio
import time
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from slicewise.bus import is_kafka
from slicewise.bus.protocol import Bus, publish
from slicewise_agent.node.disk import Disk
from slicewise_agent.shell.log_tail import CHUNK_BYTES, LogTail
from slicewise_agent.supervisor import files

_BATCH_CHUNKS = 8
_PAUSE_S = 0.005
"""After a full batch. SQLite's lock is not fair, so other processes need a gap."""
_TAIL = TypeAdapter(LogTail)


class LogShipper:
    def __init__(self, bus: Bus, journal_folder: Path) -> None:
        self._bus = bus
        self._folder = journal_folder / "unsent"
        self._lock = asyncio.Lock()
        self._has_unsent = asyncio.Event()
        self._unsent: dict[str, deque[LogTail]] = {}
        """By job, so that its attempts' output stays in order."""
        for tail in sorted(self._stored(), key=lambda tail: tail.attempt.number):
            self._queue(tail)

    @property
    def paths_in_use(self) -> set[str]:
        return {tail.path for tails in self._unsent.values() for tail in tails}

    async def send(self, tail: LogTail, for_s: float) -> bool:
        """Says whether more is ready to go."""
        deadline_s = time.monotonic() + for_s
        while tail.attempt.job not in self._unsent and await self._send_batch(tail):
            if time.monotonic() > deadline_s:
                return True
        return False

    def take_over(self, tail: LogTail) -> None:
        """Of an attempt that has ended."""
        if not tail.is_done:
            self._save(tail)
            self._queue(tail)

    async def run(self) -> None:
        while True:
            await self._has_unsent.wait()
            for job, tails in list(self._unsent.items()):
                await self._send_batch(tail := tails[0])
                if tail.is_done:
                    self._file(tails.popleft()).unlink(missing_ok=True)
                else:
                    self._save(tail)
                if not tails:
                    del self._unsent[job]
            if not self._unsent:
                self._has_unsent.clear()

    async def _send_batch(self, tail: LogTail) -> bool:
        """Says whether it was a full one."""
        if tail.offset >= CHUNK_BYTES and self._bus_is_short_of_room():
            if not tail.ending:
                return False
            tail.skip_to_last_chunk()
        chunks = list(islice(iter(tail.next_chunk, None), _BATCH_CHUNKS))
        if len(chunks) < _BATCH_CHUNKS:
            await publish(self._bus, chunks)
            return False
        async with self._lock:
            await publish(self._bus, chunks)
            await asyncio.sleep(_PAUSE_S)
        return True

    def _bus_is_short_of_room(self) -> bool:
        """The embedded bus must still be able to carry starts and exits."""
        return not is_kafka(self._bus.address) and Disk(Path(self._bus.address)).is_nearly_full

    def _queue(self, tail: LogTail) -> None:
        self._unsent.setdefault(tail.attempt.job, deque()).append(tail)
        self._has_unsent.set()

    def _file(self, tail: LogTail) -> Path:
        return self._folder / f"{tail.attempt.key}.json"

    def _save(self, tail: LogTail) -> None:
        """Without it only a restart of the agent loses the rest, and readers then say so."""
        with suppress(OSError):
            self._folder.mkdir(0o700, exist_ok=True)
            files.save(self._file(tail), _TAIL.dump_python(tail, mode="json"))

    def _stored(self) -> list[LogTail]:
        found = []
        for path in self._folder.glob("*.json"):
            with suppress(ValidationError):
                found.append(_TAIL.validate_json(path.read_bytes()))
        return found
