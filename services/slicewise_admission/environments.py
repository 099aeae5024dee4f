"""Seals the environments that other producers send in clear, and remembers where they lay."""

import time

from slicewise.bus.keys import PoolKeys
from slicewise.bus.protocol import Reader, Record
from slicewise.bus.topics import REQUESTS_SEGMENT_S
from slicewise.events.base import Event
from slicewise.events.inbox import Admitted
from slicewise.events.sealed import array_part, is_clear
from slicewise.events.status import Rejected

_ERASE_FOR_S = 2 * REQUESTS_SEGMENT_S
"""Until the broker has closed the file that has the record, and all in that file is deleted."""


class Environments:
    def __init__(self, keys: Reader) -> None:
        self._reader = keys
        self._keys = PoolKeys()
        self._in_clear_s: dict[tuple[str, int], float] = {}

    def lately_in_clear(self, topic: str, partition: int) -> bool:
        seen_s = self._in_clear_s.get((topic, partition))
        return seen_s is not None and time.monotonic() - seen_s < _ERASE_FOR_S

    async def catch_up(self) -> None:
        await self._keys.catch_up(self._reader)

    async def seal(self, record: Record, events: list[Event]) -> None:
        """`events` are those of one request. One that was refused may hold an environment anywhere."""
        first = events[0]
        has_clear = isinstance(first, Admitted) and is_clear(first.spec.env)
        if has_clear or isinstance(first, Rejected):
            self._in_clear_s[record.topic, record.partition] = time.monotonic()
        if not (has_clear and isinstance(first, Admitted)):
            return
        self._keys.take(await self._reader.read(0))
        # A pool whose placement has never run has no key. That seals the environment as it first starts.
        if sealer := self._keys.sealers.get(first.pool):
            sealed = sealer.seal(first.spec.env, first.tenant)
            for job in events:
                assert isinstance(job, Admitted)
                job.spec.env = sealed | array_part(job.spec.env)
