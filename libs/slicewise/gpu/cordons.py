"""Which of a node's GPUs are cordoned, and which of their errors are old news.

A cordon outlasts the agent and a reboot alike: a reboot clears the evidence, but not always the fault.
"""

import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import orjson
from pydantic import TypeAdapter

from slicewise.errors import BadInput
from slicewise.files.text import decode, write_durably
from slicewise.gpu.faults import Health, explain, new_faults

FORMAT_VERSION = 1
FILE_NAME = "cordons.json"


@dataclass(frozen=True)
class _Record:
    faults: tuple[str, ...] = ()
    counts: dict[str, int] = field(default_factory=dict)


_RECORDS = TypeAdapter(dict[str, _Record])


class Cordons:
    """By UUID, since indices change. Any thread may call it. Without a folder nothing is stored."""

    def __init__(self, folder: Path | None = None, node: str = "NODE", *, read_only: bool = False) -> None:
        self._file = folder / FILE_NAME if folder and not read_only else None
        self._node = node
        self._records = _load(folder / FILE_NAME) if folder else {}
        self._saved = dict(self._records)
        self._lock = threading.Lock()

    def note(self, uuid: str, health: Health) -> None:
        with self._lock:
            if health.xids or health.counts:
                old = self._records.get(uuid, _Record())
                faults = dict.fromkeys([*old.faults, *new_faults(health, old.counts)])
                self._records[uuid] = _Record(tuple(faults), old.counts | health.counts)
            self._save()

    def lift(self, uuid: str) -> None:
        with self._lock:
            if uuid in self._records:
                self._records[uuid] = _Record((), self._records[uuid].counts)
            self._save()

    def cause_and_fix(self, uuid: str, index: int) -> tuple[str, str] | None:
        """None unless it is cordoned."""
        if not (faults := self._records.get(uuid, _Record()).faults):
            return None
        cause, fix = explain(faults, index)
        return f"cordoned: {cause}", f"{fix}, then `slicewise resume {self._node} --gpu {index}`"

    def _save(self) -> None:
        """With a full disk the cordon still holds, and the next call tries again."""
        if self._file and self._records != self._saved:
            with suppress(OSError):
                write_durably(self._file, orjson.dumps({"version": FORMAT_VERSION, "gpus": self._records}))
                self._saved = dict(self._records)


def _load(file: Path) -> dict[str, _Record]:
    try:
        stored = orjson.loads(decode(file.read_bytes()))
        if stored["version"] <= FORMAT_VERSION:
            return _RECORDS.validate_python(stored["gpus"])
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise BadInput(f"cannot read {file}: {error.strerror}; run as the user who owns it") from None
    except (ValueError, TypeError, KeyError):
        raise BadInput(f"{file} is damaged; delete it, which lifts the cordons of this node's GPUs") from None
    raise BadInput(f"{file} is from a newer slicewise; upgrade this one")
