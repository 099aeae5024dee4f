"""Regular programs whose launches return to the same arrays."""

import numpy as np

from slicewise_sim.paging.kernels.inputs import CROSS, mean_around, picture, shifted, uniform
from slicewise_sim.paging.loops import Array, Heap, Values, each_element, launch
from slicewise_sim.paging.machine import LANES
from slicewise_sim.paging.program import Launch, Program

_TILE = LANES


def lu() -> Program:
    """Blocked LU decomposition in place: factor a panel, then update all that lies beyond it."""
    heap, size = Heap(), 1024
    matrix = uniform(size, size) + size * np.eye(size, dtype="f4")
    a = heap.alloc(matrix, factored(matrix))
    return heap.program(*(each for pivot in range(0, size - _TILE, _TILE) for each in _lu_round(a, pivot)))


def _lu_round(a: Array, pivot: int) -> tuple[Launch, Launch]:
    """A warp takes one tile, a row in each iteration."""
    row, lane = np.arange(_TILE).reshape(1, -1, 1), np.arange(LANES)
    beyond = np.arange(pivot + _TILE, a.shape[0], _TILE).reshape(-1, 1, 1)
    diagonal = a[pivot + row, pivot + lane]
    panel = launch(
        diagonal, a[pivot + row, beyond + lane], a[beyond + row, pivot + lane], arithmetic=2 * _TILE
    )
    i, j = beyond.repeat(len(beyond), axis=0) + row, np.tile(beyond, (len(beyond), 1, 1)) + lane
    return panel, launch(a[i, pivot + lane], a[pivot + row, j], a[i, j], arithmetic=2 * _TILE)


def factored(matrix: Values) -> Values:
    """L below the diagonal and U on and above it, without pivoting."""
    a = matrix.copy()
    for begin in range(0, len(a), _TILE):
        end = begin + _TILE
        for k in range(begin, end):
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 : end] -= np.outer(a[k + 1 :, k], a[k, k + 1 : end])
            a[k + 1 : end, end:] -= np.outer(a[k + 1 : end, k], a[k, end:])
        a[end:, end:] -= np.einsum("ik,kj->ij", a[end:, begin:end], a[begin:end, end:])
    return a


def srad() -> Program:
    """Speckle-reducing diffusion: one launch finds slopes and coefficients, the next updates the image."""
    heap, rounds = Heap(), 4
    first = last = np.exp(picture(512, 1024) / 255)
    for _ in range(rounds):
        last, coefficients, differences = _diffused(last)
    image, c = heap.alloc(first, last), heap.alloc(coefficients)
    i, j = each_element(*first.shape)
    slopes = [heap.alloc(difference)[i, j] for difference in differences]
    find = launch(image[i, j], *(image[i + di, j + dj] for di, dj in CROSS), *slopes, c[i, j], arithmetic=40)
    update = launch(c[i, j], c[i + 1, j], c[i, j + 1], *slopes, image[i, j], arithmetic=10)
    return heap.program(*[find, update] * rounds)


def _diffused(image: Values) -> tuple[Values, Values, list[Values]]:
    north, south, west, east = slopes = [shifted(image, *offset) - image for offset in CROSS]
    gradient, laplacian = sum(slope**2 for slope in slopes) / image**2, sum(slopes) / image
    variation = (gradient / 2 - laplacian**2 / 16) / (1 + laplacian / 4) ** 2
    speckle = image[:64, :64].var() / image[:64, :64].mean() ** 2
    c = np.clip(1 / (1 + (variation - speckle) / (speckle * (1 + speckle))), 0, 1)
    flow = c * (north + west) + shifted(c, 1, 0) * south + shifted(c, 0, 1) * east
    return image + flow / 8, c, slopes


def hotspot() -> Program:
    """A chip's temperature in kelvin, stepped between two grids. Each block of the chip has one power."""
    heap, rounds = Heap(), 4
    watts = np.kron(uniform(16, 16), np.ones((64, 64), "f4"))
    kelvin = [323 + picture(1024, 1024) / 25]
    for _ in range(2 * rounds):
        kelvin.append((kelvin[-1] + mean_around(kelvin[-1], CROSS)) / 2 + watts / 10)
    power, even, odd = heap.alloc(watts), heap.alloc(kelvin[0], kelvin[-1]), heap.alloc(kelvin[1], kelvin[-2])
    i, j = each_element(*watts.shape)
    steps = [
        launch(old[i, j], *(old[i + di, j + dj] for di, dj in CROSS), power[i, j], new[i, j], arithmetic=15)
        for old, new in ((even, odd), (odd, even))
    ]
    return heap.program(*steps * rounds)
