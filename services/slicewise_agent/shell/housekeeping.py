"""Where the operator has set limits, deletes finished jobs' logs and default work folders, oldest first."""

import asyncio
import math
import os
import secrets
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from slicewise.bus import topics
from slicewise.bus.kafka_security import Denied
from slicewise.bus.protocol import Bus
from slicewise.bus.runner import log
from slicewise_agent.node.journal import job_of_file, job_stem
from slicewise_agent.node.settings import AgentSettings
from slicewise_agent.shell.unfinished import Unfinished

_EVERY_S = 60
_CLOCK_STEP_S = 1
"""Files are stamped by a coarser clock."""
_DOOMED = ".doomed-"
"""No tenant's name begins with a dot."""


@dataclass(frozen=True, slots=True)
class _Kept:
    path: str
    changed_s: float
    size_bytes: int
    is_folder: bool


class Housekeeper:
    def __init__(self, settings: AgentSettings, roots: Sequence[Path]) -> None:
        self._settings = settings
        self._roots = roots
        self._folders: dict[str, _Kept] = {}
        """As last measured."""

    async def run(self, bus: Bus, in_use: Callable[[], set[str]]) -> None:
        if min(self._settings.keep_s, self._settings.keep_bytes) < math.inf:
            try:
                async with bus.reader(topics.JOBS.name) as reader:
                    await self._repeat(in_use, Unfinished(reader, self._settings.pool).keys)
            except Denied as error:
                log.warning("it cannot tell which jobs are over, so it keeps all files", cause=str(error))
        await self._repeat(in_use, None)

    async def _repeat(
        self, in_use: Callable[[], set[str]], unfinished: Callable[[], Awaitable[set[str]]] | None
    ) -> None:
        while True:
            await self.tidy(in_use, time.time(), await unfinished() if unfinished else None)
            await asyncio.sleep(_EVERY_S)

    async def tidy(
        self, in_use: Callable[[], set[str]], now_s: float, unfinished: Iterable[str] | None = None
    ) -> None:
        """`unfinished` are jobs' keys as of `now_s`. Without them, only the agent's own leftovers go."""
        spared = None if unfinished is None else set(map(job_stem, unfinished))
        surplus = await asyncio.to_thread(self._surplus, in_use(), now_s, spared)
        # Renamed without a pause, so that no attempt can begin in a folder that is being deleted.
        busy = in_use()
        doomed = [_set_aside(kept) for kept in surplus if kept.path not in busy]
        await asyncio.to_thread(_delete, doomed)

    def _surplus(self, busy: set[str], now_s: float, spared: set[str] | None) -> list[_Kept]:
        surplus: list[_Kept] = []
        known, self._folders = self._folders, {}
        for root in self._roots:
            with suppress(OSError):
                surplus += (_Kept(found.path, 0, 0, True) for found in _listed(root, busy, "reports"))
                if spared is not None:
                    listing = _listed(root, busy, "logs", "work")
                    over = (found for found in listing if job_of_file(found.name) not in spared)
                    surplus += self._beyond_limits(list(self._measured(over, known)), now_s)
        return surplus

    def _beyond_limits(self, kept: list[_Kept], now_s: float) -> Iterator[_Kept]:
        total_bytes = 0
        for each in sorted(kept, key=lambda each: -each.changed_s):
            # Its job may have begun since the unfinished ones were listed.
            if each.changed_s > now_s - _CLOCK_STEP_S:
                continue
            # One that is too large goes alone, and does not take all that are older with it.
            fits = total_bytes + each.size_bytes <= self._settings.keep_bytes
            if fits and now_s - each.changed_s <= self._settings.keep_s and _DOOMED not in each.path:
                total_bytes += each.size_bytes
            else:
                yield each

    def _measured(self, listing: Iterator[os.DirEntry[str]], known: dict[str, _Kept]) -> Iterator[_Kept]:
        for found in listing:
            # A short job may have come and gone meanwhile.
            with suppress(FileNotFoundError):
                yield self._measure(found, known)

    def _measure(self, found: os.DirEntry[str], known: dict[str, _Kept]) -> _Kept:
        # The time of the last change, since the owner can set the other times to anything.
        status = found.stat(follow_symlinks=False)
        if not found.is_dir(follow_symlinks=False):
            return _Kept(found.path, status.st_ctime, status.st_size, False)
        kept = known.get(found.path)
        if not kept or kept.changed_s != status.st_ctime:
            kept = _Kept(found.path, status.st_ctime, _size_bytes(found.path), True)
        self._folders[found.path] = kept
        return kept


def _listed(root: Path, busy: set[str], *parts: str) -> Iterator[os.DirEntry[str]]:
    for part in parts:
        with os.scandir(root / part) as listing:
            yield from (found for found in listing if found.path not in busy)


def _set_aside(kept: _Kept) -> Path:
    path = Path(kept.path)
    with suppress(OSError):
        return path.rename(path.with_name(_DOOMED + secrets.token_hex(8))) if kept.is_folder else path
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
