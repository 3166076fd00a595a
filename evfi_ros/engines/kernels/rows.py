"""Enlarging and warping, a row at a time, so that the work stays in the cache and most of it vectorises."""

from __future__ import annotations

from functools import partial
from typing import TypeAlias

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.items import Array

ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)
_FLAT = np.float32(4.97)  # From here on, tanh is 1 as nearly as it is computed.
Enlarger: TypeAlias = tuple[Array, int, Array, Array, Array, Array, Array]
Taps: TypeAlias = tuple[Array, Array, Array]  # For each pixel: its upper left source, and how far right and down.


@kernel
def clamp(value: np.float32, low: np.float32, high: np.float32) -> np.float32:
    """NaN gives `low`, so that no index can leave its array."""
    value = value if value > low else low
    return value if value < high else high


@kernel
def tanh(values: Array, gain: np.float32, result: Array) -> None:
    """Lambert's continued fraction, which is within 1e-4."""
    for i in range(len(values)):
        x = clamp(values[i] * gain, -_FLAT, _FLAT)
        xx = x * x
        above = np.float32(135135) + xx * (np.float32(17325) + xx * (np.float32(378) + xx))
        below = np.float32(135135) + xx * (np.float32(62370) + xx * (np.float32(3150) + xx * np.float32(28)))
        result[i] = x * above / below


@kernel
def enlarger(maps: Array, factor: int, width: int) -> Enlarger:
    """Prepare to enlarge C x H x W `maps` bilinearly, to rows of `width`."""
    lefts, shares = np.empty(width, np.uint32), np.empty(width, np.float32)
    for x in range(width):
        place = clamp((np.float32(x) + HALF) / np.float32(factor) - HALF, ZERO, np.float32(maps.shape[2] - 1))
        lefts[x] = min(int(place), max(maps.shape[2] - 2, 0))
        shares[x] = place - np.float32(lefts[x])
    widened, row = np.empty((2, len(maps), width), np.float32), np.empty((len(maps), width), np.float32)
    return maps, factor, lefts, shares, widened, np.full(2, -1), row


@partial(kernel, inline="always")
def _spread(source: Array, factor: int, cells: int, inner: Array) -> None:
    for x in range(cells):
        left, step = source[x], source[x + 1] - source[x]
        for k in range(factor):
            inner[factor * x + k] = left + step * np.float32((k + (1 - factor % 2) / 2) / factor)


@kernel
def _widen(source: Array, factor: int, lefts: Array, shares: Array, row: Array) -> None:
    """The usual factors are spelled out, because only a loop with a constant stride vectorises."""
    cells, inner = min(len(source) - 1, (len(row) - factor // 2) // factor) if factor <= 4 else 0, row[factor // 2 :]
    if factor == 1:
        _spread(source, 1, cells, inner)
    elif factor == 2:
        _spread(source, 2, cells, inner)
    elif factor == 3:
        _spread(source, 3, cells, inner)
    elif factor == 4:
        _spread(source, 4, cells, inner)
    for x in range(min(factor // 2, len(row))):
        row[x] = source[0]
    right = np.uint32(len(source) > 1)
    for x in range(np.uint64(factor // 2 + factor * max(cells, 0)), np.uint64(len(row))):
        left = source[lefts[x]]
        row[x] = left + shares[x] * (source[lefts[x] + right] - left)


@kernel
def enlarged_row(state: Enlarger, y: int) -> Array:
    """Return C x `width` values, which last until the next call. Rows are widened once if `y` rises."""
    maps, factor, lefts, shares, widened, held, row = state
    place = clamp((np.float32(y) + HALF) / np.float32(factor) - HALF, ZERO, np.float32(maps.shape[1] - 1))
    top, bottom = int(place), min(int(place) + 1, maps.shape[1] - 1)
    for source in (top, bottom):
        if held[source & 1] != source:
            held[source & 1] = source
            for c in range(len(maps)):
                _widen(maps[c, source], factor, lefts, shares, widened[source & 1, c])
    upper, lower, result = widened[top & 1].ravel(), widened[bottom & 1].ravel(), row.ravel()
    share = place - np.float32(top)
    for i in range(len(result)):
        result[i] = upper[i] + share * (lower[i] - upper[i])
    return row


@kernel
def new_taps(width: int) -> Taps:
    return np.empty(width, np.uint32), np.empty(width, np.float32), np.empty(width, np.float32)


@kernel
def aim(taps: Taps, flow_x: Array, flow_y: Array, y: int, height: int) -> tuple[np.uint32, np.uint32]:
    """Point a row's taps along its flow, held inside the picture. Return the steps to the right and down."""
    sources, across, down = taps
    width = len(sources)
    last_x, last_y = np.int32(max(width - 2, 0)), np.int32(max(height - 2, 0))
    for x in range(width):
        at_x = clamp(np.float32(np.int32(x)) + flow_x[x], ZERO, np.float32(width - 1))
        at_y = clamp(np.float32(y) + flow_y[x], ZERO, np.float32(height - 1))
        left, top = min(np.int32(at_x), last_x), min(np.int32(at_y), last_y)
        sources[x], across[x], down[x] = top * width + left, at_x - np.float32(left), at_y - np.float32(top)
    return np.uint32(width > 1), np.uint32(width * (height > 1))


@kernel
def bilinear(a: np.float32, b: np.float32, c: np.float32, d: np.float32, x: np.float32, y: np.float32) -> np.float32:
    upper = a + x * (b - a)
    return upper + y * (c + x * (d - c) - upper)


@kernel
def sample(picture: Array, taps: Taps, steps: tuple[np.uint32, np.uint32], result: Array) -> None:
    (sources, across, down), (right, below), flat = taps, steps, picture.ravel()
    beside, under, opposite = flat[right:], flat[below:], flat[right + below :]
    for x in range(len(result)):
        at = sources[x]
        result[x] = bilinear(flat[at], beside[at], under[at], opposite[at], across[x], down[x])


@kernel
def warp_pair(pair: Array, flow: Array, y: int, taps: Taps, result: Array) -> None:
    """Warp a row of both keyframes by its four flows."""
    for k in range(2):
        sample(pair[k], taps, aim(taps, flow[2 * k], flow[2 * k + 1], y, pair.shape[1]), result[k])


@kernel
def with_flows(maps: Array, phase: np.float32, scale: np.float32) -> Array:
    """Return a copy in which the travel and bend, which come first, have become the flows to both keyframes."""
    result = maps.copy()
    for axis in range(2):
        travel, bend = maps[axis].ravel(), maps[2 + axis].ravel()
        to_first, to_second = result[axis].ravel(), result[2 + axis].ravel()
        for i in range(len(travel)):
            to_first[i] = (bend[i] - phase * travel[i]) * scale
            to_second[i] = to_first[i] + travel[i] * scale
    return result


@kernel
def pad_row(row: Array) -> None:
    """Repeat the edges of a row that has one spare value at each end."""
    row[0], row[-1] = row[1], row[-2]
