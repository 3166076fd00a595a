"""Events as dense grids. Every grid is filled in place; events outside it add nothing."""

from __future__ import annotations

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.items import Array, Events, Size

_RUN = 512
_SIGNS = np.array([-1, 1], np.float32)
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
    totals = np.zeros((3, width + 2), np.float32)  # Of three rows, with a border; row y is kept at y % 3.
    for y in range(-1, height):
        above, own, below = totals[(y - 1) % 3], totals[y % 3], totals[(y + 1) % 3]
        darker, brighter, exists = counts[0, min(y + 1, height - 1)], counts[1, min(y + 1, height - 1)], y + 1 < height
        for x in range(width):
            below[x + 1] = (darker[x] + brighter[x]) * np.float32(exists)
        darker, brighter = counts[0, y], counts[1, y]
        for x in range(width if y >= 0 else 0):
            around = above[x] + above[x + 1] + above[x + 2] + below[x] + below[x + 1] + below[x + 2]
            if own[x + 1] > np.float32(_LONE_EVENTS) + np.float32(1.5) * (around + own[x] + own[x + 2]):
                darker[x] = brighter[x] = 0


@kernel
def _sum_half_size(grid: Array, x: Array, y: Array, p: Array, width: int, height: int, cuts: Array) -> None:
    for k in range(len(cuts) - 1):
        across, down, brighter, sums = x[cuts[k] : cuts[k + 1]], y[cuts[k] :], p[cuts[k] :], grid[k]
        for i in range(len(across)):
            if across[i] < width and down[i] < height:
                row, column = np.uint32(down[i] >> 1), np.uint32(across[i] >> 1)
                sums[row, column] = min(max(sums[row, column] + _SIGNS[brighter[i] & 1], -_FULLEST_CELL), _FULLEST_CELL)
