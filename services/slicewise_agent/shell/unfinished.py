"""Which of the pool's jobs are not over, from the topic `jobs`. An agent itself sees only attempts."""

from contextlib import suppress

import orjson

from slicewise.bus.protocol import Reader, Record
from slicewise.events.status import FINAL_STATES


class Unfinished:
    def __init__(self, reader: Reader, pool: str) -> None:
        self._reader = reader
        self._prefix = f"{pool}/"
        self._keys: set[str] = set()

    async def keys(self) -> set[str]:
        async for records in self._reader.backlog():
            for record in records:
                if record.key and record.key.startswith(self._prefix):
                    (self._keys.discard if _is_over(record) else self._keys.add)(record.key)
        return self._keys


def _is_over(record: Record) -> bool:
    """A record that cannot be read may be of a job that goes on."""
    with suppress(ValueError, LookupError, TypeError):
        return record.value is None or orjson.loads(record.value)["state"] in FINAL_STATES
    return False
