"""Moving single events to the output's pixels, through a lookup table."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.items import Array, Events, Size, empty_columns


def nearest(points: Array, size: Size) -> Array:
    """Return the number of the pixel at each point, or -1 outside the picture."""
    x, y = np.rint(points.reshape(-1, 2)).clip(-1, 2**15).astype(np.int32).T
    return np.where((x >= 0) & (x < size[0]) & (y >= 0) & (y < size[1]), y * size[0] + x, -1)


class Routing:
    """Each output pixel takes the average of the sensor pixels that fall on it, or else the nearest one.

    So whether the sensor is coarser or finer, no output pixel is left out and none gets more than its
    neighbours: no holes and no moiré. Sensor pixels that have never fired are left out of the average.

    The sensor pixel with the number `n` goes to `_targets[_starts[n]:_starts[n + 1]]`, which are (x, y), and is one
    of `_averaged[y, x]` there.

    Args:
        places: Where each sensor pixel lies in the output.
        sources: Where each output pixel lies on the sensor.
        inverted: The sensor reports darker as brighter.
    """

    def __init__(self, places: Array, sources: Array, *, inverted: bool) -> None:
        self._size, size, self._inverted = places.shape[1::-1], sources.shape[1::-1], int(inverted)
        nearest_source, target = nearest(sources, self._size), nearest(places, size)
        landing = np.flatnonzero((target >= 0) & (nearest_source[target] >= 0))
        left_out = np.flatnonzero(
            (nearest_source >= 0) & (np.bincount(target[landing], None, len(nearest_source)) == 0)
        )
        origins, targets = np.r_[landing, nearest_source[left_out]], np.r_[target[landing], left_out]
        rows, columns = np.divmod(targets[np.argsort(origins, kind="stable")], size[0])
        self._targets = np.column_stack([columns, rows]).astype(np.uint16)
        self._starts = np.r_[0, np.bincount(origins, minlength=len(target)).cumsum()].astype(np.uint32)
        self._averaged, self._has_fired = np.zeros(size[::-1], np.int32), np.zeros(len(target), np.bool_)

    def note_fired(self, events: Events) -> None:
        """Count the sensor pixels that fire for the first time, from now on."""
        _note_fired(events.x, events.y, self._has_fired, self._starts, self._targets, self._averaged, *self._size)

    def __call__(self, events: Events) -> Events:
        table: tuple[Any, ...] = self._starts, self._targets, self._averaged.copy(), *self._size
        t, x, y, p = empty_columns(_note_fired(events.x, events.y, self._has_fired.copy(), *table))
        count = _average(*events.columns, t, x, y, p, self._inverted, *table)
        return Events.trusted(t[:count], x[:count], y[:count], p[:count])

    def shifted(self, shifts: Array, region: int) -> Routing:
        """Return this table with each `region` x `region` sensor pixels moved by whole output pixels."""
        moved = copy.copy(self)
        moved._starts, moved._targets = np.empty_like(self._starts), np.empty_like(self._targets)
        moved._averaged, moved._has_fired = np.zeros_like(self._averaged), self._has_fired.copy()
        table = moved._starts, moved._targets, moved._averaged
        _shift(self._starts, self._targets, self._size[0], self._has_fired, shifts, region, *table)
        return moved


@kernel
def _shift(
    old_starts: Array, old_targets: Array, width: int, has_fired: Array, shifts: Array, region: int, *result: Any
) -> None:
    (starts, targets, averaged), count = result, np.uint32(0)
    columns = np.minimum(np.arange(width) // region, shifts.shape[1] - 1).astype(np.uint32)
    for y in range(len(has_fired) // width):
        row = shifts[min(y // region, len(shifts) - 1)]
        for x in range(width):
            source = np.uint32(y * width + x)
            starts[source] = count
            for k in range(old_starts[source], old_starts[source + 1]):
                across = np.uint32(np.int32(old_targets[k, 0]) + row[columns[x], 0])
                down = np.uint32(np.int32(old_targets[k, 1]) + row[columns[x], 1])
                if across < averaged.shape[1] and down < averaged.shape[0]:
                    targets[count, 0], targets[count, 1] = across, down
                    averaged[down, across] += has_fired[source]
                    count += np.uint32(1)
    starts[-1] = count


@kernel
def _note_fired(
    x: Array, y: Array, has_fired: Array, starts: Array, targets: Array, averaged: Array, width: int, height: int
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
                    averaged[targets[k, 1], targets[k, 0]] += 1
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
    inverted: int,
    starts: Array,
    targets: Array,
    averaged: Array,
    width: int,
    height: int,
) -> int:
    """Let an output pixel fire whenever the mean of its sensor pixels' events has moved by one."""
    sums, count = np.zeros_like(averaged), 0
    for i in range(len(t)):
        if x[i] < width and y[i] < height:
            source, brighter = y[i] * width + x[i], p[i] ^ inverted
            sign = 2 * brighter - 1
            for k in range(starts[source], starts[source + 1]):
                target = targets[k, 1], targets[k, 0]
                sums[target] += sign
                if 2 * sign * sums[target] > averaged[target]:
                    sums[target] -= sign * averaged[target]
                    new_y[count], new_x[count] = target
                    new_t[count], new_p[count] = t[i], brighter
                    count += 1
    return count
