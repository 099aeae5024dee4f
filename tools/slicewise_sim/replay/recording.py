"""A pool's topics as JSON Lines: a header, a snapshot of its state, then records. Never an environment."""

from dataclasses import dataclass, field
from pathlib import Path

import orjson

from slicewise.bus.protocol import Record
from slicewise.errors import BadInput
from slicewise.events.codec import Decoder
from slicewise.events.commands import Command
from slicewise.events.inbox import Inbox
from slicewise.events.telemetry import Telemetry
from slicewise.files.text import read_text

FORMAT_VERSION = 1
_DECODERS: dict[str, Decoder[Inbox | Telemetry | Command]] = {
    "inbox": Decoder(Inbox),
    "telemetry": Decoder(Telemetry),
    "commands": Decoder(Command),
}


@dataclass
class Recording:
    pool: str
    snapshot: dict[str, bytes] = field(default_factory=dict)
    """The changelog's records, with the pool's settings among them."""
    inbox: list[tuple[float, Inbox]] = field(default_factory=list)
    telemetry: list[tuple[float, Telemetry]] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    """What placement did decide, to check a replay against."""


def header_line(pool: str) -> bytes:
    return _line({"type": "recording", "version": FORMAT_VERSION, "pool": pool})


def snapshot_line(key: str, value: bytes) -> bytes:
    return _line({"topic": "state", "key": key, "value": _without_env(orjson.loads(value))})


def record_line(record: Record, pool: str) -> bytes:
    """Empty for another pool's record, and for one that no service could use."""
    topic = record.topic.partition(".")[0]
    try:
        event = _DECODERS[topic](record.value)
    except BadInput:
        return b""
    value = _without_env(event.model_dump(mode="json"))
    return _line({"topic": topic, "time_s": record.time_s, "value": value}) if event.pool == pool else b""


def is_recording(path: Path) -> bool:
    return read_text(path).lstrip().startswith("{")


def read_recording(path: Path) -> Recording:
    text = read_text(path)
    lines = [(number, line) for number, line in enumerate(text.split("\n"), start=1) if line.strip()]
    recording = Recording(_pool_in_header(path, lines[0][1] if lines else ""))
    for number, line in lines[1:]:
        try:
            _add(recording, line)
        except (BadInput, ValueError, KeyError, TypeError) as error:
            # A recorder that was killed leaves half a line.
            if number == lines[-1][0] and not text.endswith("\n"):
                break
            cause = str(error) if isinstance(error, BadInput) else "it is not a record"
            raise BadInput(f"{path}, line {number}: {cause}; remove the line, or record again") from None
    if f"meta/{recording.pool}" not in recording.snapshot:
        raise BadInput(f"{path} has no snapshot of the pool; record again with `slicewise record`")
    return recording


def _pool_in_header(path: Path, line: str) -> str:
    try:
        header = orjson.loads(line)
        if header["type"] == "recording" and header["version"] <= FORMAT_VERSION:
            return str(header["pool"])
        newer = header["type"] == "recording"
    except (ValueError, KeyError, TypeError):
        newer = False
    problem = (
        "is from a newer slicewise; upgrade this one" if newer else "is not a file from `slicewise record`"
    )
    raise BadInput(f"{path} {problem}")


def _add(recording: Recording, line: str) -> None:
    fields = orjson.loads(line)
    value = orjson.dumps(fields["value"])
    if fields["topic"] == "state":
        recording.snapshot[str(fields["key"])] = value
        return
    event = _DECODERS[fields["topic"]](value)
    if isinstance(event, Command):
        recording.commands.append(event)
    elif isinstance(event, Telemetry):
        recording.telemetry.append((float(fields["time_s"]), event))
    else:
        recording.inbox.append((float(fields["time_s"]), event))


def _without_env(value: object) -> object:
    if not isinstance(value, dict):
        return value
    return {name: {} if name == "env" else _without_env(item) for name, item in value.items()}


def _line(fields: dict[str, object]) -> bytes:
    return orjson.dumps(fields) + b"\n"
