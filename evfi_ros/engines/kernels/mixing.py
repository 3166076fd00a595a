"""The operators that make a frame at the working size."""

from __future__ import annotations

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.engines.kernels import rows
from evfi_ros.engines.kernels.rows import HALF, ONE, ZERO, clamp, enlarged_row, enlarger, new_taps, pad_row
from evfi_ros.engines.threads import Threads
from evfi_ros.items import Array
from evfi_ros.networks.realtime import constants as c

_QUARTER, _DARK = np.float32(0.25), np.float32(c.DARK)
_LEAST_BAND = 48  # Rows that are worth waking a thread for.


@kernel
def carry(field: Array, figures: Array, other: Array, other_figures: Array) -> tuple[Array]:
    total = np.zeros_like(field)
    _add_carried(field, figures, total)
    if other_figures[2, 0, 0]:
        _add_carried(other, other_figures, total)
    return (total,)


@kernel
def _add_carried(field: Array, figures: Array, total: Array) -> None:
    elapsed, bending, weight = figures.ravel()
    (height, width), weights = field.shape[1:], np.full(len(field), weight)
    weights[c.BEND : c.BEND + 2] *= bending
    weights[c.ERROR_GROWTH] *= abs(elapsed)
    moves, moved = elapsed != 0 or bending != 1, np.empty(height * width, np.float32)
    taps, steps = new_taps(height * width), (np.uint32(0), np.uint32(0))
    if moves:
        flow = ((bending - ONE) * field[c.BEND : c.LEAN] - elapsed * field[: c.BEND]) / np.float32(c.CELL)
        for y in range(height):
            span = slice(y * width, (y + 1) * width)
            steps = rows.aim((taps[0][span], taps[1][span], taps[2][span]), flow[0, y], flow[1, y], y, height)
    for k in range(len(field)):
        if moves:
            rows.sample(field[k], taps, steps, moved)
        given, result, scale = moved if moves else field[k].ravel(), total[k].ravel(), weights[k]
        for i in range(len(result)):
            result[i] += given[i] * scale


@kernel
def _mix_row(
    warped: Array, guide: Array, misfit: Array, maps: Array, usual: np.float32, share: Array, mixed: Array, added: Array
) -> None:
    first, second, lean, choice = warped[0], warped[1], maps[c.LEAN], maps[c.CHOICE]
    for x in range(len(share)):
        change, part = second[x] - first[x], clamp(usual + lean[x], ZERO, ONE)
        pull = (guide[x] - first[x] - part * change) * change / (change * change + np.float32(c.ALIKE))
        share[x] = clamp(part + choice[x] * pull, ZERO, ONE)
    for x in range(len(share)):
        mixed[x] = first[x] + share[x] * (second[x] - first[x])
    trust, outlier_trust, side = maps[c.TRUST], maps[c.OUTLIER_TRUST], maps[c.SIDE]
    for x in range(len(share)):
        residual, noise = guide[x] - mixed[x], np.float32(c.EVENT_NOISE) * (mixed[x] + _DARK)
        outlier = residual * residual / (residual * residual + noise * noise)
        added[x + 1] = (trust[x] + outlier_trust[x] * outlier) * residual + side[x] * misfit[x] * guide[x] * HALF
    pad_row(added)


@kernel
def _filter_row(maps: Array, share: Array, fineness: np.float32, filters: Array) -> None:
    """Keep what the later rows need: for each axis the weights of the slope and the curvature, then two more."""
    smoothing, sharpening = maps[c.SMOOTHING], maps[c.SHARPENING]
    for axis in range(2):
        to_first, to_second, curving = maps[axis], maps[2 + axis], filters[2 + axis]
        for x in range(len(share)):
            a, b = to_first[x] - np.floor(to_first[x]), to_second[x] - np.floor(to_second[x])
            blur = a * (ONE - a) + share[x] * (b * (ONE - b) - a * (ONE - a))
            curving[x] = smoothing[x] * _QUARTER - sharpening[x] * blur * (fineness * HALF)
    for kept, channel in ((0, c.SHIFT_X), (1, c.SHIFT_Y), (4, c.OFFSET), (5, c.DENOISING)):
        source, target = maps[channel], filters[kept]
        for x in range(len(share)):
            target[x] = source[x]


