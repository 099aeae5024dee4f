"""Writes CSV in which a spreadsheet finds no formula."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

_FORMULA = re.compile("[\\s\0]*[-=+@\uff0d\uff1d\uff0b\uff20]")
_OTHER_DELIMITER = re.compile(r"[;\t\r]")


def write_rows(file: TextIO, rows: Iterable[Sequence[object]]) -> None:
    """Text that begins like a formula gains a leading `'`. Numbers are left as they are."""
    plain = csv.writer(file, lineterminator="\n")
    quoting = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        # In some countries a spreadsheet would begin a new cell there.
        may_split = any(isinstance(cell, str) and _OTHER_DELIMITER.search(cell) for cell in row)
        (quoting if may_split else plain).writerow(map(_as_text, row))


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
