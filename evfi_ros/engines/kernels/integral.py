"""The operators that relate events to brightness."""

from __future__ import annotations

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.engines.kernels.rows import HALF, ONE, clamp, enlarged_row, enlarger, tanh
from evfi_ros.items import Array
from evfi_ros.networks.realtime.constants import DARK

_DARK, _QUARTER, _FOUR = map(np.float32, (DARK, 0.25, 4))


@kernel
def _exp(x: np.float32) -> np.float32:
    """Within 1e-5 of the value from -4 to 4. The library's would not vectorise."""
    x *= np.float32(1 / 16)
    y = ONE + x * (ONE + x * (HALF + x * (np.float32(1 / 6) + x * (np.float32(1 / 24) + x * np.float32(1 / 120)))))
    y *= y
    y *= y
    y *= y
    return y * y


@kernel
def halve(maps: Array) -> tuple[Array]:
    halved = np.empty((len(maps), maps.shape[1] // 2, maps.shape[2] // 2), np.float32)
    for c in range(len(maps)):
        for y in range(halved.shape[1]):
            above, below, row = maps[c, 2 * y], maps[c, 2 * y + 1], halved[c, y]
            for x in range(len(row)):
                row[x] = (above[2 * x] + above[2 * x + 1] + below[2 * x] + below[2 * x + 1]) * _QUARTER
    return (halved,)


@kernel
def squash(bins: Array, gain: Array) -> tuple[Array]:
    squashed = np.empty_like(bins)
    tanh(bins.ravel(), gain[0, 0, 0], squashed.ravel())
    return (squashed,)


def normalise(grey: Array, unit: Array) -> tuple[Array, Array]:
    pair, ratio = _ratio(grey, ONE / unit[0, 0, 0])
    return pair, np.log(ratio, out=ratio)  # NumPy's is vectorised, and Numba's is not.


@kernel
def _ratio(grey: Array, gain: np.float32) -> tuple[Array, Array]:
    pair, ratio = grey * gain, np.empty_like(grey[:1])
    first, second, flat = pair[0].ravel(), pair[1].ravel(), ratio.ravel()
    for i in range(len(flat)):
        flat[i] = (second[i] + _DARK) / (first[i] + _DARK)
    return pair, ratio


@kernel
def account(log_change: Array, counts: Array, steps: Array) -> tuple[Array, Array]:
    balance, misfit = np.empty_like(counts), np.empty_like(counts)
    change, darker, brighter = log_change.ravel(), counts[0].ravel(), counts[1].ravel()
    missed, activity, (darker_step, brighter_step) = balance[0].ravel(), balance[1].ravel(), steps.ravel()
    for i in range(len(change)):
        missed[i] = change[i] - darker[i] * darker_step - brighter[i] * brighter_step
        activity[i] = darker[i] + brighter[i]
    tanh(missed, ONE, misfit[0].ravel())
    tanh(activity, _QUARTER, misfit[1].ravel())
    return balance, misfit


@kernel
def integrate(pair: Array, balance: Array, since: Array, bins: Array, retime: Array, figures: Array) -> tuple[Array]:
    height, width = pair.shape[1:]
    darker_step, brighter_step, phase, white, predicts = figures.ravel()
    guide, retimed = np.empty((1, height, width), np.float32), np.zeros_like(bins[:1])
    for k in range(len(bins)):
        total, signs, weight = retimed.ravel(), bins[k].ravel(), retime[k, 0, 0]
        for i in range(len(total)):
            total[i] += weight * signs[i]
    more = enlarger(retimed, 2, width)
    for y in range(height):
        origin, missed, activity = pair[int(predicts), y], balance[0, y], balance[1, y]
        darker, brighter, extra, row = since[0, y], since[1, y], enlarged_row(more, y)[0], guide[0, y]
        for x in range(width):
            progress = (darker[x] + brighter[x] + HALF * phase) / (activity[x] + HALF) * (ONE - predicts)
            change = darker[x] * darker_step + brighter[x] * brighter_step + extra[x] + progress * missed[x]
            row[x] = min((origin[x] + _DARK) * _exp(clamp(change, -_FOUR, _FOUR)) - _DARK, white)
    return (guide,)
