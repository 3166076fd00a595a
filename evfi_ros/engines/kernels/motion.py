"""The operators of a motion step."""

from __future__ import annotations

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.engines.kernels.rows import HALF, enlarged_row, enlarger, new_taps, pad_row, warp_pair
from evfi_ros.items import Array
from evfi_ros.networks.realtime.constants import DAMPING

_DAMPING, _FOUR = np.float32(DAMPING), np.float32(4)


@kernel
def compare(pair: Array, guide: Array, flow: Array, share: Array) -> tuple[Array]:
    height, width = pair.shape[1:]
    compared, warped = np.empty((3, height, width), np.float32), np.empty((2, width), np.float32)
    flows, taps, weight = enlarger(flow, width // flow.shape[2], width), new_taps(width), share[0, 0, 0]
    for y in range(height):
        warp_pair(pair, enlarged_row(flows, y), y, taps, warped)
        apart, off, mixed, wanted = compared[0, y], compared[1, y], compared[2, y], guide[0, y]
        for x in range(width):
            apart[x] = warped[1, x] - warped[0, x]
            mixed[x] = warped[0, x] + weight * apart[x]
        for x in range(width):
            off[x] = mixed[x] - wanted[x]
    return (compared,)


@kernel
def _products(compared: Array, stride: int) -> Array:
    """Return the seven sums of Lucas-Kanade for each cell, inside a border of zeros."""
    height, width = compared.shape[1:]
    sums = np.zeros((7, height // stride + 2, width // stride + 2), np.float32)
    factors, padded = np.empty((4, width), np.float32), np.empty(width + 2, np.float32)
    for y in range(height):
        own, above, below = compared[2, y], compared[2, max(y - 1, 0)], compared[2, min(y + 1, height - 1)]
        for x in range(width):
            padded[x + 1] = own[x]
        pad_row(padded)
        for x in range(width):
            factors[0, x], factors[1, x] = (padded[x + 2] - padded[x]) * HALF, (below[x] - above[x]) * HALF
        for x in range(width):
            factors[2, x], factors[3, x] = compared[0, y, x], compared[1, y, x]
        for k, (i, j) in enumerate(((0, 0), (0, 1), (1, 1), (0, 2), (0, 3), (1, 2), (1, 3))):
            a, b, total = factors[i], factors[j], sums[k, y // stride + 1, 1:]
            if stride == 1:
                for x in range(width):
                    total[x] = a[x] * b[x]
            else:
                for x in range(width // 2):
                    total[x] += (a[2 * x] * b[2 * x] + a[2 * x + 1] * b[2 * x + 1]) / _FOUR
    return sums


@kernel
def lucas_kanade(compared: Array, like: Array) -> tuple[Array, Array]:
    height, width = like.shape[1:]
    sums = _products(compared, compared.shape[2] // width)
    shifts, texture = np.empty((4, height, width), np.float32), np.empty((3, height, width), np.float32)
    means, column = np.empty((7, width), np.float32), np.empty(width + 2, np.float32)
    columns = np.full(width, np.float32(3))
    columns[0] -= 1
    columns[-1] -= 1
    for y in range(height):
        rows = np.float32(1 + (y > 0) + (y < height - 1))
        for k in range(7):
            above, own, below, mean = sums[k, y], sums[k, y + 1], sums[k, y + 2], means[k]
            for x in range(width + 2):
                column[x] = above[x] + own[x] + below[x]
            for x in range(width):
                mean[x] = (column[x] + column[x + 1] + column[x + 2]) / (rows * columns[x])
        xx, xy, yy = means[0], means[1], means[2]
        for x in range(width):
            column[x] = _DAMPING + np.float32(0.02) * (xx[x] + yy[x])
        for k in range(2):
            along_x, along_y, shift_x, shift_y = means[3 + k], means[5 + k], shifts[2 * k, y], shifts[2 * k + 1, y]
            for x in range(width):
                a, b, c = xx[x] + column[x], xy[x], yy[x] + column[x]
                shift_x[x] = (b * along_y[x] - c * along_x[x]) / (a * c - b * b)
                shift_y[x] = (b * along_x[x] - a * along_y[x]) / (a * c - b * b)
        for k in range(3):
            mean, row = means[k], texture[k, y]
            for x in range(width):
                row[x] = mean[x] / (xx[x] + yy[x] + column[x] + column[x] + np.float32(10 * DAMPING))
    return shifts, texture
