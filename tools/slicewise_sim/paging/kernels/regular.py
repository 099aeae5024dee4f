"""Programs that pass over their data once, with neighbouring threads on neighbouring elements."""

from itertools import product

from slicewise_sim.paging.kernels.inputs import integers, mean_around, picture, uniform
from slicewise_sim.paging.loops import Heap, each_element, launch
from slicewise_sim.paging.program import Program


def conv2d() -> Program:
    """A 3 x 3 blur."""
    heap, image, taps = Heap(), picture(2048, 1024), tuple(product((-1, 0, 1), repeat=2))
    a, b = heap.alloc(image), heap.alloc(mean_around(image, taps))
    i, j = each_element(*image.shape)
    return heap.program(launch(*(a[i + di, j + dj] for di, dj in taps), b[i, j], arithmetic=18))


def conv3d() -> Program:
    """A seven-point filter over a volume."""
    taps = tuple(tap for tap in product((-1, 0, 1), repeat=3) if sum(map(abs, tap)) <= 1)
    heap, volume = Heap(), uniform(128, 128, 128)
    a, b = heap.alloc(volume), heap.alloc(mean_around(volume, taps))
    i, j, k = each_element(*volume.shape)
    reads = (a[i + di, j + dj, k + dk] for di, dj, dk in taps)
    return heap.program(launch(*reads, b[i, j, k], arithmetic=14))


def reduction() -> Program:
    """Each warp sums 1,024 counts, and a second launch sums the sums."""
    heap, counts = Heap(), integers(256, 4096, 1024)
    a, sums = heap.alloc(counts), heap.alloc(counts.sum(axis=1, dtype="i4"))
    i, j = each_element(*counts.shape)
    (k,) = each_element(len(counts))
    return heap.program(launch(a[i, j], sums[i], arithmetic=2), launch(sums[k], arithmetic=2))
