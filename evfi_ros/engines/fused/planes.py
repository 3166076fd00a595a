"""Stacks of float32 planes with room around them, so that a kernel can take every row in whole vectors.

Lanes past a row's end hold anything. Only `inside` and `clamped` may look at a pixel's neighbours.
"""

from __future__ import annotations

import inspect
from itertools import pairwise
from typing import TypeAlias

import numba
import numpy as np

from evfi_ros.compiled import Function, lean_kernel
from evfi_ros.engines.fused.lanes import (
    LANES,
    Lanes,
    columns,
    evens,
    if_less,
    load,
    odds,
    prefetch,
    sqrt,
    store,
    stretched_four_times,
    stretched_twice,
    up_to,
)
from evfi_ros.items import Array

Planes: TypeAlias = Array
_TYPES = {"Planes": numba.float32[:, :, :], "int": numba.intp, "float": numba.float32}
_MARGIN = 4 * LANES
_ROWS_AT_ONCE = 4


def planes_kernel(function: Function) -> Function:
    """Compile for the annotated types alone: Numba would compile again for a stack that happens to be dense."""
    signature = tuple(_TYPES[parameter.annotation] for parameter in inspect.signature(function).parameters.values())
    return lean_kernel(function, signature, fastmath=False)


def inlined(function: Function) -> Function:
    return lean_kernel(function, fastmath=False, forceinline=True, cache=False, no_cpython_wrapper=True)


