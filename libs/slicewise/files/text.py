"""Text files as editors and spreadsheets save them, and small files that must survive a crash."""

import json
import os
from pathlib import Path

from slicewise.errors import BadInput

MAX_FILE_BYTES = 512 * 2**20


def decode(data: bytes) -> str:
    """A user's file: UTF-8 or UTF-16, with or without a byte-order mark, or else Excel's code page."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def read_text(path: Path, limit_bytes: int = MAX_FILE_BYTES, fix: str = "split it") -> str:
    try:
        with path.open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > limit_bytes
            data = b"" if too_large else file.read(limit_bytes + 1)
    except OSError as error:
        raise BadInput(f"cannot read {str(path)[:500]}: {error.strerror}") from None
    except ValueError:
        raise BadInput(f"{str(path)[:500]!r} is no file's name; remove the NUL character") from None
    if too_large or len(data) > limit_bytes:
        limit = f"{limit_bytes >> 20} MiB" if limit_bytes >> 20 else f"{limit_bytes >> 10} KiB"
        raise BadInput(f"{path} is over the limit of {limit}; {fix}")
    return decode(data).replace("\r\n", "\n").replace("\r", "\n")


def write_durably(path: Path, data: bytes) -> None:
    """After a crash the file holds all of the old content or all of the new."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
