"""The event double integral (Pan et al., CVPR 2019), row by row and in linear light."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.events.grid import Grid
from evfi_ros.items import Array, Columns, Events
from evfi_ros.networks.realtime.constants import BINS
from evfi_ros.shutter.timing import Shutter

LEAST_MATCH = 0.45
_BLOCK = 1024  # Events.
_LEAST_GAIN, _MOST_GAIN = np.float32(1 / 3000), np.float32(3000)  # Of the light, so that a hot pixel cannot overflow.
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
    delays = np.asarray(shutter.delays(grid.heights) if shutter.readout else [[0]], np.float32)
    factors = np.exp(np.array([response.darker, response.brighter]) * response.gamma * weight).astype(np.float32)
    state, slope = np.ones((*shape, 4), np.float32), np.zeros(shape, np.float32)
    bins = np.zeros((BINS, -(-shape[0] // 2), -(-shape[1] // 2)), np.float32)
    figures = np.array([shutter.exposure, 1 / max(shutter.reach * _SLOPE_SHARE, 1), weight], np.float32)
    window = events.between(t - shutter.reach, t + shutter.reach).columns
    gain, activity = _integrate(window, t, grid.inverted, *grid.lookup, delays, factors, figures, state, slope, bins)
    return Integral(np.log(gain, out=gain) * np.float32(1 / response.gamma), slope, activity, bins)


@kernel
def _time_in_exposure(t: Array, stamp: int, figures: Array, times: Array, parts: Array) -> None:
    """Work out the weights of events apart from using them, so that this vectorises.

    `times` brings each one's delay, and takes what is left of the exposure after it and its nearness to the stamp.
    `parts` takes its bin, or `BINS` if it is outside them.
    """
    (exposure, per_nearby, _), zero, one = figures, np.float32(0), np.float32(1)
    per_exposure, left, nearness = one / max(exposure, one), times[0], times[1]
    for i in range(len(t)):
        now, closes = np.float32(t[i] - stamp), left[i] + exposure / np.float32(2)
        start, end = min(closes - exposure, zero), max(closes, zero)
        part = min(np.int32((now - start) * np.float32(BINS) / (end - start + one)), np.int32(BINS - 1))
        parts[i] = part if (start <= now) & (now < end) else BINS
        left[i], nearness[i] = min(max((closes - now) * per_exposure, zero), one), one - abs(now) * per_nearby


@kernel
def _integrate(
    events: Columns,
    stamp: int,
    inverted: bool,
    columns: Array,
    rows: Array,
    delays: Array,
    factors: Array,
    figures: Array,
    state: Array,
    slope: Array,
    bins: Array,
) -> tuple[Array, Array]:
    """A pixel's `state`, in one cache line: its light now, at the stamp and over the exposure, and 1 + its events."""
    times, parts, weight = np.zeros((2, _BLOCK), np.float32), np.empty(_BLOCK, np.uint8), figures[2]
    last_x, last_y = np.uint32(len(columns) - 1), np.uint32(len(rows) - 1)
    last_column, signs = np.uint32(delays.shape[1] - 1), np.array([-weight, weight])
    for first in range(0, len(events[0]) * (min(len(columns), len(rows)) > 0), _BLOCK):
        block = slice(first, first + _BLOCK)
        t, x, y, p = events[0][block], events[1][block], events[2][block], events[3][block]
        times[0] = delays[0, 0]
        for i in range(len(t) * (len(delays) > 1)):
            times[0, i] = delays[rows[min(y[i], last_y)], min(columns[min(x[i], last_x)], last_column)]
        _time_in_exposure(t, stamp, figures, times, parts)
        for i in range(len(t)):
            if x[i] > last_x or y[i] > last_y:
                continue
            column, row, brighter = columns[x[i]], rows[y[i]], np.uint8((p[i] ^ inverted) & 1)
            if times[1, i] > 0:
                slope[row, column] += signs[brighter] * times[1, i]
            if parts[i] < BINS:
                before = state[row, column, 0]
                after = state[row, column, 0] = min(max(before * factors[brighter], _LEAST_GAIN), _MOST_GAIN)
                if t[i] < stamp:
                    state[row, column, 1] = after
                state[row, column, 2] += (after - before) * times[0, i]
                state[row, column, 3] += weight
                bins[parts[i], np.uint32(row >> 1), np.uint32(column >> 1)] += signs[brighter]
    gain, activity, flat = np.empty_like(slope), np.empty_like(slope), state.ravel()
    gains, counts = gain.ravel(), activity.ravel()
    for i in range(len(gains)):
        gains[i], counts[i] = flat[4 * i + 1] / max(flat[4 * i + 2], _LEAST_GAIN), flat[4 * i + 3] - np.float32(1)
    return gain, activity
