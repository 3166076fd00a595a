"""The operator that makes a frame at full size, from and to 8 or 16 bits."""

from __future__ import annotations

from functools import partial
from typing import TypeAlias

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.engines.kernels import rows
from evfi_ros.engines.threads import Threads
from evfi_ros.items import Array
from evfi_ros.networks.realtime.constants import CELL, LEAN
from evfi_ros.pixels import to_pixels

_BAND = 40_000  # The fewest pixels that are worth waking a thread for.
_RUN = 8
Runs: TypeAlias = tuple[Array, Array]


def render(
    first: Array,
    second: Array,
    field: Array,
    share: Array,
    correction: Array,
    grey: Array,
    figures: Array,
    *,
    threads: Threads,
) -> tuple[Array]:
    """The keyframes and the result are integers, with each pixel's colours side by side in memory."""
    (colours, height, width), (_, reduction, level, white) = first.shape, figures.ravel()
    image = np.empty((height, width, colours), first.dtype)
    flat = image.reshape(height, -1)
    if colours == reduction == 1:
        to_pixels(grey, flat, level, white)
    else:
        start, end, step = _runs(first), _runs(second), max(-(-height // threads.free), _BAND // width)
        maps = field[:LEAN], share, correction, figures.ravel(), np.empty(0, f"u{4 * first.itemsize}")
        threads.map(
            lambda top: _render(start, end, *maps, colours, flat[top : top + step], top), range(0, height, step)
        )
    return (image.transpose(2, 0, 1),)


def _runs(picture: Array) -> Runs:
    """Return overlapping items of eight values, each of which starts at a pixel, so that one load gets two pixels.

    Those of the last pixels would leave the picture's memory, and come from a copy.
    """
    values, (colours, *_), size = picture.transpose(1, 2, 0).ravel(), picture.shape, picture.itemsize
    inside = max(picture[0].size - _RUN, 0)
    rest = np.concatenate([values[inside * colours :], np.zeros(_RUN, values.dtype)])
    most, last = (
        np.ndarray(count, np.uint64 if size == 1 else np.complex128, memory, 0, (colours * size,))
        for count, memory in ((inside, values), (picture[0].size - inside, rest))
    )
    return most, last


@kernel
def _gather(runs: Runs, sources: Array, below: np.uint32, corners: Array) -> None:
    (most, last), upper, lower, inside = runs, corners[0], corners[1], np.uint64(len(runs[0]))
    for x in range(len(sources)):
        at, under = np.uint64(sources[x]), np.uint64(sources[x] + below)
        if under < inside:
            upper[x], lower[x] = most[at], most[under]
        else:
            upper[x], lower[x] = most[at] if at < inside else last[at - inside], last[under - inside]


@partial(kernel, forceinline=True)
def _value(run: tuple[int, int], number: int, like: Array) -> np.float32:
    word = run[0] if number < _RUN // 2 else run[1]
    return np.float32(np.int32(word >> number % (_RUN // 2) * np.iinfo(like.dtype).bits & np.iinfo(like.dtype).max))


@partial(kernel, forceinline=True)
def _blend(words: Array, taps: rows.Taps, like: Array, x: int, left: int, right: int) -> np.float32:
    """Mix the values with the numbers `left` and `right` in the upper and lower runs, each of which is two `words`."""
    upper, lower = (words[0, 2 * x], words[0, 2 * x + 1]), (words[1, 2 * x], words[1, 2 * x + 1])
    a, b = _value(upper, left, like), _value(upper, right, like)
    return rows.bilinear(a, b, _value(lower, left, like), _value(lower, right, like), taps[1][x], taps[2][x])


@kernel
def _colours(words: Array, taps: rows.Taps, like: Array, planes: Array) -> None:
    """The colours are spelled out, because only constant shifts stay in 32-bit lanes."""
    if len(planes) == 1:
        for x in range(planes.shape[2]):
            planes[0, 0, x] = _blend(words, taps, like, x, 0, 1)
    else:
        for x in range(planes.shape[2]):
            red, green = _blend(words, taps, like, x, 0, 3), _blend(words, taps, like, x, 1, 4)
            planes[0, 0, x], planes[1, 0, x], planes[2, 0, x] = red, green, _blend(words, taps, like, x, 2, 5)


@kernel
def _render(
    first: Runs,
    second: Runs,
    motion: Array,
    share: Array,
    correction: Array,
    figures: Array,
    word: Array,
    colours: int,
    band: Array,
    top: int,
) -> None:
    phase, reduction, level, white = figures
    width, factor = band.shape[1] // colours, int(reduction)
    flows = rows.enlarger(rows.with_flows(motion, phase, reduction), CELL * factor, width)
    shares, corrections = rows.enlarger(share, factor, width), rows.enlarger(correction, factor, width)
    taps, corners = rows.new_taps(width), np.empty((2, width), first[0].dtype)
    words, height = corners.view(word.dtype), (len(first[0]) + len(first[1])) // width
    warped = np.empty((2, colours, 1, width), np.float32)
    for y in range(top, top + len(band)):
        flow = rows.enlarged_row(flows, y)
        for k in range(2):
            _, below = rows.aim(taps, flow[2 * k], flow[2 * k + 1], y, height)
            _gather(second if k else first, taps[0], below, corners)
            _colours(words, taps, band, warped[k])
        weight, added = rows.enlarged_row(shares, y)[0], rows.enlarged_row(corrections, y)[0]
        for colour in range(colours):
            start, end = warped[0, colour, 0], warped[1, colour, 0]
            for x in range(width):
                start[x] += weight[x] * (end[x] - start[x]) + added[x] * level
        to_pixels(warped[0], band[y - top : y - top + 1], rows.ONE, white)
