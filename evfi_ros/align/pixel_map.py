"""Moving events to the output's pixels, through a lookup table."""

from __future__ import annotations

import copy
from typing import Any

import cv2
import numpy as np

from evfi_ros.align.geometry import Calibration, View, pixel_centres, transform
from evfi_ros.compiled import kernel
from evfi_ros.events.sums import Routing
from evfi_ros.items import Array, Events, Size, empty_columns


def _nearest(points: Array, size: Size) -> Array:
    """Return the number of the pixel at each point, or -1 outside the picture."""
    x, y = np.rint(points).T
    return np.where((x >= 0) & (x < size[0]) & (y >= 0) & (y < size[1]), y * size[0] + x, -1).astype(np.int32)


class PixelMap:
    """Each output pixel hears the average of the sensor pixels that fall on it, or else the nearest one.

    So whether the sensor is coarser or finer, no output pixel is left out and none hears more than its
    neighbours: no holes and no moiré. Sensor pixels that have never fired are left out of the average.
    """

    def __init__(self, calibration: Calibration, event_size: Size, view: View) -> None:
        in_frame = transform(np.linalg.inv(view.matrix), pixel_centres(view.size))
        nearest_source = _nearest(calibration.event_pixels(in_frame), event_size)
        target = _nearest(transform(view.matrix, calibration.frame_pixels(pixel_centres(event_size))), view.size)
        self.coverage = (nearest_source >= 0).reshape(view.size[::-1])

        sources = np.flatnonzero((target >= 0) & (nearest_source[target] >= 0))
        unheard = np.flatnonzero((nearest_source >= 0) & (np.bincount(target[sources], minlength=len(in_frame)) == 0))
        sources, targets = np.r_[sources, nearest_source[unheard]], np.r_[target[sources], unheard]
        places = np.column_stack(np.divmod(targets[np.argsort(sources, kind="stable")], view.size[0])[::-1])
        starts = np.r_[0, np.bincount(sources, minlength=len(target)).cumsum()].astype(np.uint32)
        voices = np.zeros(view.size[::-1], np.int32)
        self.routing = Routing(starts, places.astype(np.uint16), voices, *event_size, int(calibration.inverted))
        self._has_fired = np.zeros(len(target), np.bool_)

    def enlist(self, events: Events) -> None:
        """Count the sensor pixels that fire for the first time, from now on."""
        _enlist(events.x, events.y, self._has_fired, *self.routing[:-1])

    def __call__(self, events: Events) -> Events:
        routing = self.routing._replace(voices=self.routing.voices.copy())
        t, x, y, p = empty_columns(_enlist(events.x, events.y, self._has_fired.copy(), *routing[:-1]))
        table: tuple[Any, ...] = routing
        count = _average(*events.columns, t, x, y, p, *table)
        return Events.trusted(t[:count], x[:count], y[:count], p[:count])

    def shifted(self, shifts: Array, region: int) -> PixelMap:
        """Return this map with the events of each `region` x `region` sensor pixels moved by its output pixels."""
        if not shifts.any():
            return self
        moved, old = copy.copy(self), self.routing
        starts, targets, voices = np.empty_like(old.starts), np.empty_like(old.targets), np.zeros_like(old.voices)
        reached = np.zeros(old.voices.shape, np.uint8)
        _shift(old.starts, old.targets, old.width, self._has_fired, shifts, region, starts, targets, voices, reached)
        moved.routing, moved._has_fired = (
            old._replace(starts=starts, targets=targets, voices=voices),
            self._has_fired.copy(),
        )
        moved.coverage = cv2.morphologyEx(reached, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)).view(bool)
        return moved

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


@kernel
def _shift(
    old_starts: Array, old_targets: Array, width: int, has_fired: Array, shifts: Array, region: int, *result: Any
) -> None:
    (starts, targets, voices, reached), count = result, np.uint32(0)
    columns = np.minimum(np.arange(width) // region, shifts.shape[1] - 1).astype(np.uint32)
    for y in range(len(has_fired) // width):
        row = shifts[min(y // region, len(shifts) - 1)]
        for x in range(width):
            source = np.uint32(y * width + x)
            starts[source] = count
            for k in range(old_starts[source], old_starts[source + 1]):
                across = np.uint32(np.int32(old_targets[k, 0]) + row[columns[x], 0])
                down = np.uint32(np.int32(old_targets[k, 1]) + row[columns[x], 1])
                if across < voices.shape[1] and down < voices.shape[0]:
                    targets[count, 0], targets[count, 1], reached[down, across] = across, down, 1
                    voices[down, across] += has_fired[source]
                    count += np.uint32(1)
    starts[-1] = count


@kernel
def _enlist(
    x: Array, y: Array, has_fired: Array, starts: Array, targets: Array, voices: Array, width: int, height: int
) -> int:
    """Return the most events that these can become."""
    total = 0
    for i in range(len(x)):
        if x[i] < width and y[i] < height:
            source = y[i] * width + x[i]
            total += starts[source + 1] - starts[source]
            if not has_fired[source]:
                has_fired[source] = True
                for k in range(starts[source], starts[source + 1]):
                    voices[targets[k, 1], targets[k, 0]] += 1
    return total


@kernel
def _average(
    t: Array,
    x: Array,
    y: Array,
    p: Array,
    new_t: Array,
    new_x: Array,
    new_y: Array,
    new_p: Array,
    starts: Array,
    targets: Array,
    voices: Array,
    width: int,
    height: int,
    inverted: int,
) -> int:
    """Let an output pixel fire whenever the mean of its sensor pixels' events has moved by one."""
    heard, count = np.zeros_like(voices), 0
    for i in range(len(t)):
        if x[i] < width and y[i] < height:
            source, brighter = y[i] * width + x[i], p[i] ^ inverted
            sign = 2 * brighter - 1
            for k in range(starts[source], starts[source + 1]):
                target = targets[k, 1], targets[k, 0]
                heard[target] += sign
                if 2 * sign * heard[target] > voices[target]:
                    heard[target] -= sign * voices[target]
                    new_y[count], new_x[count] = target
                    new_t[count], new_p[count] = t[i], brighter
                    count += 1
    return count
