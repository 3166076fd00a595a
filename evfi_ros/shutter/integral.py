"""The event double integral (Pan et al., CVPR 2019), row by row and in linear light."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.events.grid import Grid
from evfi_ros.items import Array, Events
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


def double_integral(events: Events, t: int, shutter: Shutter, response: Response, grid: Grid) -> Integral:
    """Return maps of the `grid`'s cells."""
    t, weight, shape = t + shutter.lag, 1 / grid.cell**2, grid.shape
    window, (columns, rows) = events.between(t - shutter.reach, t + shutter.reach), grid.lookup
    closes = shutter.delays(grid.heights if shutter.readout else grid.heights[:, :1]) + shutter.exposure / 2
    starts, ends = np.minimum(closes - shutter.exposure, 0), np.maximum(closes, 0)
    times = np.stack([starts, ends, closes, BINS / (ends - starts + 1)], axis=2).astype(np.float32)
    factors = np.exp(np.array([response.darker, response.brighter]) * response.gamma * weight).astype(np.float32)
    state, slope = np.ones((*shape, 4), np.float32), np.zeros(shape, np.float32)
    bins = np.zeros((BINS, -(-shape[0] // 2), shape[1] // 2), np.float32)
    figures = np.array([1 / max(shutter.exposure, 1), 1 / max(shutter.reach * _SLOPE_SHARE, 1), weight], np.float32)
    _integrate(*window.columns, t, grid.inverted, columns, rows, times, factors, figures, state, slope, bins)
    log_gain = np.log(state[..., 1] / np.maximum(state[..., 2], 1 / _MOST_GAIN)) / np.float32(response.gamma)
    return Integral(log_gain, slope, state[..., 3] - 1, bins)


@kernel
def _integrate(
    t: Array,
    x: Array,
    y: Array,
    p: Array,
    stamp: int,
    inverted: bool,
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
        column, row, brighter, now = (
            columns[x[i]],
            rows[y[i]],
            np.uint8((p[i] ^ inverted) & 1),
            np.float32(t[i] - stamp),
        )
        across = min(column, np.uint32(times.shape[1] - 1))
        sign, start = np.float32(2 * np.int32(brighter) - 1) * weight, times[row, across, 0]
        nearness = one - abs(now) * per_nearby
        if nearness > 0:
            slope[row, column] += sign * nearness
        if start <= now < times[row, across, 1]:
            before = state[row, column, 0]
            after = state[row, column, 0] = min(max(before * factors[brighter], one / _MOST_GAIN), _MOST_GAIN)
            if now < 0:
                state[row, column, 1] = after
            state[row, column, 2] += (after - before) * min(
                max((times[row, across, 2] - now) * per_exposure, zero), one
            )
            state[row, column, 3] += weight
            part = min(np.uint32(np.int32((now - start) * times[row, across, 3])), np.uint32(BINS - 1))
            bins[np.uint32(part), np.uint32(row >> 1), np.uint32(column >> 1)] += sign
