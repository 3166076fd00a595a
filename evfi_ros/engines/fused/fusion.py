"""`networks.realtime.fusion`: two warped keyframes and the event integral become one picture."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evfi_ros.engines.fused.convolutions import (
    allocate_blocks,
    allocate_scratch,
    as_planes,
    entry,
    pointwise,
    pointwise_weights,
    residual,
    trunk_weights,
)
from evfi_ros.engines.fused.lanes import LANES, Lanes, interleaved, load, store, window
from evfi_ros.engines.fused.layers import Layers
from evfi_ros.engines.fused.motion import Moment, out_of_view, warp_and_compare
from evfi_ros.engines.fused.planes import Planes, allocate, clamp, clamped, exp, grey, inlined, planes_kernel, widen
from evfi_ros.networks.realtime.constants import BINS

_LEAN, _TRUST, _SIDE, _SHIFT_X, _SHIFT_Y, _SMOOTHING, _OFFSET, _LOG_ERROR = range(8)
_SHARE, _PLAIN, _CORRECTED = range(3)
_BAND = 16  # Rows that go through all the layers together, so that nothing between the layers leaves the cache.
_KEPT = 12  # Rows of the band before, which the later layers have yet to read.


class Fusion:
    """The weights of the last step, and its own memory for keyframes of `shape`."""

    def __init__(self, layers: Layers, count: int, inherited: int, shape: Sequence[int]) -> None:
        bias = (layers / "from_pictures").bias(count)
        self._from_motion = pointwise_weights((layers / "from_motion").matrix(count, inherited)), as_planes(bias)
        self._from_view = as_planes((layers / "from_view").matrix(count, 2).ravel())
        head = (layers / "head").weight(count, 8, 2, 2).reshape(count, -1).T  # A row for each weight of 2x2 pixels.
        self._weights = (
            *trunk_weights(layers, (layers / "from_bins").matrix(count, BINS), 2, 1),
            pointwise_weights(head),
            as_planes((layers / "head").bias(8).repeat(4)),
        )
        colours, height, width = shape
        self._wide, self._inherited = allocate(4, height // 4, width), allocate_blocks(count, height // 4, width // 4)
        self._bands = (
            allocate(2 * colours + 3, _KEPT + _BAND, width),
            allocate_blocks(count, (_KEPT + _BAND) // 2, width // 2),
            allocate_blocks(count, _BAND // 2, width // 2),
            allocate_scratch(count),
            allocate(len(head), 4, width // 2),
            allocate(3, 4, width),
        )
        self.image, self.error = np.zeros(shape, np.float32), allocate(1, height, width)  # Its rows are whole vectors.

    def __call__(
        self,
        keyframes: tuple[Planes, Planes],
        unit: float,
        motion: Planes,
        features: Planes,
        guide: Planes,
        misfit: Planes,
        bins: Planes,
        at: Moment,
    ) -> None:
        widen(motion, self._wide)
        pointwise(features, *self._from_motion, self._inherited)
        _add_view(motion, at.phase, at.right, at.bottom, self._from_view, self._inherited)
        maps = guide, misfit, bins, self._wide, self._inherited
        _fuse(*keyframes, *maps, at.phase, unit, *self._weights, *self._bands, self.image, self.error)


@planes_kernel
def _add_view(motion: Planes, phase: float, right: float, bottom: float, weights: Planes, features: Planes) -> None:
    for y in range(motion.shape[1]):
        for x in range(0, motion.shape[2], LANES):
            first = out_of_view(motion, y, x, -phase, 4, right, bottom)
            second = out_of_view(motion, y, x, 1 - phase, 4, right, bottom)
            for plane in range(len(features)):
                added = first * weights[0, 0, 2 * plane] + second * weights[0, 0, 2 * plane + 1]
                store(features, plane, y, x, load(features, plane, y, x) + added)


@inlined
def _weight(weights: Planes, kind: int, y: int, x: int) -> Lanes:
    plane, row = 4 * kind + 2 * (y & 1), y >> 1 & 3
    return interleaved(load(weights, plane, row, x >> 1), load(weights, plane + 1, row, x >> 1))


@planes_kernel
def _compose(
    warped: Planes,
    guide: Planes,
    misfit: Planes,
    hidden: Planes,
    head: Planes,
    head_bias: Planes,
    start: float,
    unit: float,
    weights: Planes,
    rows: Planes,
    image: Planes,
    error: Planes,
    top: int,
    bottom: int,
) -> None:
    """The head and all that follows it. `weights` and `rows` hold the latest four rows."""
    colours, height, width = image.shape
    first, second = warped[:colours], warped[colours:]
    for ahead in range(top, bottom + (bottom == height)):
        if ahead < height:
            if ahead % 4 == 0:
                pointwise(hidden[:, ahead >> 1 : (ahead >> 1) + 2], head, head_bias, weights[:, ahead >> 1 & 3 :])
            for x in range(0, width, LANES):
                a, guided = grey(first, ahead, x), load(guide, 0, ahead, x)
                share = clamp(_weight(weights, _LEAN, ahead, x) + start, 0.0, 1.0)
                plain = a + share * (grey(second, ahead, x) - a)
                trusted = (_weight(weights, _TRUST, ahead, x) + 0.3) * (guided - plain)
                unexplained = _weight(weights, _SIDE, ahead, x) * load(misfit, 0, ahead, x) * guided * 0.5
                store(rows, _SHARE, ahead & 3, x, share)
                store(rows, _PLAIN, ahead & 3, x, plain)
                store(rows, _CORRECTED, ahead & 3, x, plain + trusted + unexplained)
        if ahead == 0:
            continue
        y = ahead - 1
        for x in range(0, width, LANES):
            left, right = clamped(rows, _CORRECTED, y & 3, x - 1), clamped(rows, _CORRECTED, y & 3, x + 1)
            up, down = (
                load(rows, _CORRECTED, max(y - 1, 0) & 3, x),
                load(rows, _CORRECTED, min(ahead, height - 1) & 3, x),
            )
            here = load(rows, _CORRECTED, y & 3, x)
            shifted = _weight(weights, _SHIFT_X, y, x) * (right - left) + _weight(weights, _SHIFT_Y, y, x) * (down - up)
            smoothed = _weight(weights, _SMOOTHING, y, x) * ((left + right + up + down) * 0.25 - here)
            offset = _weight(weights, _OFFSET, y, x) * (1 / 8)
            correction = here - load(rows, _PLAIN, y & 3, x) + shifted * 0.5 + smoothed + offset
            for colour in range(colours):
                a, b = load(first, colour, y, x), load(second, colour, y, x)
                store(image, colour, y, x, (a + load(rows, _SHARE, y & 3, x) * (b - a) + correction) * unit)
            store(error, 0, y, x, exp(clamp(_weight(weights, _LOG_ERROR, y, x) * 4.0 - 3.0, -8.0, 2.0)) * unit)


@inlined
def _move_up(band: Planes, rows: int, by: int) -> None:
    for plane in range(len(band)):
        for y in range(rows):
            for x in range(0, band.shape[2], LANES):
                store(band, plane, y, x, load(band, plane, y + by, x))


@planes_kernel
def _fuse(
    first: Planes,
    second: Planes,
    guide: Planes,
    misfit: Planes,
    bins: Planes,
    wide: Planes,
    inherited: Planes,
    phase: float,
    unit: float,
    from_pictures: Planes,
    from_bins: Planes,
    body: Planes,
    biases: Planes,
    head: Planes,
    head_bias: Planes,
    full_band: Planes,
    entry_band: Planes,
    hidden_band: Planes,
    scratch: Planes,
    weights: Planes,
    rows: Planes,
    image: Planes,
    error: Planes,
) -> None:
    """Each layer runs a few rows behind the one before, whose lower neighbours it needs."""
    height, share = image.shape[1], min(max(phase, 0.1), 0.9)
    for top in range(0, height + _BAND, _BAND):
        full = window(full_band, top - _KEPT, height)
        warped, pictures = full[:-3], full[-3:]
        start, end = top, min(top + _BAND, height)
        warp_and_compare(first, second, guide, wide, phase, 1, 1 / unit, share, -4, warped, pictures, start, end)

        entered = window(entry_band, (top - _KEPT) // 2, height // 2)
        start, end = max(top - 4, 0) // 2, min(top + _BAND - 4, height) // 2
        entry(pictures, misfit, from_pictures, bins, from_bins, inherited, scratch, entered, start, end)

        hidden = window(hidden_band, (top - 8) // 2, height // 2)
        start, end = max(top - 8, 0), min(top + _BAND - 8, height)
        residual(entered, body, biases, 0, scratch, hidden, start // 2, end // 2)
        _compose(warped, guide, misfit, hidden, head, head_bias, share, unit, weights, rows, image, error, start, end)

        _move_up(full_band, _KEPT, _BAND)
        _move_up(entry_band[:, 1:], _KEPT // 2 - 3, _BAND // 2)
