"""Operations on stacks of float32 planes, written so that their inner loops vectorise."""

from __future__ import annotations

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.items import Array

F = np.float32


@kernel
def clamp(x: F, low: float, high: float) -> F:
    return min(max(x, F(low)), F(high))


@kernel
def tanh(x: F) -> F:
    """A Padé approximation, good to 1e-4. The library's function would stop a loop from vectorising."""
    x = clamp(x, -4.97, 4.97)
    s = x * x
    return (
        x * (F(135135) + s * (F(17325) + s * (F(378) + s))) / (F(135135) + s * (F(62370) + s * (F(3150) + s * F(28))))
    )


@kernel
def exp(x: F) -> F:
    """Likewise, for x from -8 to 4: a series for x / 16, squared four times."""
    x = x * F(1 / 16)
    y = F(1) + x * (F(1) + x * (F(1 / 2) + x * (F(1 / 6) + x * (F(1 / 24) + x * F(1 / 120)))))
    y *= y
    y *= y
    y *= y
    return y * y


@kernel
def halved(planes: Array) -> Array:
    count, height, width = planes.shape
    result = np.empty((count, height // 2, width // 2), np.float32)
    for plane in range(count):
        for y in range(height // 2):
            upper, lower, row = planes[plane, 2 * y], planes[plane, 2 * y + 1], result[plane, y]
            for x in range(width // 2):
                row[x] = F(0.25) * (upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1])
    return result


@kernel
def widened(planes: Array, factor: int) -> Array:
    """The first half of a bilinear enlargement; `enlarged_row` is the second."""
    count, height, width = planes.shape
    result = np.empty((count, height, width * factor), np.float32)
    positions = np.maximum((np.arange(width * factor) + 0.5) / factor - 0.5, 0)
    left = positions.astype(np.uint32)
    right, share = np.minimum(left + 1, width - 1).astype(np.uint32), (positions - left).astype(np.float32)
    for plane in range(count):
        for y in range(height):
            source, row = planes[plane, y], result[plane, y]
            for x in range(len(row)):
                row[x] = source[left[x]] + share[x] * (source[right[x]] - source[left[x]])
    return result


@kernel
def enlarged_row(wide: Array, y: int, factor: int, row: Array) -> None:
    position = max((y + 0.5) / factor - 0.5, 0)
    upper, lower, share = wide[int(position)], wide[min(int(position) + 1, len(wide) - 1)], F(position % 1)
    for x in range(len(row)):
        row[x] = upper[x] + share * (lower[x] - upper[x])


@kernel
def enlarged(planes: Array, factor: int) -> Array:
    wide = widened(planes, factor)
    result = np.empty((len(wide), wide.shape[1] * factor, wide.shape[2]), np.float32)
    for plane in range(len(wide)):
        for y in range(result.shape[1]):
            enlarged_row(wide[plane], y, factor, result[plane, y])
    return result


@kernel
def local_mean(planes: Array) -> Array:
    """The mean of each pixel's 3x3 surroundings, as far as they lie inside."""
    count, height, width = planes.shape
    result, column = np.empty_like(planes), np.zeros(width + 2, np.float32)
    inner, shares = column[1:-1], np.empty(width, np.float32)
    for x in range(width):
        shares[x] = 1 / (1 + (x > 0) + (x < width - 1))
    for plane in range(count):
        for y in range(height):
            up, here, down = planes[plane, max(y - 1, 0)], planes[plane, y], planes[plane, min(y + 1, height - 1)]
            has_up, has_down, row = F(y > 0), F(y < height - 1), result[plane, y]
            share = F(1) / (F(1) + has_up + has_down)
            for x in range(width):
                inner[x] = share * (here[x] + has_up * up[x] + has_down * down[x])
            for x in range(width):
                row[x] = shares[x] * (column[x] + column[x + 1] + column[x + 2])
    return result


@kernel
def with_edges(row: Array, padded: Array) -> None:
    for x in range(len(row)):
        padded[x + 1] = row[x]
    padded[0], padded[-1] = row[0], row[-1]


@kernel
def warp(pictures: Array, flow: Array, factor: int, warped: Array) -> None:
    """Sample along a flow, in the pictures' pixels, that is `factor` times smaller than they are."""
    count, height, width = pictures.shape
    wide = widened(flow, factor)
    across, down, corner = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.uint32)
    right, below = np.uint32(width > 1), np.uint32(width * (height > 1))
    for y in range(height):
        enlarged_row(wide[0], y, factor, across)
        enlarged_row(wide[1], y, factor, down)
        for x in range(width):
            u, v = clamp(F(x) + across[x], 0, width - 1), clamp(F(y) + down[x], 0, height - 1)
            # Clamped again as integers, so that not even a NaN can index outside.
            left = max(min(np.int32(u), np.int32(width - 2)), np.int32(0))
            top = max(min(np.int32(v), np.int32(height - 2)), np.int32(0))
            corner[x], across[x], down[x] = top * np.int32(width) + left, u - F(left), v - F(top)
        for plane in range(count):
            source, row = pictures[plane].reshape(-1), warped[plane, y]
            for x in range(width):
                i, j = corner[x], corner[x] + below
                upper = source[i] + across[x] * (source[i + right] - source[i])
                row[x] = upper + down[x] * (source[j] + across[x] * (source[j + right] - source[j]) - upper)
