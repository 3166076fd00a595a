"""Between the sensor's pixels and the output's: for sums of events, and for single ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np

from evfi_ros.align.geometry import Calibration, View, pixel_centres, transform
from evfi_ros.align.routing import Routing, nearest
from evfi_ros.compiled import kernel
from evfi_ros.events.grid import Grid
from evfi_ros.items import Array, Events, Size

_FAR = 2**15  # Pixels: outside any picture.
_STEP = 4
_FINER = 1.1  # Sensor pixels on a side of an output pixel.


def _as_map(move: Callable[[Array], Array], size: Size) -> Array:
    """Return where each pixel goes. Lenses are smooth and slow to work out, so most pixels are interpolated."""
    width, height = (-(-side // _STEP) + 2 for side in size)
    points = move((pixel_centres((width, height)) - 0.5) * _STEP - 0.5)
    coarse = np.nan_to_num(points, nan=-_FAR).clip(-_FAR, _FAR).astype(np.float32).reshape(height, width, 2)
    return cv2.resize(coarse, None, fx=_STEP, fy=_STEP)[_STEP:, _STEP:][: size[1], : size[0]].copy()


def _shrunk(maps: Array, factor: int) -> Array:
    """Return the means of blocks."""
    height, width = (max(side // factor, 1) for side in maps.shape[:2])
    return cv2.resize(maps[: height * factor, : width * factor], (width, height), interpolation=cv2.INTER_AREA)


def _padded(maps: Array, shape: tuple[int, int], value: float) -> Array:
    room = 0, shape[0] - maps.shape[0], 0, shape[1] - maps.shape[1]
    return cv2.copyMakeBorder(maps, *room, cv2.BORDER_CONSTANT, value=(value, value))


def _step(sources: Array) -> float:
    """Return how far apart the sources of neighbouring pixels usually are."""
    return float(np.median(np.hypot(*np.diff(sources[::4], axis=1, append=sources[::4, -1:])[:, ::4].T)))


@kernel
def _mark(fired: Array, x: Array, y: Array) -> None:
    for i in range(len(x)):
        if y[i] < fired.shape[0] and x[i] < fired.shape[1]:
            fired[y[i], x[i]] = 1


class PixelMap:
    """Each part is worked out when it is first needed."""

    def __init__(self, calibration: Calibration, event_size: Size, view: View) -> None:
        self._calibration, self._event_size, self._view = calibration, event_size, view
        self._grids: dict[tuple[int, tuple[int, int]], Grid] = {}

    @cached_property
    def _sources(self) -> Array:
        """Where each output pixel lies on the sensor."""
        to_frame = np.linalg.inv(self._view.matrix)
        return _as_map(lambda points: self._calibration.event_pixels(transform(to_frame, points)), self._view.size)

    @cached_property
    def _places(self) -> Array:
        """Where each sensor pixel lies in the output."""
        to_output = self._view.matrix
        return _as_map(lambda points: transform(to_output, self._calibration.frame_pixels(points)), self._event_size)

    @cached_property
    def _routing(self) -> Routing:
        return Routing(self._places, self._sources, inverted=self._calibration.inverted)

    @cached_property
    def coverage(self) -> Array:
        """The output pixels that the sensor sees."""
        return (nearest(self._sources, self._event_size) >= 0).reshape(self._view.size[::-1])

    def note_fired(self, events: Events) -> None:
        self._routing.note_fired(events)

    def fired(self, events: Events) -> Array | None:
        """Return which sensor pixels have fired, now with these events, if the sensor is finer than the output."""
        if self._fired is not None:
            _mark(self._fired, events.x, events.y)
        return None if self._fired is None else self._fired.copy()

    @cached_property
    def _fired(self) -> Array | None:
        return np.zeros(self._event_size[::-1], np.uint8) if _step(self._sources) > _FINER else None

    def __call__(self, events: Events) -> Events:
        return self._routing(events)

    @cached_property
    def heights(self) -> Array:
        """For each sensor pixel: from 0 at the output's top to 1 at its bottom."""
        return ((self._places[..., 1] + 0.5) / self._view.size[1]).clip(0, 1)

    def grid(self, reduction: int, shape: tuple[int, int]) -> Grid:
        """Return the grid for a working size of that `shape`."""
        if (reduction, shape) not in self._grids:
            self._grids[reduction, shape] = self._grid(reduction, shape)
        return self._grids[reduction, shape]

    def _grid(self, reduction: int, shape: tuple[int, int]) -> Grid:
        sources, size = _shrunk(self._sources, reduction), self._event_size
        cell = int(np.clip(round(_step(sources)), 1, min(size)))
        height, width = (side // cell + side // cell % 2 for side in size[::-1])
        heights = _padded(_shrunk(self.heights, cell), (height, width), 0)
        sources = _padded((sources + 0.5) / cell - 0.5, shape, -_FAR)
        return Grid(size, cell, (height, width), heights, sources, self._calibration.inverted)

    def shifted(self, there: Array, back: Array, region: int) -> PixelMap:
        """Return this map with each `region` x `region` sensor pixels moved.

        Args:
            there: By how many output pixels (x, y) the events of each region move.
            back: For the output pixels that this map has in each region: by how many sensor pixels their source does,
                or NaN if the sensor does not see them.
            region: See above.
        """
        return _Shifted(self, there, back, region) if there.any() else self

    def inner_box(self) -> tuple[int, int, int, int] | None:
        """Return a large box in which every pixel is covered."""
        left, top, (bottom, right) = 0, 0, self.coverage.shape
        while left < right and top < bottom:
            box = self.coverage[top:bottom, left:right]
            sides = [box[:, 0].mean(), box[0].mean(), box[:, -1].mean(), box[-1].mean()]
            if min(sides) == 1:
                return left, top, right - left, bottom - top
            worst = int(np.argmin(sides))
            left, top, right, bottom = (
                left + (worst == 0),
                top + (worst == 1),
                right - (worst == 2),
                bottom - (worst == 3),
            )
        return None


class _Shifted(PixelMap):
    def __init__(self, base: PixelMap, there: Array, back: Array, region: int) -> None:
        super().__init__(base._calibration, base._event_size, base._view)
        self._base, self._there, self._back, self._region = base, there, np.nan_to_num(back, nan=-2 * _FAR), region
        self.heights = base.heights

    def _moved(self, sources: Array, cell: int) -> Array:
        places = (sources + 0.5) * (cell / self._region) - 0.5
        return sources + cv2.remap(self._back / cell, places, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)

    @cached_property
    def _sources(self) -> Array:
        return self._moved(self._base._sources, 1)

    @cached_property
    def _routing(self) -> Routing:
        return self._base._routing.shifted(np.rint(self._there).astype(np.int32), self._region)

    def _grid(self, reduction: int, shape: tuple[int, int]) -> Grid:
        grid = self._base.grid(reduction, shape)
        assert grid.sources is not None
        return replace(grid, sources=self._moved(grid.sources, grid.cell))
