"""Where the operator has set limits, deletes finished jobs' logs and default work folders, oldest first."""

import asyncio
import math
import os
import secrets
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import orjson

from slicewise.bus import topics
from slicewise.bus.kafka.security import Denied
from slicewise.bus.protocol import Bus, Record
from slicewise.events.status import FINAL_STATES
from slicewise.service.runner import log
from slicewise_agent.node.journal import job_of_file, job_stem
from slicewise_agent.node.settings import AgentSettings

_EVERY_S = 60
_CLOCK_STEP_S = 1
"""Files are stamped by a coarser clock."""
_DELETING = ".renamed-"
"""The prefix of a folder that is being deleted. No tenant's name begins with a dot."""


@dataclass(frozen=True, slots=True)
class _Item:
    path: str
    changed_s: float
    size_bytes: int
    is_folder: bool


class Housekeeper:
    def __init__(self, settings: AgentSettings, roots: Sequence[Path]) -> None:
        self._settings = settings
        self._roots = roots
        self._folders: dict[str, _Item] = {}
        """As last measured."""

    async def run(self, bus: Bus, in_use: Callable[[], set[str]]) -> None:
        if min(self._settings.keep_s, self._settings.keep_bytes) < math.inf:
            try:
                await self._enforce_limits(bus, in_use)
            except Denied as error:
                log.warning("it cannot tell which jobs are over, so it keeps all files", cause=str(error))
        while True:
            await self.tidy(in_use, time.time())
            await asyncio.sleep(_EVERY_S)

    async def _enforce_limits(self, bus: Bus, in_use: Callable[[], set[str]]) -> None:
        """An agent itself sees only attempts, so it learns from the topic `jobs` which jobs are over."""
        unfinished: set[str] = set()
        async with bus.reader(topics.JOBS.name) as reader:
            while True:
                now_s = time.time()
                async for records in reader.backlog():
                    for record in records:
                        if record.key and record.key.startswith(f"{self._settings.pool}/"):
                            (unfinished.discard if _is_over(record) else unfinished.add)(record.key)
                await self.tidy(in_use, now_s, unfinished)
                await asyncio.sleep(_EVERY_S)

    async def tidy(
        self, in_use: Callable[[], set[str]], now_s: float, unfinished: Iterable[str] | None = None
    ) -> None:
        """`unfinished` are jobs' keys as of `now_s`. Without them, only the agent's own leftovers go."""
        protected = None if unfinished is None else set(map(job_stem, unfinished))
        surplus = await asyncio.to_thread(self._surplus, in_use(), now_s, protected)
        # Renamed without a pause, so that no attempt can begin in a folder that is being deleted.
        busy = in_use()
        renamed = [_rename_for_deletion(kept) for kept in surplus if kept.path not in busy]
        await asyncio.to_thread(_delete, renamed)

    def _surplus(self, busy: set[str], now_s: float, protected: set[str] | None) -> list[_Item]:
        surplus: list[_Item] = []
        known, self._folders = self._folders, {}
        for root in self._roots:
            with suppress(OSError):
                surplus += (_Item(found.path, 0, 0, True) for found in _listed(root, busy, "reports"))
                if protected is not None:
                    listing = _listed(root, busy, "logs", "work")
                    over = (found for found in listing if job_of_file(found.name) not in protected)
                    surplus += self._beyond_limits(list(self._measured(over, known)), now_s)
        return surplus

    def _beyond_limits(self, kept: list[_Item], now_s: float) -> Iterator[_Item]:
        total_bytes = 0
        for each in sorted(kept, key=lambda each: -each.changed_s):
            # Its job may have begun since the unfinished ones were listed.
            if each.changed_s > now_s - _CLOCK_STEP_S:
                continue
            # One that is too large goes alone, and does not take all that are older with it.
            fits = total_bytes + each.size_bytes <= self._settings.keep_bytes
            if fits and now_s - each.changed_s <= self._settings.keep_s and _DELETING not in each.path:
                total_bytes += each.size_bytes
            else:
                yield each

    def _measured(self, listing: Iterator[os.DirEntry[str]], known: dict[str, _Item]) -> Iterator[_Item]:
        for found in listing:
            # A short job may have come and gone meanwhile.
            with suppress(FileNotFoundError):
                yield self._measure(found, known)

    def _measure(self, found: os.DirEntry[str], known: dict[str, _Item]) -> _Item:
        # The time of the last change, since the owner can set the other times to anything.
        status = found.stat(follow_symlinks=False)
        if not found.is_dir(follow_symlinks=False):
            return _Item(found.path, status.st_ctime, status.st_size, False)
        kept = known.get(found.path)
        if not kept or kept.changed_s != status.st_ctime:
            kept = _Item(found.path, status.st_ctime, _size_bytes(found.path), True)
        self._folders[found.path] = kept
        return kept


def _is_over(record: Record) -> bool:
    """A record that cannot be read may be of a job that goes on."""
    with suppress(ValueError, LookupError, TypeError):
        return record.value is None or orjson.loads(record.value)["state"] in FINAL_STATES
    return False


def _listed(root: Path, busy: set[str], *parts: str) -> Iterator[os.DirEntry[str]]:
    for part in parts:
        with os.scandir(root / part) as listing:
            yield from (found for found in listing if found.path not in busy)


def _rename_for_deletion(kept: _Item) -> Path:
    path = Path(kept.path)
    with suppress(OSError):
        return path.rename(path.with_name(_DELETING + secrets.token_hex(8))) if kept.is_folder else path
    return path


def _size_bytes(folder: str) -> int:
    words = _run("du", "-skx", folder).split()
    return int(words[0]) * 1024 if words else 0


def _delete(paths: list[Path]) -> None:
    """A job may have left anything. `find` follows no link, enters no mount, and takes any depth."""
    for path in paths:
        with suppress(OSError):
            if not path.is_dir():
                path.unlink()
                continue
            if os.geteuid():
                _run("chmod", "-R", "u+rwx", str(path))
            _run("find", str(path), "-xdev", "-delete")


def _run(*command: str) -> bytes:
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env={"PATH": os.defpath}
    ).stdout
