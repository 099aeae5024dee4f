"""Reads the JSON files in which an agent keeps what it knows of its GPUs."""

from pathlib import Path
from typing import TypeVar

import orjson
from pydantic import TypeAdapter

from slicewise.errors import SlicewiseError

T = TypeVar("T")


def load(file: Path, kind: type[T], version: int, error_type: type[SlicewiseError], fix: str) -> T | None:
    """None if there is no such file. `fix` is for one that is damaged."""
    try:
        stored = orjson.loads(file.read_bytes())
        if stored["version"] <= version:
            return TypeAdapter(kind).validate_python(stored)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise error_type(f"cannot read {file}: {error.strerror}; run as the user who owns it") from None
    except (ValueError, TypeError, KeyError):
        raise error_type(f"{file} is damaged; {fix}") from None
    raise error_type(f"{file} is from a newer slicewise; upgrade this one")
