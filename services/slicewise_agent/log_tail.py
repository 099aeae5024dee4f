"""Cuts a job's growing log file into chunks for the `logs` topic."""

import codecs
from pathlib import Path

from slicewise.events.base import AttemptRef
from slicewise.events.telemetry import LogChunk

MAX_SHIPPED_BYTES = 4 * 2**20
"""Of each attempt, before its last `TAIL_BYTES`. The file on the node is whole."""
TAIL_BYTES = 64 * 1024
_CHUNK_BYTES = 64 * 1024
# One character for each byte that is not UTF-8, so that offsets stay true.
_UNDECODABLE = dict.fromkeys(range(0xDC80, 0xDD00), "?")


class LogTail:
    def __init__(self, pool: str, attempt: AttemptRef, path: Path, offset: int) -> None:
        self._pool = pool
        self._attempt = attempt
        self._path = path
        self.offset = offset

    def new_chunks(self, *, ended: bool) -> list[LogChunk]:
        chunks = []
        while self.offset < MAX_SHIPPED_BYTES and (chunk := self._next(ended)):
            chunks.append(chunk)
        if ended:
            # The end of a log is where the error is.
            self.offset = max(self.offset, self._size() - TAIL_BYTES)
            chunks += filter(None, [self._next(ended)])
        return chunks

    def last_output(self) -> str:
        return self._read(max(0, self._size() - TAIL_BYTES)).decode(errors="replace")

    def _next(self, ended: bool) -> LogChunk | None:
        data = self._read(self.offset)
        complete = ended and self.offset + len(data) >= self._size()
        text, used = codecs.utf_8_decode(data, "surrogateescape", complete)
        if not used:
            return None
        self.offset += used
        return LogChunk(
            pool=self._pool,
            attempt=self._attempt,
            offset=self.offset - used,
            text=text.translate(_UNDECODABLE),
        )

    def _size(self) -> int:
        try:
            return self._path.stat().st_size
        except OSError:
            return 0

    def _read(self, offset: int) -> bytes:
        try:
            with self._path.open("rb") as file:
                file.seek(offset)
                return file.read(_CHUNK_BYTES)
        except OSError:
            return b""
