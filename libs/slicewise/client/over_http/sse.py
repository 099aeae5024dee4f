"""Reads server-sent events, as a gateway writes them."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ServerSentEvent:
    name: str
    data: bytes
    position: str
    """Its id, if it has one."""


class EventReader:
    """It splits bytes, since a job's text may hold what Python takes for a line break."""

    def __init__(self) -> None:
        self._rest = b""

    def events(self, received: bytes) -> Iterator[ServerSentEvent]:
        *blocks, self._rest = (self._rest + received).split(b"\n\n")
        for block in blocks:
            fields = {
                name: value for name, _, value in (line.partition(b": ") for line in block.split(b"\n"))
            }
            if b"data" in fields:
                name, position = (fields.get(key, b"").decode(errors="replace") for key in (b"event", b"id"))
                yield ServerSentEvent(name, fields[b"data"], position)
