"""Programs that had no part in choosing the classifier's thresholds or the controller's rules."""

import numpy as np

from slicewise_sim.paging.kernels.inputs import integers, mean_around, picture, shifted, uniform
from slicewise_sim.paging.kernels.irregular import by_rows
from slicewise_sim.paging.loops import Heap, each_element, each_thread, launch, only
from slicewise_sim.paging.machine import LANES
from slicewise_sim.paging.program import Program


def saxpy() -> Program:
    """y = a x + y"""
    heap, (xs, ys) = Heap(), uniform(2, 2**20)
    x, y = heap.alloc(xs), heap.alloc(ys, 2 * xs + ys)
    (i,) = each_element(len(xs))
    return heap.program(launch(x[i], y[i], y[i], arithmetic=1))


def histogram() -> Program:
    """Threads count grey levels into scattered bins, which all lie in one page."""
    heap, levels = Heap(), picture(2048, 1024).astype("i4")
    image, bins = heap.alloc(levels), heap.alloc(np.bincount(levels.ravel(), minlength=256).astype("i4"))
    i, j = each_element(*levels.shape)
    return heap.program(launch(image[i, j], bins[levels[i, j]], arithmetic=2))


def pathfinder() -> Program:
    """The cheapest way down a grid. Each launch takes new rows, and shares only one row of totals."""
    heap, costs, rows = Heap(), integers(10, 64, 2**15), 16
    totals = [costs[0]]
    for row in costs[1:]:
        totals.append(row + np.minimum.reduce([shifted(totals[-1], by) for by in (-1, 0, 1)]))
    wall, total = heap.alloc(costs), heap.alloc(totals[0], totals[-1])
    j, i = each_thread(costs.shape[1], rows)
    return heap.program(
        *(launch(wall[top + i, j], total[j], arithmetic=6) for top in range(0, len(costs), rows))
    )


def fdtd() -> Program:
    """Electromagnetic waves from a source along one edge: a launch for each of three fields, in each step."""
    heap, rounds = Heap(), 4
    x, y, z = np.zeros((3, 768, 1024), "f4")
    for step in range(rounds):
        x, y = x - (z - shifted(z, 0, -1)) / 2, y - (z - shifted(z, -1, 0)) / 2
        y[0] = np.sin(step + 1)
        z = z - 0.7 * (shifted(x, 0, 1) - x + shifted(y, 1, 0) - y)
    ex, ey, hz = heap.alloc(x), heap.alloc(y), heap.alloc(z)
    i, j = each_element(*z.shape)
    steps = [
        launch(ex[i, j], hz[i, j], hz[i, j - 1], arithmetic=3),
        launch(ey[i, j], hz[i, j], hz[i - 1, j], arithmetic=3),
        launch(hz[i, j], ex[i, j], ex[i, j + 1], ey[i, j], ey[i + 1, j], arithmetic=5),
    ]
    return heap.program(*steps * rounds)


def adam() -> Program:
    """Fits weights to targets: one launch finds the gradient, the next updates the moments and weights."""
    heap, rounds, (first, targets) = Heap(), 4, uniform(2, 2**19)
    weights, mean, square = first, np.zeros_like(first), np.zeros_like(first)
    for step in range(1, rounds + 1):
        slope = 2 * (weights - targets)
        mean, square = 0.9 * mean + 0.1 * slope, 0.99 * square + 0.01 * slope**2
        weights = weights - 0.01 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
    (i,) = each_element(len(first))
    w = heap.alloc(first, weights)[i]
    t, g, m, v = (heap.alloc(values)[i] for values in (targets, slope, mean, square))
    return heap.program(*[launch(w, t, g, arithmetic=2), launch(g, m, v, w, arithmetic=14)] * rounds)


def blur() -> Program:
    """A separable filter: one launch along the rows, and one along the columns of its result."""
    heap, image = Heap(), picture(768, 1024)
    along, down = ((0, -1), (0, 0), (0, 1)), ((-1, 0), (0, 0), (1, 0))
    half = mean_around(image, along)
    a, b, c = heap.alloc(image), heap.alloc(half), heap.alloc(mean_around(half, down))
    i, j = each_element(*image.shape)
    passes = (
        launch(*(old[i + di, j + dj] for di, dj in taps), new[i, j], arithmetic=6)
        for old, new, taps in ((a, b, along), (b, c, down))
    )
    return heap.program(*passes)


def gesummv() -> Program:
    """y = A x + B x, with a thread for each row."""
    heap, (first, second), vector = Heap(), uniform(2, 1024, 1024), uniform(1024)
    a, b, x, y = map(heap.alloc, (first, second, vector, (first + second) @ vector))
    i, j = each_thread(*first.shape)
    return heap.program(launch(a[i, j], b[i, j], x[j], y[i], arithmetic=4))


def scores() -> Program:
    """A query's dot product with each of many long vectors, with a thread for each."""
    heap, vectors, query = Heap(), uniform(1024, 4096), uniform(4096)
    return heap.program(by_rows(*map(heap.alloc, (vectors, query, vectors @ query))))


def spmv() -> Program:
    """A sparse matrix in compressed rows, times a vector, with a thread for each row."""
    heap, rows, longest = Heap(), 2**16, LANES // 2
    lengths = 1 + integers(longest, rows)
    starts = (np.cumsum(lengths) - lengths).astype("i4")
    columns, entries, vector = integers(rows, lengths.sum(), seed=1), uniform(lengths.sum()), uniform(rows)
    product = np.add.reduceat(entries * vector[columns], starts)
    start, column, entry, x, y = map(heap.alloc, (starts, columns, entries, vector, product))
    i, k = each_thread(rows, longest)
    at = starts[i] + k
    inner = (only(k < lengths[i], each) for each in (column[at], entry[at], x[columns.take(at, mode="clip")]))
    return heap.program(launch(only(k == 0, start[i]), *inner, only(k == 0, y[i]), arithmetic=2))
