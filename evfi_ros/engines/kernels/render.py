"""The operator that makes a frame at full size, from and to 8 or 16 bits."""

from __future__ import annotations

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.engines.kernels import rows
from evfi_ros.engines.threads import Threads
from evfi_ros.items import Array
from evfi_ros.networks.realtime.constants import CELL, LEAN
from evfi_ros.pixels import to_pixels

_BAND = 40_000  # The fewest pixels that are worth waking a thread for.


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
        (start, end), step = threads.map(_words, (first, second)), max(-(-height // threads.count), _BAND // width)
        maps = field[:LEAN], share, correction, figures.ravel()
        threads.map(
            lambda top: _render(start, end, *maps, colours, flat[top : top + step], top), range(0, height, step)
        )
    return (image.transpose(2, 0, 1),)


def _words(picture: Array) -> Array:
    """Return overlapping integers, each of which starts at a pixel, so that one load gets all its colours."""
    values = picture.transpose(1, 2, 0).ravel()
    with_room = np.concatenate([values, np.zeros(3, values.dtype)])
    return np.ndarray(picture[0].size, f"u{4 * values.itemsize}", with_room, 0, (len(picture) * values.itemsize,))


@kernel
def _gather(words: Array, sources: Array, steps: tuple[np.uint32, np.uint32], corners: Array) -> None:
    right, below = steps
    for x in range(len(sources)):
        at = sources[x]
        corners[0, x], corners[1, x] = words[at], words[at + right]
        corners[2, x], corners[3, x] = words[at + below], words[at + below + right]


@kernel
def _blend(corners: Array, x: int, shift: int, mask: int, across: np.float32, down: np.float32) -> np.float32:
    a, b = np.float32(np.int32(corners[0, x] >> shift & mask)), np.float32(np.int32(corners[1, x] >> shift & mask))
    c, d = np.float32(np.int32(corners[2, x] >> shift & mask)), np.float32(np.int32(corners[3, x] >> shift & mask))
    return rows.bilinear(a, b, c, d, across, down)


@kernel
def _colours(corners: Array, taps: rows.Taps, like: Array, planes: Array) -> None:
    """The colours are spelled out, because only constant shifts stay in 32-bit lanes."""
    (_, across, down), bits, mask = taps, np.iinfo(like.dtype).bits, np.iinfo(like.dtype).max
    for x in range(len(across)):
        planes[0, 0, x] = _blend(corners, x, 0, mask, across[x], down[x])
    if len(planes) > 1:
        for x in range(len(across)):
            planes[1, 0, x] = _blend(corners, x, bits, mask, across[x], down[x])
        for x in range(len(across)):
            planes[2, 0, x] = _blend(corners, x, 2 * bits, mask, across[x], down[x])


@kernel
def _render(
    first: Array,
    second: Array,
    motion: Array,
    share: Array,
    correction: Array,
    figures: Array,
    colours: int,
    band: Array,
    top: int,
) -> None:
    phase, reduction, level, white = figures
    width, factor = band.shape[1] // colours, int(reduction)
    motions = rows.enlarger(motion, CELL * factor, width)
    shares, corrections = rows.enlarger(share, factor, width), rows.enlarger(correction, factor, width)
    flow, taps, corners = np.empty((4, width), np.float32), rows.new_taps(width), np.empty((4, width), first.dtype)
    warped = np.empty((2, colours, 1, width), np.float32)
    for y in range(top, top + len(band)):
        rows.to_flows(rows.enlarged_row(motions, y), phase, reduction, flow)
        for k in range(2):
            steps = rows.aim(taps, flow[2 * k], flow[2 * k + 1], y, len(first) // width)
            _gather(second if k else first, taps[0], steps, corners)
            _colours(corners, taps, band, warped[k])
        weight, added = rows.enlarged_row(shares, y)[0], rows.enlarged_row(corrections, y)[0]
        for colour in range(colours):
            start, end = warped[0, colour, 0], warped[1, colour, 0]
            for x in range(width):
                start[x] += weight[x] * (end[x] - start[x]) + added[x] * level
        to_pixels(warped[0], band[y - top : y - top + 1], rows.ONE, white)
