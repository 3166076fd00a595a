"""The published networks' voxel grids. They are filled in place; events outside add nothing."""

from __future__ import annotations

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.items import Array, Events, Size

_RUN = 512


def fill_voxels(grid: Array, events: Events, size: Size, *, reverse: bool = False, least_span: int = 0) -> Array:
    """Add the papers' voxel grid: signs shared linearly between bins that span the first event to the last.

    Args:
        grid: Bins x H x W, which may be padded beyond `size`.
        events: Sorted by time.
        size: The picture's (width, height).
        reverse: Play the events backwards, which also negates them.
        least_span: The shortest span to divide by, in nanoseconds. With a span of 0 nothing is added.
    """
    if len(events) and (span := max(int(events.t[-1] - events.t[0]), least_span)):
        _spread(grid, *events.columns, *size, span, reverse)
    return grid


def count_window(grid: Array, events: Events, size: Size, start: int, end: int) -> None:
    """Count the darker events into the first half of the bins, and the brighter ones into the second.

    Each half runs from `start` to `end`, which is backwards if `end` is the earlier.
    """
    if len(window := events.between(min(start, end), max(start, end))):
        _count(grid, *window.columns, *size, start, end - start)


@kernel
def _count(grid: Array, t: Array, x: Array, y: Array, p: Array, width: int, height: int, start: int, span: int) -> None:
    bins = len(grid) // 2
    per_nanosecond = bins / span
    for i in range(len(t)):
        if x[i] < width and y[i] < height:
            grid[bins * p[i] + min(int((t[i] - start) * per_nanosecond), bins - 1), y[i], x[i]] += 1


@kernel
def _spread(
    grid: Array, t: Array, x: Array, y: Array, p: Array, width: int, height: int, span: int, reverse: bool
) -> None:
    bins, rows, columns = grid.shape
    plane, origin, flip = np.uint32(rows * columns), t[-1] if reverse else t[0], np.float32(-1 if reverse else 1)
    per_nanosecond, last = flip * np.float32((bins - 1) / span), np.float32(bins - 2)
    cells, later_cells = grid.reshape(-1), grid.reshape(-1)[plane:]
    places, signs, shares = np.empty(_RUN, np.uint32), np.empty(_RUN, np.float32), np.empty(_RUN, np.float32)
    # In two loops, of which the first vectorises and the second only adds.
    for start in range(0, len(t), _RUN):
        times, across, down, brighter = t[start : start + _RUN], x[start:], y[start:], p[start:]
        for i in range(len(times)):
            position = np.float32(times[i] - origin) * per_nanosecond
            lower = np.int32(min(max(position, np.float32(0)), last))
            is_inside = (across[i] < np.uint16(width)) & (down[i] < np.uint16(height))
            places[i] = np.uint32(lower * plane + down[i] * np.uint32(columns) + across[i]) * is_inside
            signs[i] = np.float32(np.int32((2 * brighter[i] - 1) * is_inside)) * flip
            shares[i] = signs[i] * (position - np.float32(lower))
            signs[i] -= shares[i]
        for i in range(len(times)):
            place = places[i]
            cells[place] += signs[i]
            later_cells[place] += shares[i]
