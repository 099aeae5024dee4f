"""The end of a job's output."""

from collections import deque
from collections.abc import Iterable
from itertools import groupby

from slicewise.bus.protocol import Record
from slicewise.client.log_reader import LogReader
from slicewise.events.status import Job
from slicewise.events.telemetry import LogChunk

MAX_TAIL_CHARS = 32_000


class OutputTail:
    def __init__(self, job: Job) -> None:
        self._reader = LogReader(job)
        self._chunks: deque[LogChunk] = deque()
        self._chars = 0
        self.is_cut = False

    def take(self, records: Iterable[Record]) -> None:
        for chunk in self._reader.chunks(records):
            if chunk.missing_bytes:
                self._chunks.clear()
                self._chars, self.is_cut = 0, True
            self._chunks.append(chunk)
            self._chars += len(chunk.text)
            while self._chars > MAX_TAIL_CHARS:
                self._cut(self._chars - MAX_TAIL_CHARS)

    def shown(self, job: Job) -> list[dict[str, object]]:
        keys = {attempt.key for attempt in job.history}
        own = (chunk for chunk in self._chunks if chunk.attempt.key in keys)
        return [
            {"attempt": ref.number, "member": ref.member, "text": "".join(chunk.text for chunk in chunks)}
            for ref, chunks in groupby(own, key=lambda chunk: chunk.attempt)
        ]

    def _cut(self, chars: int) -> None:
        first, self.is_cut = self._chunks.popleft(), True
        self._chars -= min(chars, len(first.text))
        if rest := first.text[chars:]:
            self._chunks.appendleft(first.model_copy(update={"text": rest}))
