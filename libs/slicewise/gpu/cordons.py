"""Which of a node's GPUs are cordoned, and which of their errors have been seen before.

A cordon outlasts the agent and a reboot alike: a reboot clears the evidence, but not always the fault.
"""

import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import orjson

from slicewise.errors import BadInput
from slicewise.files.text import write_durably
from slicewise.gpu import state_files
from slicewise.gpu.faults import Health, explain, new_faults

FORMAT_VERSION = 1
FILE_NAME = "cordons.json"


@dataclass(frozen=True)
class _Record:
    faults: tuple[str, ...] = ()
    counts: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class _Stored:
    gpus: dict[str, _Record]


class Cordons:
    """By UUID, since indices change. Any thread may call it. Without a folder nothing is stored."""

    def __init__(self, folder: Path | None = None, node: str = "NODE", *, read_only: bool = False) -> None:
        self._file = folder / FILE_NAME if folder and not read_only else None
        self._node = node
        fix = "delete it, which lifts the cordons of this node's GPUs"
        stored = folder and state_files.load(folder / FILE_NAME, _Stored, FORMAT_VERSION, BadInput, fix)
        self._records = stored.gpus if stored else {}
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