def allocate(count: int, height: int, width: int) -> Planes:
    """Return zeros whose rows start on a vector's boundary."""
    row = width + -width % LANES
    # An odd number of vectors, so that the planes do not all compete for the same lines of the cache.
    plane = ((height + -height % _ROWS_AT_ONCE) * row // LANES | 1) * LANES
    memory = np.zeros(count * plane + 3 * _MARGIN, np.float32)
    start = _MARGIN + -memory.ctypes.data // 4 % LANES
    return np.ndarray((count, height, width), np.float32, memory.data, 4 * start, (4 * plane, 4 * row, 4))


def with_room(dense: Array) -> Planes:
    """Return an array itself if its rows are whole vectors, or else a copy with room after them."""
    if dense.shape[2] % LANES == 0:
        return dense
    planes = allocate(*dense.shape)
    planes[...] = dense
    return planes


@inlined
def clamp(x: Lanes, low: float, high: float) -> Lanes:
    return min(max(x, low), high)


@inlined
def tanh(x: Lanes) -> Lanes:
    """A Padé approximation, good to 1e-4."""
    x = clamp(x, -4.97, 4.97)
    s = x * x
    return x * (135135.0 + s * (17325.0 + s * (378.0 + s))) / (135135.0 + s * (62370.0 + s * (3150.0 + s * 28.0)))


@inlined
def exp(x: Lanes) -> Lanes:
    """For x from -8 to 4: a series for x / 16, squared four times."""
    x = x * (1 / 16)
    y = 1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    for _ in range(4):
        y = y * y
    return y


@inlined
def log_ratio(a: Lanes, b: Lanes) -> Lanes:
    """For ratios up to some thousands: a series for their eighth root."""
    root = sqrt(sqrt(sqrt(a / b)))
    z = (root - 1.0) / (root + 1.0)
    s = z * z
    return z * (16.0 + s * (16 / 3 + s * (16 / 5 + s * (16 / 7 + s * (16 / 9 + s * (16 / 11))))))


@inlined
def inside(planes: Planes, plane: int, y: int, x: int) -> Lanes:
    """Load with zeros around the picture."""
    has_row = 0 <= y < planes.shape[1]
    return up_to(load(planes, plane, min(max(y, 0), planes.shape[1] - 1), x), x, planes.shape[2] * has_row)


@inlined
def clamped(planes: Planes, plane: int, y: int, x: int) -> Lanes:
    """Load with the picture's edge repeated around it."""
    row, last = min(max(y, 0), planes.shape[1] - 1), planes.shape[2] - 1
    values = load(planes, plane, row, x)
    if x < 0:
        values = if_less(columns(x), 0.0, planes[plane, row, 0], values)
    if x + LANES > last:
        values = if_less(last, columns(x), planes[plane, row, last], values)
    return values


@inlined
def expect(planes: Planes, y: int, x: int, rows: int) -> None:
    """Prefetch a tile of every plane: the processor's own prefetcher cannot follow so many rows at once."""
    for plane in range(len(planes)):
        for row in range(y, y + rows):
            prefetch(planes, plane, row, x)


@inlined
def grey(colours: Planes, y: int, x: int) -> Lanes:
    if len(colours) == 1:
        return load(colours, 0, y, x)
    return (load(colours, 0, y, x) + load(colours, 1, y, x) + load(colours, 2, y, x)) * (1 / 3)


@planes_kernel
def halve(planes: Planes, result: Planes) -> None:
    """Take the mean of each 2x2 pixels."""
    for plane in range(len(result)):
        for y in range(result.shape[1]):
            for x in range(0, result.shape[2], LANES):
                left = load(planes, plane, 2 * y, 2 * x) + load(planes, plane, 2 * y + 1, 2 * x)
                right = load(planes, plane, 2 * y, 2 * x + LANES) + load(planes, plane, 2 * y + 1, 2 * x + LANES)
                store(result, plane, y, x, (evens(left, right) + odds(left, right)) * 0.25)


def pyramid(count: int, height: int, width: int, *scales: int) -> dict[int, Planes]:
    return {scale: allocate(count, height // scale, width // scale) for scale in scales}


def fill_pyramid(levels: dict[int, Planes]) -> None:
    """Make each level from the one before it."""
    for finer, coarser in pairwise(levels.values()):
        halve(finer, coarser)


@planes_kernel
def widen(planes: Planes, result: Planes) -> None:
    """The first half of a bilinear enlargement by 2 or 4; `enlarged` is the second."""
    factor = result.shape[2] // planes.shape[2]
    for plane in range(len(planes)):
        for y in range(planes.shape[1]):
            for x in range(0, result.shape[2], LANES):
                if factor == 2:
                    store(result, plane, y, x, stretched_twice(clamped(planes, plane, y, (x >> 1) - 1)))
                else:
                    store(result, plane, y, x, stretched_four_times(clamped(planes, plane, y, (x >> 2) - 1)))


@inlined
def source_rows(wide: Planes, y: int, height: int) -> tuple[int, int, np.float32]:
    """Return the two rows that make row `y` when there are to be `height`, and the share of the lower one."""
    position = max((y + 0.5) * wide.shape[1] / height - 0.5, 0.0)
    return int(position), min(int(position) + 1, wide.shape[1] - 1), np.float32(position - int(position))


@inlined
def enlarged(wide: Planes, plane: int, rows: tuple[int, int, np.float32], x: int) -> Lanes:
    upper = load(wide, plane, rows[0], x)
    return upper + (load(wide, plane, rows[1], x) - upper) * rows[2]


@planes_kernel
def add_enlarged(base: Planes, wide: Planes, weight: float, result: Planes) -> None:
    for y in range(result.shape[1]):
        rows = source_rows(wide, y, result.shape[1])
        for plane in range(len(result)):
            for x in range(0, result.shape[2], LANES):
                store(result, plane, y, x, load(base, plane, y, x) + enlarged(wide, plane, rows, x) * weight)


@planes_kernel
def local_mean(planes: Planes, result: Planes) -> None:
    """Take the mean of each pixel's 3x3 surroundings, as far as they lie inside."""
    count, height, width = planes.shape
    for x in range(0, width, LANES):
        across = if_less(columns(x), 1.0, 2.0, 3.0) - if_less(columns(x), width - 1, 0.0, 1.0)
        for plane in range(count):
            above = here = across * 0.0
            for y in range(-1, height):
                below = inside(planes, plane, y + 1, x - 1) + inside(planes, plane, y + 1, x + 1)
                below += inside(planes, plane, y + 1, x)
                if y >= 0:
                    store(result, plane, y, x, (above + here + below) / (across * (1 + (y > 0) + (y < height - 1))))
                above, here = here, below
