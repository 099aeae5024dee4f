"""Files that hold secrets, which only their owner may read, whatever the umask."""

import os
import stat
import tempfile
from pathlib import Path

from slicewise.errors import BadInput, cause_and_fix

_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def write_privately(path: Path, text: str) -> None:
    """All at once."""
    try:
        make_folder(path.parent)
        with tempfile.NamedTemporaryFile(
            "w", dir=path.parent, prefix=f".{path.name}-", delete=False
        ) as draft:
            draft.write(text)
        Path(draft.name).replace(path)
    except OSError as error:
        fix = (
            "make its folder yours to write"
            if isinstance(error, PermissionError)
            else "choose another folder"
        )
        raise BadInput(f"cannot write {path}: {cause_and_fix(error, fix)}") from None


def make_folder(folder: Path) -> None:
    """In one that exists, others may still look, but no longer put their own files in place of ours."""
    for parent in reversed(folder.parents):
        if not parent.exists():
            parent.mkdir(0o755, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    found, writable = folder.stat(), stat.S_IWGRP | stat.S_IWOTH
    if os.geteuid() and found.st_uid not in (0, os.geteuid()):
        raise BadInput(f"{folder} belongs to the user {found.st_uid}, who could read it all; choose your own")
    # A sticky folder such as /tmp is shared on purpose, and protects its files.
    if found.st_uid == os.geteuid() and found.st_mode & writable and not found.st_mode & stat.S_ISVTX:
        folder.chmod(stat.S_IMODE(found.st_mode) & ~writable)


def close_to_others(path: Path) -> None:
    """If it exists. It is not opened: closing a database's file would drop this process's locks on it."""
    try:
        if (owner := path.lstat().st_uid) not in (0, os.geteuid(), path.parent.stat().st_uid):
            raise BadInput(f"{path} belongs to the user {owner}; remove it, or choose another folder")
        if (mode := path.stat().st_mode) & _OTHERS:
            path.chmod(stat.S_IMODE(mode) & ~_OTHERS)
    except FileNotFoundError:
        return


def private_file(path: Path) -> Path:
    """Makes it, empty, unless it is there."""
    if not os.path.lexists(path):
        path.touch(0o600)
    close_to_others(path)
    return path
