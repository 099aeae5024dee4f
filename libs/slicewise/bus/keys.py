"""The pools' public keys, for those who seal environments."""

import time
from collections.abc import Iterable
from contextlib import suppress

from slicewise.bus import topics
from slicewise.bus.protocol import Bus, Reader, Record
from slicewise.errors import BadInput
from slicewise.events.codec import Decoder
from slicewise.events.sealed import PoolKey
from slicewise.sealing import Sealer

_decode = Decoder[PoolKey](PoolKey)
_TRUSTED_S = 60
"""A key changes only after its private half was lost."""


class PoolKeys:
    def __init__(self) -> None:
        self.sealers: dict[str, Sealer] = {}
        self._read_s = 0.0

    async def of(self, bus: Bus, pool: str) -> Sealer | None:
        """None until the pool's placement has run."""
        is_stale = pool not in self.sealers or time.monotonic() - self._read_s > _TRUSTED_S
        if is_stale:
            async with bus.reader(topics.KEYS.name) as reader:
                await self.catch_up(reader)
            self._read_s = time.monotonic()
        return self.sealers.get(pool)

    async def catch_up(self, reader: Reader) -> None:
        async for records in reader.backlog():
            self.take(records)

    def take(self, records: Iterable[Record]) -> None:
        for record in records:
            self.sealers.pop(record.key or "", None)
            with suppress(BadInput):
                self.sealers[record.key or ""] = Sealer(_decode(record.value).public_key)
