"""The operators of a motion step."""

from __future__ import annotations

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.engines.kernels.rows import (
    HALF,
    ONE,
    ZERO,
    clamp,
    enlarged_row,
    enlarger,
    new_taps,
    pad_row,
    tanh,
    warp_pair,
    with_flows,
)
from evfi_ros.items import Array
from evfi_ros.networks.realtime.constants import DAMPING, MOTION_NOISE

_DAMPING, _TWO, _FOUR = map(np.float32, (DAMPING, 2, 4))


@kernel
def compare(pair: Array, guide: Array, misfit: Array, motion: Array, phase: Array, share: Array) -> tuple[Array, Array]:
    height, width = pair.shape[1:]
    compared, pictures = (
        np.empty((3, height, width), np.float32),
        np.empty((3 + len(misfit), height, width), np.float32),
    )
    warped, flow = np.empty((2, width), np.float32), with_flows(motion, phase[0, 0, 0], ONE)
    flows, taps, weight = enlarger(flow, width // motion.shape[2], width), new_taps(width), share[0, 0, 0]
    for y in range(height):
        warp_pair(pair, enlarged_row(flows, y), y, taps, warped)
        apart, off, mixed, wanted, centred = compared[0, y], compared[1, y], compared[2, y], guide[0, y], pictures[2, y]
        for x in range(width):
            apart[x] = warped[1, x] - warped[0, x]
            mixed[x] = warped[0, x] + weight * apart[x]
        for x in range(width):
            off[x], centred[x] = mixed[x] - wanted[x], mixed[x] - ONE
    tanh(compared.ravel()[: 2 * height * width], _FOUR, pictures.ravel())
    given, kept = misfit.ravel(), pictures.ravel()[compared.size :]
    for i in range(len(given)):
        kept[i] = given[i]
    return compared, pictures


@kernel
def _products(compared: Array, stride: int) -> Array:
    """Return the seven sums of Lucas-Kanade for each cell."""
    height, width = compared.shape[1:]
    sums = np.zeros((7, height // stride, width // stride), np.float32)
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
            a, b, total = factors[i], factors[j], sums[k, y // stride]
            if stride == 1:
                for x in range(width):
                    total[x] = a[x] * b[x]
            else:
                for x in range(width // 2):
                    total[x] += (a[2 * x] * b[2 * x] + a[2 * x + 1] * b[2 * x + 1]) / _FOUR
    return sums


@kernel
def _local_mean(maps: Array) -> Array:
    height, width = maps.shape[1:]
    means, column, columns = np.empty_like(maps), np.zeros(width + 2, np.float32), np.full(width, np.float32(3))
    columns[0] -= 1
    columns[-1] -= 1
    for k in range(len(maps)):
        for y in range(height):
            above, own, below, mean = maps[k, max(y - 1, 0)], maps[k, y], maps[k, min(y + 1, height - 1)], means[k, y]
            has_above, has_below = np.float32(y > 0), np.float32(y < height - 1)
            for x in range(width):
                column[x + 1] = has_above * above[x] + own[x] + has_below * below[x]
            for x in range(width):
                mean[x] = (column[x] + column[x + 1] + column[x + 2]) / ((ONE + has_above + has_below) * columns[x])
    return means


@kernel
def describe(compared: Array, motion: Array) -> tuple[Array, Array]:
    height, width = motion.shape[1:]
    cells = height * width
    means = _local_mean(_products(compared, compared.shape[2] // width)).reshape(7, cells)
    xx, xy, yy = means[0], means[1], means[2]
    damping = _DAMPING + np.float32(0.02) * (xx + yy)
    steps, cues = np.empty((4, cells), np.float32), np.empty((7, cells), np.float32)
    for k in range(2):
        along_x, along_y, step_x, step_y = means[3 + k], means[5 + k], steps[2 * k], steps[2 * k + 1]
        for i in range(cells):
            a, b, c = xx[i] + damping[i], xy[i], yy[i] + damping[i]
            step_x[i] = (b * along_y[i] - c * along_x[i]) / (a * c - b * b)
            step_y[i] = (b * along_x[i] - a * along_y[i]) / (a * c - b * b)
    shifts, described = np.empty_like(motion), np.empty((10, height, width), np.float32)
    tanh(steps.ravel(), HALF, shifts.ravel())
    own, around = motion.reshape(4, cells), _local_mean(motion).reshape(4, cells)
    for k in range(3):
        mean, texture = means[k], described[k].ravel()
        for i in range(cells):
            texture[i] = _TWO * mean[i] / (xx[i] + yy[i] + _TWO * damping[i] + np.float32(10 * DAMPING))
    for k in range(4):
        for i in range(cells):
            cues[k, i] = own[k, i] - around[k, i]
    for i in range(cells):
        cues[4, i], cues[5, i] = own[0, i] / np.float32(8), own[1, i] / np.float32(8)
        cues[6, i] = (abs(own[2, i]) + abs(own[3, i])) / _FOUR
    tanh(cues.ravel(), ONE, described.ravel()[3 * cells :])
    return _TWO * shifts, described


@kernel
def smoothed(motion: Array) -> tuple[Array]:
    own, result = motion.reshape(4, -1), _local_mean(_local_mean(motion))
    steps, weights = result.reshape(4, -1), np.ones(own.shape[1], np.float32)
    for k in range(4):
        for i in range(len(weights)):
            steps[k, i] -= own[k, i]
            weights[i] += steps[k, i] * steps[k, i] * np.float32(MOTION_NOISE**-2)
    for k in range(4):
        for i in range(len(weights)):
            steps[k, i] = own[k, i] + steps[k, i] / weights[i]
    return (result,)


@kernel
def out_of_view(motion: Array, phase: Array, extent: Array) -> tuple[Array]:
    height, width = motion.shape[1:]
    beyond, flow = np.empty((2, height, width), np.float32), with_flows(motion, phase[0, 0, 0], ONE).reshape(4, -1)
    half_x, half_y = np.float32(width - 1) * extent[0, 0, 0] * HALF, np.float32(height - 1) * extent[1, 0, 0] * HALF
    for k in range(2):
        for y in range(height):
            flow_x, flow_y, row = flow[2 * k, y * width :], flow[2 * k + 1, y * width :], beyond[k, y]
            for x in range(width):
                across = abs(flow_x[x] + np.float32(np.int32(x)) - half_x) - half_x
                down = abs(flow_y[x] + np.float32(y) - half_y) - half_y
                row[x] = clamp(max(across, down) + HALF, ZERO, ONE)
    return (beyond,)