@kernel
def _denoise_row(above: Array, own: Array, below: Array, mixed: Array, weight: Array, grey: Array) -> None:
    for x in range(len(mixed)):
        around = (own[x] + own[x + 2] + above[x + 1] + below[x + 1]) * _QUARTER
        grey[x + 1] = mixed[x] + own[x + 1] + weight[x] * (around - own[x + 1])
    pad_row(grey)


@kernel
def _finish_row(above: Array, own: Array, below: Array, filters: Array, grey: Array) -> None:
    for x in range(len(grey)):
        left, centre, right, up, down = own[x], own[x + 1], own[x + 2], above[x + 1], below[x + 1]
        slopes = (filters[0, x] * (right - left) + filters[1, x] * (down - up)) * HALF
        curves = filters[2, x] * (left + right - centre - centre) + filters[3, x] * (up + down - centre - centre)
        grey[x] = centre + slopes + curves + filters[4, x] * np.float32(1 / 8)


def mix(
    pair: Array, guide: Array, misfit: Array, field: Array, figures: Array, *, threads: Threads
) -> tuple[Array, Array, Array]:
    share, correction, grey = np.empty((3, *guide.shape), np.float32)
    given, height = (pair, guide[0], misfit[0], field, figures, share[0], correction[0], grey[0]), pair.shape[1]
    step = max(-(-height // threads.free), _LEAST_BAND)
    threads.map(lambda top: _mix_band(*given, top, min(top + step, height)), range(0, height, step))
    return share, correction, grey


@kernel
def _mix_band(
    pair: Array,
    guide: Array,
    misfit: Array,
    field: Array,
    figures: Array,
    share: Array,
    correction: Array,
    grey: Array,
    top: int,
    stop: int,
) -> None:
    (height, width), phase, fineness = guide.shape, figures[0, 0, 0], ONE / (figures[1, 0, 0] * figures[1, 0, 0])
    maps, taps = enlarger(rows.with_flows(field[: c.LOG_ERROR], phase, ONE), c.CELL, width), new_taps(width)
    usual = clamp(phase, np.float32(c.SHARES[0]), np.float32(c.SHARES[1]))
    warped, spare = np.empty((2, width), np.float32), np.empty_like(share[0])
    # Two filters each need the row below, so they follow one and two rows behind. Row y is kept at y % 3.
    mixed, filters = np.empty((3, width), np.float32), np.empty((3, 6, width), np.float32)
    added, denoised = np.empty((3, width + 2), np.float32), np.empty((3, width + 2), np.float32)
    for lead in range(max(top - 2, 0), stop + 2):
        if lead < height:
            y, row, shares = lead, enlarged_row(maps, lead), share[lead] if top <= lead < stop else spare
            rows.warp_pair(pair, row, y, taps, warped)
            _mix_row(warped, guide[y], misfit[y], row, usual, shares, mixed[y % 3], added[y % 3])
            _filter_row(row, shares, fineness, filters[y % 3])
        if max(top, 1) <= lead <= height:
            above, own, below = max(lead - 2, 0) % 3, (lead - 1) % 3, min(lead, height - 1) % 3
            _denoise_row(added[above], added[own], added[below], mixed[own], filters[own, 5], denoised[own])
        if lead >= top + 2:
            y, above, below = lead - 2, max(lead - 3, 0) % 3, min(lead - 1, height - 1) % 3
            result, plain, difference = grey[y], mixed[y % 3], correction[y]
            _finish_row(denoised[above], denoised[y % 3], denoised[below], filters[y % 3], result)
            for x in range(width):
                difference[x] = result[x] - plain[x]
