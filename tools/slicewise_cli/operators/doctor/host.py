"""The state folder, its disk, and the means to keep jobs apart."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from slicewise.bus.embedded.bus import FILE_NAME
from slicewise.units import MIB, format_memory
from slicewise_agent.node.disk import Disk, shortage
from slicewise_agent.shell.abilities import abilities
from slicewise_cli.operators.doctor.findings import Finding, from_error

_LOW_MIB = 5 * 1024


def check(state: Path, runtime: str | None) -> Iterator[Finding]:
    yield check_folder(state)
    yield check_disk(state)
    # An agent works without any of these.
    for each in abilities(runtime):
        yield (
            Finding(each.name, "ok", each.detail)
            if each.works
            else from_error(each.name, each.detail, "warning")
        )


def exists(path: Path) -> bool:
    """False too where this user may not look."""
    return os.access(path, os.F_OK)


def _nearest(path: Path) -> Path:
    return next(filter(exists, (path, *path.parents)))


def check_folder(state: Path) -> Finding:
    nearest = _nearest(state)
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        fix = "run as the user who owns it, or choose another folder with --state"
        return Finding("state", "failure", f"this user cannot keep state in {nearest}", fix)
    if nearest != state:
        return Finding("state", "ok", f"{state} can be made")
    mode, bus = state.stat().st_mode, state / FILE_NAME
    if mode & (stat.S_IWGRP | stat.S_IWOTH):
        return Finding("state", "failure", f"other users can write to {state}", f"chmod go-w {state}")
    if mode & (stat.S_IXGRP | stat.S_IXOTH) and exists(bus) and bus.stat().st_mode & 0o077:
        cause = f"other users can open {bus}, which holds jobs' environments"
        return Finding("state", "failure", cause, f"chmod 600 {bus}*")
    return Finding("state", "ok", f"{state} is private")


def check_disk(state: Path) -> Finding:
    if full := shortage(_nearest(state)):
        return from_error("disk", full)
    disk = Disk(_nearest(state))
    message = f"{format_memory(disk.free_bytes / MIB)} free for journals and logs"
    if disk.free_bytes < _LOW_MIB * MIB:
        return Finding("disk", "warning", f"only {message}", "free some, or choose another disk with --state")
    return Finding("disk", "ok", message)
