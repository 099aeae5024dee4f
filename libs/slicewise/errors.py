"""Errors whose messages are written for the person who has to mend them."""

from collections.abc import Iterable
from difflib import get_close_matches


class SlicewiseError(Exception):
    """Something failed for a known reason, which the message gives."""


class BadInput(SlicewiseError, ValueError):
    """An argument, file or request is wrong. The command line exits with status 2."""


class Unavailable(SlicewiseError):
    """The bus, the scheduler or a GPU did not answer."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The nearest known name as a question, or else all of them."""
    names = {name.lower(): name for name in known}
    if nearest := get_close_matches(word[:100].lower(), names, n=1):
        return f"did you mean {names[nearest[0]]!r}?"
    return f"choose from {', '.join(sorted(names.values()))}"
