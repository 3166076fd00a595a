"""The event double integral (Pan et al., CVPR 2019), row by row and in linear light."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.items import Array, Events, Size
from evfi_ros.networks.realtime.constants import BINS
from evfi_ros.shutter.timing import Shutter

LEAST_MATCH = 0.45
_MOST_GAIN = np.float32(3000)  # Of the light, so that a hot pixel cannot overflow.
_SLOPE_SHARE = 1 / 4  # Of the shutter's reach: the time before and after the instant that gives the slope.


@dataclass(frozen=True)
class Response:
    """How a camera's levels follow the events.

    Attributes:
        darker: The step of one event, in the log of the level.
        brighter: Likewise.
        gamma: The power that turns levels into light, which is what an exposure averages.
        dark: Added to a level before the logarithm, as a share of the mean level.
        match: How well the events explain the change between frames: from 0 to 1.
        misfit: The share of that change's energy that these figures leave unexplained.
    """

    darker: float = -0.2
    brighter: float = 0.2
    gamma: float = 1.5
    dark: float = 0.1
    match: float = 0.0
    misfit: float = 1.0

    @property
    def step(self) -> float:
        return (self.brighter - self.darker) / 2

    @property
    def is_usable(self) -> bool:
        return self.match >= LEAST_MATCH


class Integral(NamedTuple):
    """Maps for one frame.

    Attributes:
        log_gain: From the frame's levels to those at its stamp.
        slope: Brighter minus darker events close to the stamp.
        activity: The events between the stamp and the exposure's ends.
        bins: Brighter minus darker events in equal parts of that time, at half size.
    """

    log_gain: Array
    slope: Array
    activity: Array
    bins: Array


def double_integral(
    events: Events, t: int, shutter: Shutter, response: Response, size: Size, reduction: int, shape: tuple[int, int]
) -> Integral:
    """Return maps of that `shape`, whose pixels are the mean of `reduction` x `reduction` of a frame's of `size`."""
    t, weight = t + shutter.lag, 1 / reduction**2
    window = events.between(t - shutter.reach, t + shutter.reach)
    columns, rows = (np.arange(side - side % reduction, dtype=np.uint32) // reduction for side in size)
    closes = shutter.row_times(size[1]) + shutter.exposure / 2
    starts, ends = np.minimum(closes - shutter.exposure, 0), np.maximum(closes, 0)
    times = np.stack([starts, ends, closes, BINS / (ends - starts + 1)], axis=1).astype(np.float32)
    factors = np.exp(np.array([response.darker, response.brighter]) * response.gamma * weight).astype(np.float32)
    state, slope = np.ones((*shape, 4), np.float32), np.zeros(shape, np.float32)
    bins = np.zeros((BINS, -(-shape[0] // 2), shape[1] // 2), np.float32)
    figures = np.array([1 / max(shutter.exposure, 1), 1 / max(shutter.reach * _SLOPE_SHARE, 1), weight], np.float32)
    _integrate(*window.columns, t, columns, rows, times, factors, figures, state, slope, bins)
    log_gain = np.log(state[..., 1] / np.maximum(state[..., 2], 1 / _MOST_GAIN)) / np.float32(response.gamma)
    return Integral(log_gain, slope, state[..., 3] - 1, bins)


@kernel
def _integrate(
    t: Array,
    x: Array,
    y: Array,
    p: Array,
    stamp: int,
    columns: Array,
    rows: Array,
    times: Array,
    factors: Array,
    figures: Array,
    state: Array,
    slope: Array,
    bins: Array,
) -> None:
    """A pixel's `state`, in one cache line: its light now, at the stamp and over the exposure, and 1 + its events."""
    (per_exposure, per_nearby, weight), zero, one = figures, np.float32(0), np.float32(1)
    for i in range(len(t)):
        if x[i] >= len(columns) or y[i] >= len(rows):
            continue
        column, row, brighter, now = columns[x[i]], rows[y[i]], np.uint8(p[i] & 1), np.float32(t[i] - stamp)
        sign, start = np.float32(2 * np.int32(brighter) - 1) * weight, times[y[i], 0]
        nearness = one - abs(now) * per_nearby
        if nearness > 0:
            slope[row, column] += sign * nearness
        if start <= now < times[y[i], 1]:
            before = state[row, column, 0]
            after = state[row, column, 0] = min(max(before * factors[brighter], one / _MOST_GAIN), _MOST_GAIN)
            if now < 0:
                state[row, column, 1] = after
            state[row, column, 2] += (after - before) * min(max((times[y[i], 2] - now) * per_exposure, zero), one)
            state[row, column, 3] += weight
            part = min(np.uint32(np.int32((now - start) * times[y[i], 3])), np.uint32(BINS - 1))
            bins[np.uint32(part), np.uint32(row >> 1), np.uint32(column >> 1)] += sign
