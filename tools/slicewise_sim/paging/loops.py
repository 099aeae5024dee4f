"""Turns a kernel's loop nest into a launch.

Indices are NumPy arrays over (warp, iteration, lane), so one expression gives every thread's address.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slicewise.paging import PAGE_BYTES
from slicewise_sim.paging.compression import page_sizes
from slicewise_sim.paging.machine import LANES, LINE_BYTES
from slicewise_sim.paging.program import SAMPLE_SHARE, STEP_ITERATIONS, Launch, Program, Step

Values = NDArray[Any]
IDLE = -1
"""The address of a thread that takes no part in an access."""
_ALIGNMENT_BYTES = 64 * 1024
_MAX_PAGES = 2**31 // PAGE_BYTES
"""Addresses have 32 bits, for speed."""


@dataclass(frozen=True)
class Array:
    """Indexing gives addresses. An index past an edge stays on the edge, as in a stencil."""

    base: int
    shape: tuple[int, ...]
    item_bytes: int

    def __getitem__(self, index: Values | int | tuple[Values | int, ...]) -> Values:
        offset: Any = 0
        for along, length in zip(index if isinstance(index, tuple) else (index,), self.shape, strict=True):
            offset = offset * length + np.clip(along, 0, length - 1).astype(np.int32)
        return np.asarray(self.base + offset * self.item_bytes)


class Heap:
    def __init__(self) -> None:
        self._end = 0
        self._compressed_bytes: dict[int, int] = {}

    def alloc(self, *contents: Values) -> Array:
        """A page takes the room of the least compressible of its `contents` over time."""
        array = Array(self._end, contents[0].shape, contents[0].itemsize)
        sizes = np.max([page_sizes(values.tobytes()) for values in contents], axis=0)
        self._compressed_bytes.update(enumerate(sizes.tolist(), start=array.base // PAGE_BYTES))
        self._end += contents[0].nbytes + -contents[0].nbytes % _ALIGNMENT_BYTES
        return array

    def program(self, *launches: Launch) -> Program:
        return Program(launches, self._compressed_bytes)


def each_element(*shape: int) -> tuple[Values, ...]:
    """An index per axis. Neighbouring threads take neighbouring elements, and a warp takes 1,024."""
    return tuple(axis.reshape(-1, STEP_ITERATIONS, LANES) for axis in np.indices(shape, np.int32))


def each_thread(threads: int, iterations: int) -> tuple[Values, Values]:
    """The thread's number, and the counter of the loop that it runs."""
    return np.arange(threads).reshape(-1, 1, LANES), np.arange(iterations).reshape(1, -1, 1)


def only(active: Values, addresses: Values) -> Values:
    return np.where(active, addresses, IDLE)


def launch(*accesses: Values, arithmetic: int) -> Launch:
    """Each iteration makes all the `accesses`, and runs `arithmetic` other instructions."""
    warps, iterations, _ = np.broadcast_shapes(*(addresses.shape for addresses in accesses))
    steps_per_warp = -(-iterations // STEP_ITERATIONS)
    step_of = (np.arange(warps)[:, None] * steps_per_warp + np.arange(iterations) // STEP_ITERATIONS).ravel()
    touches, transactions, sampled, generator = [], [], [], np.random.default_rng(0)
    for addresses in accesses:
        lines = np.sort(addresses // LINE_BYTES, axis=-1)
        lines = np.broadcast_to(lines, (warps, iterations, lines.shape[-1])).reshape(len(step_of), -1)
        access, pages = _transactions(lines)
        touches.append(_distinct(step_of[access] * _MAX_PAGES + pages))
        transactions.append(np.bincount(access, minlength=len(step_of)))
        sampled += _sample(lines, generator)
    steps = _steps(_distinct(np.concatenate(touches)), step_of, np.array(transactions), arithmetic)
    by_warp = (steps[first : first + steps_per_warp] for first in range(0, len(steps), steps_per_warp))
    return Launch([busy for warp in by_warp if (busy := [step for step in warp if step.pages])], sampled)


def _distinct(values: Values) -> Values:
    """Several times quicker than `np.unique`, which hashes."""
    values = np.sort(values)
    return np.asarray(values[np.diff(values, prepend=-1) != 0])


def _transactions(lines: Values) -> tuple[Values, Values]:
    """The access and the page of each distinct line, given a sorted row of lines for each access."""
    distinct = lines != IDLE
    distinct[:, 1:] &= lines[:, 1:] != lines[:, :-1]
    places = np.flatnonzero(distinct)
    return places // lines.shape[1], lines.ravel()[places] // (PAGE_BYTES // LINE_BYTES)


def _sample(lines: Values, generator: np.random.Generator) -> list[list[int]]:
    drawn = lines[generator.random(len(lines)) < SAMPLE_SHARE] // (PAGE_BYTES // LINE_BYTES)
    return [pages for row in drawn.tolist() if (pages := sorted(set(row) - {IDLE}))]


def _steps(touches: Values, step_of: Values, transactions: Values, arithmetic: int) -> list[Step]:
    """`transactions` has a row for each access of the loop, and a column for each warp's each iteration."""
    iterations, accesses, lines = (
        np.bincount(step_of, counts).astype(int)
        for counts in (transactions.any(axis=0), (transactions > 0).sum(axis=0), transactions.sum(axis=0))
    )
    step, page = np.divmod(touches, _MAX_PAGES)
    pages, bounds = page.tolist(), np.searchsorted(step, np.arange(len(lines) + 1)).tolist()
    spans = (pages[begin:end] for begin, end in pairwise(bounds))
    cycles = lines + arithmetic * iterations
    return list(map(Step, spans, cycles.tolist(), iterations.tolist(), (lines - accesses).tolist()))
