"""What alignment rests on: between two frames, events add up to the change in log brightness."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.items import MILLISECOND, Array, Events, Size
from evfi_ros.pixels import block_means

REACH = 60 * MILLISECOND  # The largest lag, either way, that is looked for.
SHORTEST_INTERVAL = 20 * MILLISECOND
_DARK = 0.15  # Of the mean brightness.
_CLIPPED = 0.98
_MOVED = 0.08  # In log brightness.
LIVELY = 0.02  # A `liveliness` that no noise gives, and that events must show.


@dataclass(frozen=True, eq=False)
class Evidence:
    """Two pictures, their times on the event sensor's clock, and the events from `REACH` before to `REACH` after."""

    first: Array
    second: Array
    start: int
    end: int
    events: Events
    white: int

    @property
    def frame_size(self) -> Size:
        return self.first.shape[1], self.first.shape[0]

    def change(self, cell: int) -> tuple[Array, Array]:
        """Return the change in log brightness in cells of that many pixels, and where neither picture is clipped."""
        first, second = (block_means(image, cell) for image in (self.first, self.second))
        dark = _DARK * float(first.mean() + second.mean()) / 2 + 0.5 * self.white / 255
        change = cv2.log((second + dark) / (first + dark))
        usable = np.maximum(first, second) < _CLIPPED * self.white
        # The median is what a step in exposure added.
        return (change - np.median(change[::4, ::4])) * usable, usable

    @cached_property
    def liveliness(self) -> float:
        """The share of the picture in which something moves."""
        return float((np.abs(self.change(max(self.frame_size[0] // 100, 1))[0]) > _MOVED).mean())

    def sums(self, lag: float, size: Size, cell: int) -> Array:
        """Return brighter minus darker events in cells, if they come `lag` nanoseconds late."""
        grid = np.zeros((max(size[1] // cell, 1), max(size[0] // cell, 1)), np.float32)
        window = self.events.between(self.start + round(lag), self.end + round(lag))
        _add(grid, window.x, window.y, window.p, cell)
        # A hot pixel must not outweigh the scene.
        return np.clip(grid, -6 * cell * cell, 6 * cell * cell)


@kernel
def _add(grid: Array, x: Array, y: Array, p: Array, cell: int) -> None:
    per_pixel = np.float32(1 / cell)
    for i in range(len(x)):
        # Multiplying is several times as fast as dividing.
        row, column = np.uint32((y[i] + np.float32(0.5)) * per_pixel), np.uint32((x[i] + np.float32(0.5)) * per_pixel)
        if row < grid.shape[0] and column < grid.shape[1]:
            grid[row, column] += np.float32(2 * np.int32(p[i]) - 1)
