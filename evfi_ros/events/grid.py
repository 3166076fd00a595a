"""The cells in which events are summed, and the way from those to the working size."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from evfi_ros.items import Array, Size
from evfi_ros.pixels import to_grey

_LEAST_SHARE = np.float32(0.25)


@dataclass(frozen=True, eq=False)
class Grid:
    """Events are summed where the sensor has them, and the sums are resampled.

    Moving each event to the nearest pixel instead would be up to half a pixel off, which costs up to 2 dB.

    Attributes:
        size: The sensor's.
        cell: Its pixels on a side of one cell.
        shape: Of the maps of cells, which may be padded. For `EventSums` both sides are even.
        heights: For each cell, or each row of them: from 0 at the picture's top to 1 at its bottom.
        sources: For each working pixel its place (x, y) among the cells, unless those are the working pixels.
        inverted: The sensor reports darker as brighter.
        gain: For each working pixel, by which it makes up for sensor pixels that never fire.
    """

    size: Size
    cell: int
    shape: tuple[int, int]
    heights: Array
    sources: Array | None = None
    inverted: bool = False
    gain: Array | None = None

    @classmethod
    def in_place(cls, size: Size, reduction: int, shape: tuple[int, int]) -> Grid:
        """Return the grid for events that are on the pixels of a picture of that `size`."""
        heights = (np.arange(shape[0], dtype=np.float32)[:, None] + 0.5) * (reduction / size[1])
        return cls(size, reduction, shape, np.minimum(heights, 1))

    @cached_property
    def lookup(self) -> tuple[Array, Array]:
        """The column of cells for each x, and the row for each y."""
        columns, rows = (np.arange(side - side % self.cell, dtype=np.uint32) // self.cell for side in self.size)
        return columns, rows

    @cached_property
    def _sources_at_half_size(self) -> Array:
        return cv2.resize(self.sources, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) / 2 - 0.25

    def resampled(self, maps: Array) -> Array:
        """Return maps of the cells at the working size, or those of 2x2 cells at half of it."""
        if self.sources is None:
            return maps
        sources = self.sources if maps.shape[1:] == self.shape else self._sources_at_half_size
        result = np.empty((len(maps), *sources.shape[:2]), np.float32)
        for given, wanted in zip(maps, result, strict=True):
            cv2.remap(given, sources, None, cv2.INTER_LINEAR, wanted)
        if self.gain is not None:
            result *= self.gain if sources is self.sources else cv2.resize(self.gain, sources.shape[1::-1])
        return result

    def with_only(self, fired: Array) -> Grid:
        """Return the grid that averages only the sensor pixels that have `fired`. The others would leave a moiré."""
        to_grey(fired, 1, self.cell, np.float32(1), shares := np.empty(self.shape, np.float32))
        return replace(self, gain=1 / np.maximum(self.resampled(shares[None])[0], _LEAST_SHARE))
