"""Cuts an attempt's growing log file into chunks for the `logs` topic.

Offsets count the job's output. They are the file's too, up to where the supervisor first left something out.
"""

import codecs
import os
from dataclasses import dataclass
from typing import Any, NamedTuple

from slicewise.events.base import AttemptRef
from slicewise.events.telemetry import LogChunk
from slicewise_agent.supervisor import files

CHUNK_BYTES = 64 * 1024


class _Part(NamedTuple):
    """Of the output, which the file has in one piece."""

    start: int
    end: int
    file_offset: int


@dataclass(frozen=True)
class _Ending:
    output_bytes: int
    parts: tuple[_Part, ...]
    last_hex: str
    """The last bytes, where the disk had no room for them."""


@dataclass
class LogTail:
    pool: str
    attempt: AttemptRef
    path: str
    cut_file: str
    offset: int = 0
    ending: _Ending | None = None

    @property
    def output_bytes(self) -> int:
        return self.ending.output_bytes if self.ending else 0

    @property
    def is_done(self) -> bool:
        return self.ending is not None and self.offset >= self.output_bytes

    def end(self, result: dict[str, Any]) -> None:
        """With the executor's record of the exit."""
        size = self._size()
        total, tail = result.get("output_bytes", size), result.get("tail_bytes", 0)
        parts = _Part(0, self._cut(total), 0), _Part(total - tail, total, size - tail)
        # Supervisors that were started before an upgrade write `last_words`.
        last_hex = result.get("last_hex") or result.get("last_words", "").encode().hex()
        self.ending = _Ending(total, parts, last_hex)

    def next_chunk(self) -> LogChunk | None:
        if not self.ending:
            data = self._read(self.offset, CHUNK_BYTES)
            # Asked after the read, since the supervisor records a cut before it writes there.
            length = max(0, self._cut(self.offset + len(data)) - self.offset) if data else 0
            return self._take(self.offset, data) if (data := _whole_characters(data[:length])) else None
        if self.is_done:
            return None
        for part in self.ending.parts:
            start = max(self.offset, part.start)
            if data := self._read(part.file_offset + start - part.start, min(CHUNK_BYTES, part.end - start)):
                return self._take(start, _whole_characters(data) if len(data) == CHUNK_BYTES else data)
        # Even an empty one tells a reader that no more will come.
        last = bytes.fromhex(self.ending.last_hex)
        return self._take(max(0, self.output_bytes - len(last)), last)

    def skip_to_last_chunk(self) -> None:
        self.offset = max(self.offset, self.output_bytes - CHUNK_BYTES)

    def last_output(self) -> str:
        last = bytes.fromhex(self.ending.last_hex) if self.ending else b""
        return (self._read(max(0, self._size() - CHUNK_BYTES), CHUNK_BYTES) + last).decode(errors="replace")

    def _take(self, start: int, data: bytes) -> LogChunk:
        self.offset = start + len(data)
        return LogChunk.of(self.pool, self.attempt, start, data)

    def _cut(self, otherwise: int) -> int:
        return int(cut["offset"]) if (cut := files.load(self.cut_file)) else otherwise

    def _size(self) -> int:
        try:
            return os.stat(self.path).st_size  # noqa: PTH116
        except OSError:
            return 0

    def _read(self, offset: int, length: int) -> bytes:
        try:
            # Its owner could make a plain open wait, by taking a lease on it.
            with os.fdopen(os.open(self.path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                file.seek(offset)
                return file.read(max(0, length))
        except OSError:
            return b""


def _whole_characters(data: bytes) -> bytes:
    """The rest of a character that is cut off goes with the next chunk."""
    return data[: codecs.utf_8_decode(data, "surrogateescape", False)[1]]
