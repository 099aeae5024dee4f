"""Takes the environments out of the embedded bus's records, which otherwise stay as they were."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import orjson

from slicewise.bus.embedded.database import Database
from slicewise.bus.topics import Topic, is_requests
from slicewise.errors import BadInput
from slicewise.events.codec import check_request, parse_request
from slicewise.events.redact import redact
from slicewise.events.sealed import ERASED

_AS_WE_WRITE_IT = b'"env":{"'
_COMMANDS_STALE_S = 60
"""Nobody tells how far agents have read, but they obey no command that is this old."""
_BUSY_TIMEOUT_S = 0.05


class Eraser:
    """For one thread at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._erased_to: dict[str, int] = {}
        self._wal_has_copies = True

    def rewrites(self, topic: Topic, before_offset: int, in_clear: bool) -> Iterator[list[tuple[bytes, int]]]:
        """Batches of new values with their offsets. The caller stores each before it asks for the next."""
        erased = _erased_request if is_requests(topic) else _erased_event
        start = self._erased_to.get(topic.name, 0)
        # Other producers write JSON in any way. What an earlier process met is not known.
        holding = None if is_requests(topic) and (in_clear or not start) else _AS_WE_WRITE_IT
        with closing(Database(self._path)) as database:
            if topic.keeps == "recent":
                before_offset = min(
                    before_offset, database.first_younger(topic.name, start, _COMMANDS_STALE_S)
                )
            while rows := database.values(topic.name, start, before_offset, holding):
                if batch := [(new, offset) for offset, value in rows if (new := erased(value)) != value]:
                    self._wal_has_copies = True
                    yield batch
                start = rows[-1][0] + 1
        self._erased_to[topic.name] = max(start, before_offset)

    def truncate_wal(self, always: bool) -> None:
        """The write-ahead log holds each page as it was before. If it is busy, the next call tries."""
        if always or self._wal_has_copies:
            with closing(Database(self._path, _BUSY_TIMEOUT_S)) as database:
                self._wal_has_copies = not database.truncate_wal()


def _erased_request(value: bytes) -> bytes:
    try:
        check_request(fields := parse_request(value))
    except BadInput:
        return redact(value).encode()
    return orjson.dumps(fields | {"env": ERASED}) if fields.get("env") else value


def _erased_event(value: bytes) -> bytes:
    try:
        fields = orjson.loads(value)
        holder = fields.get("spec", fields)
        if not holder.get("env"):
            return value
    except (orjson.JSONDecodeError, AttributeError):
        return redact(value).encode()
    holder["env"] = ERASED
    return orjson.dumps(fields)
