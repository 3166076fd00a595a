"""Events as dense grids. Every grid is filled in place; events outside it add nothing."""

from __future__ import annotations

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.items import Array, Events, Size

_RUN = 512
_LONE_EVENTS = 3
_FULLEST_CELL = np.float32(32)  # So that one hot pixel cannot outweigh a scene.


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


def fill_counts(grid: Array, events: Events, size: Size) -> Array:
    """Count darker events into `grid[0]` and brighter ones into `grid[1]`, leaving out hot pixels."""
    _count(grid, events.x, events.y, events.p, *size)
    _clear_hot_pixels(grid)
    return grid


def fill_half_size_sums(grid: Array, events: Events, size: Size, edges: Array) -> Array:
    """Add the signs of the events in [edges[k], edges[k + 1]) to `grid[k]`, a cell for each 2x2 pixels."""
    _sum_half_size(grid, events.x, events.y, events.p, *size, np.searchsorted(events.t, edges))
    return grid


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


@kernel
def _count(grid: Array, x: Array, y: Array, p: Array, width: int, height: int) -> None:
    for i in range(len(x)):
        if x[i] < width and y[i] < height:
            grid[p[i], y[i], x[i]] += np.float32(1)


@kernel
def _clear_hot_pixels(counts: Array) -> None:
    """A lens spreads every real change over several pixels; a pixel that far outdoes all around it is hot."""
    height, width = counts.shape[1:]
    for y in range(height):
        darker, brighter, busy = counts[0, y], counts[1, y], False
        for x in range(width):
            busy |= darker[x] + brighter[x] > np.float32(_LONE_EVENTS)
        for x in range(width if busy else 0):
            own = darker[x] + brighter[x]
            if own > _LONE_EVENTS:
                around = -own
                for row in range(max(y - 1, 0), min(y + 2, height)):
                    for column in range(max(x - 1, 0), min(x + 2, width)):
                        around += counts[0, row, column] + counts[1, row, column]
                if own > _LONE_EVENTS + 1.5 * around:
                    darker[x] = brighter[x] = 0


@kernel
def _sum_half_size(grid: Array, x: Array, y: Array, p: Array, width: int, height: int, cuts: Array) -> None:
    for k in range(len(cuts) - 1):
        for i in range(cuts[k], cuts[k + 1]):
            if x[i] < width and y[i] < height:
                total = grid[k, y[i] >> 1, x[i] >> 1] + np.float32(2 * np.int32(p[i]) - 1)
                grid[k, y[i] >> 1, x[i] >> 1] = min(max(total, -_FULLEST_CELL), _FULLEST_CELL)
