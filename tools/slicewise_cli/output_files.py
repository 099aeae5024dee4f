"""The files that commands write their results to."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from slicewise.errors import BadInput, cause_and_fix


def check_writable(option: str, path: Path, inputs: Iterable[Path | None] = ()) -> None:
    """Before long work, so that a wrong path does not waste it. An earlier result stays as it is."""
    with _explained(option, path):
        existed = os.path.lexists(path)
        if path.exists() and any(other and other.exists() and path.samefile(other) for other in inputs):
            raise BadInput(f"{option} would overwrite the input {path}; choose another name")
        # Opening and closing a named pipe would end its reader.
        if not path.is_fifo():
            path.open("ab").close()
        if not existed:
            path.unlink()


@contextmanager
def writing(option: str, path: Path) -> Iterator[TextIO]:
    with _explained(option, path), path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        yield file


@contextmanager
def _explained(option: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"cannot write {path}: {cause_and_fix(error, f'give another {option}')}") from None
