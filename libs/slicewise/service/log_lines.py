"""A log entry as one line, of text or JSON. Users' words can neither start a line nor steer a terminal."""

import re
import time
from collections.abc import Callable, MutableMapping
from datetime import UTC, datetime
from typing import Any

import orjson

_is_bare = re.compile(r"[!#-&(-<>-~]+").fullmatch


def as_text(_: object, level: str, entry: MutableMapping[str, Any]) -> str:
    event, trace = str(entry.pop("event")), entry.pop("exception", "")
    fields = " ".join(
        [
            f"{name}={value if isinstance(value, str) and _is_bare(value) else repr(value)}"
            for name, value in entry.items()
        ]
    )
    line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} [{level:<7}] {_printable(event):<12} {fields}".rstrip()
    return "\n    ".join([line, *map(_printable, trace.split("\n"))]) if trace else line


def as_json(_: object, level: str, entry: MutableMapping[str, Any]) -> str:
    fields = {"time": datetime.now(UTC), "level": level, "event": entry.pop("event"), **entry}
    try:
        return orjson.dumps(fields, default=str).decode()
    except orjson.JSONEncodeError:
        # Such as a path that is not UTF-8.
        return orjson.dumps({name: _printable(str(value)) for name, value in fields.items()}).decode()


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]


FORMATS: dict[str, Callable[[object, str, MutableMapping[str, Any]], str]] = {
    "text": as_text,
    "json": as_json,
}
