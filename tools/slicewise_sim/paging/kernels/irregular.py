"""Programs in which a warp's threads touch many pages at once."""

import numpy as np

from slicewise_sim.paging.kernels.inputs import integers, uniform
from slicewise_sim.paging.loops import Array, Heap, Values, each_thread, launch, only
from slicewise_sim.paging.machine import LANES
from slicewise_sim.paging.program import Launch, Program


def by_rows(a: Array, x: Array, y: Array) -> Launch:
    """y = A x, with a thread for each row."""
    i, j = each_thread(*a.shape)
    return launch(a[i, j], x[j], y[i], arithmetic=2)


def by_columns(a: Array, x: Array, y: Array) -> Launch:
    """y = A' x, with a thread for each column."""
    j, i = each_thread(*reversed(a.shape))
    return launch(a[i, j], x[i], y[j], arithmetic=2)


def atax() -> Program:
    """y = A' (A x)"""
    heap, matrix, vector = Heap(), uniform(2048, 1024), uniform(1024)
    a, x, between = heap.alloc(matrix), heap.alloc(vector), heap.alloc(matrix @ vector)
    y = heap.alloc(matrix @ vector @ matrix)
    return heap.program(by_rows(a, x, between), by_columns(a, between, y))


def mvt() -> Program:
    """x1 = A y1 and x2 = A' y2"""
    heap, matrix, (first, second) = Heap(), uniform(2048, 2048), uniform(2, 2048)
    a, y1, y2 = heap.alloc(matrix), heap.alloc(first), heap.alloc(second)
    x1, x2 = heap.alloc(matrix @ first), heap.alloc(second @ matrix)
    return heap.program(by_rows(a, y1, x1), by_columns(a, y2, x2))


def bfs() -> Program:
    """Breadth-first search of a random graph: a launch for each level, a thread for each of its nodes."""
    heap, nodes, degree = Heap(), 2**16, 16
    neighbours = integers(nodes, nodes, degree)
    depths, levels = searched(neighbours)
    edges, depth, queue = heap.alloc(neighbours), heap.alloc(depths), heap.alloc(np.concatenate(levels))
    launches, begin = [], 0
    for level in levels:
        thread, edge = each_thread(len(level) + -len(level) % LANES, degree)
        node = level.take(thread, mode="clip")
        accesses = queue[begin + thread], edges[node, edge], depth[neighbours[node, edge]]
        launches.append(launch(*(only(thread < len(level), each) for each in accesses), arithmetic=4))
        begin += len(level)
    return heap.program(*launches)


def searched(neighbours: Values) -> tuple[Values, list[Values]]:
    """Each node's depth from node 0, and each level's nodes in the order in which they are found."""
    depths, levels, level = np.full(len(neighbours), -1, "i4"), list[Values](), np.zeros(1, "i4")
    while len(level):
        depths[level] = len(levels)
        levels.append(level)
        found = neighbours[level].ravel()
        found = found[depths[found] < 0]
        level = found[np.sort(np.unique(found, return_index=True)[1])]
    return depths, levels
