"""Reads a user's trace: CSV with a row for each load or store by a warp."""

import re
from collections import defaultdict
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from slicewise.errors import BadInput
from slicewise.paging import PAGE_BYTES
from slicewise_sim.paging.compression import page_sizes
from slicewise_sim.paging.machine import LANES, LINE_BYTES
from slicewise_sim.paging.program import STEP_ITERATIONS, Launch, Program, Step
from slicewise_sim.readers.table import Row, Table

MAX_FILE_BYTES = 32 * 2**20
MAX_TOUCHES = 500_000
"""Of pages, summed over the rows. Each can be a fault, so this bounds the time that a run takes."""
MAX_ARITHMETIC = 10_000
_REQUIRED = ("launch", "warp", "addresses")
_ADDRESS = re.compile(r"0[xX]([0-9a-fA-F]{1,16})|([0-9]{1,20})(?:\.0)?")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(\s[0-9]{3})+")


class _Access(NamedTuple):
    pages: list[int]
    lines: int
    arithmetic: int


def read_trace(path: Path, contents: Path | None = None) -> Program:
    """The pages touched are taken to hold the bytes of `contents`, repeated as often as needed."""
    sizes = page_sizes(_read_contents(contents)).tolist() if contents else None
    launches = [_launch(warps) for _, warps in sorted(_read_accesses(path).items())]
    if not launches:
        raise BadInput(f"{path} has no accesses; add a row for each load or store, such as 0,0,0x1000 0x1004")
    program = Program(launches, None)
    return Program(launches, dict(zip(program.pages, cycle(sizes)))) if sizes else program


def _read_contents(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            contents = file.read(MAX_FILE_BYTES)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if len(contents) < PAGE_BYTES:
        raise BadInput(f"{path} holds less than one page; give at least {PAGE_BYTES} bytes of the data")
    # Padding would pass for data that compresses well.
    return contents[: len(contents) - len(contents) % PAGE_BYTES]


def _read_accesses(path: Path) -> dict[int, dict[int, list[_Access]]]:
    """By launch and warp."""
    table = Table(path, _REQUIRED, limit_bytes=MAX_FILE_BYTES)
    table.refuse_misspellings((*_REQUIRED, "arithmetic"))
    table.require(*_REQUIRED)
    accesses: dict[int, dict[int, list[_Access]]] = defaultdict(lambda: defaultdict(list))
    touches = 0
    for row in table:
        access = _access(row)
        accesses[_number(row, "launch")][_number(row, "warp")].append(access)
        touches += len(access.pages)
        if touches > MAX_TOUCHES:
            raise row.error(f"the trace passes the limit of {MAX_TOUCHES:,} touches of pages; end it sooner")
    return accesses


def _number(row: Row, column: str) -> int:
    if not row.text(column):
        raise row.error(f"{column} is empty; give a number, or remove the line")
    return row.integer(column)


def _access(row: Row) -> _Access:
    cell = row.text("addresses")
    if _THOUSANDS.fullmatch(cell):
        raise row.error(f"{cell[:40]!r} may be one address or several; write them in hex, as in 0x10000")
    words = cell.split()
    if not 1 <= len(words) <= LANES:
        raise row.error(f"{len(words)} addresses; give from 1 to {LANES}, with spaces between them")
    # Tracers write 0 for a thread that takes no part, and no GPU maps that address.
    lines = {address // LINE_BYTES for word in words if (address := _address(row, word))}
    if not lines:
        raise row.error("every address is 0, which stands for an idle thread; remove the line")
    pages = sorted({line * LINE_BYTES // PAGE_BYTES for line in lines})
    return _Access(pages, len(lines), round(row.optional_number("arithmetic", most=MAX_ARITHMETIC) or 0))


def _address(row: Row, word: str) -> int:
    if not (found := _ADDRESS.fullmatch(word)):
        raise row.error(f"{word[:40]!r} is not an address; write all its digits, as in 0x7f3a1000 or 4096")
    return int(found[1], 16) if found[1] else int(found[2])


def _launch(warps: dict[int, list[_Access]]) -> Launch:
    """The classifier sees every access, since a trace may be a sample already."""
    ordered = [accesses for _, accesses in sorted(warps.items())]
    steps = [
        [
            _step(accesses[first : first + STEP_ITERATIONS])
            for first in range(0, len(accesses), STEP_ITERATIONS)
        ]
        for accesses in ordered
    ]
    return Launch(steps, [access.pages for accesses in ordered for access in accesses])


def _step(accesses: list[_Access]) -> Step:
    lines = sum(access.lines for access in accesses)
    return Step(
        pages=sorted({page for access in accesses for page in access.pages}),
        cycles=lines + sum(access.arithmetic for access in accesses),
        iterations=len(accesses),
        replays=lines - len(accesses),
    )
