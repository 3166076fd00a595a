"""Events summed over time, at the working size."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.events.grid import Grid
from evfi_ros.items import Array, Events

_SLICES = 20  # Of an interval. The sums are kept at each, so that any other time is a few events away.
_COUNTS_EVERY = 5  # Slices; counts take eight times the memory of signed sums.
_LONE_EVENTS = 3
_FULLEST_CELL = 32  # So that one hot pixel cannot outweigh a scene.
_SIGNS = np.array([-1, 1], np.float32)
# The events, the column and row of cells for each x and y, one event's weight, and whether they are inverted.
Source: TypeAlias = tuple[Array, Array, Array, Array, Array, Array, np.float32, bool]


class EventSums:
    """Running sums from `start`, each the mean over the sensor's pixels in a working pixel.

    Sums are kept up to the time given to `extend`, within that many `intervals` of that `duration`. The other
    methods change nothing, and any thread may call them. The `later` grid has the same cells, and serves the events
    after the first interval.
    """

    def __init__(self, start: int, duration: int, grid: Grid, later: Grid | None = None, intervals: int = 1) -> None:
        self._end, self._grid, self._later = start + duration, grid, later or grid
        slices, (height, width) = _SLICES * intervals, grid.shape
        self._times, self._kept = [start + duration * index // _SLICES for index in range(slices + 1)], 1
        self._counts = np.empty((slices // _COUNTS_EVERY + 1, 2, height, width), np.float32)
        self._signs = np.empty((slices + 1, height // 2, width // 2), np.float32)
        self._counts[0] = self._signs[0] = 0
        self._heeded: Array | None = None
        self.heeded_share = 1.0

    def heed_only(self, pixels: Array) -> None:
        """Leave out the events of the other working pixels from now on."""
        self._heeded = pixels.astype(np.float32) * (1 if self._heeded is None else self._heeded)
        self.heeded_share = float(self._heeded.mean())

    def _source(self, events: Events) -> Source:
        return *events.columns, *self._grid.lookup, np.float32(1 / self._grid.cell**2), self._grid.inverted

    def _slice(self, t: int) -> int:
        return max(bisect_right(self._times, t, hi=self._kept) - 1, 0)

    def extend(self, events: Events, t: int) -> None:
        if (stop := bisect_right(self._times, t)) > self._kept:
            _extend(self._counts, self._signs, self._source(events), np.array(self._times[:stop]), self._kept)
            self._kept = stop

    def counts(self, events: Events, start: int, end: int) -> Array:
        """Return the darker and the brighter events in [start, end), without those of hot pixels."""
        counts = self._counts_until(events, end)
        counts = counts - self._counts_until(events, start) if start > self._times[0] else counts
        counts = (self._grid if start < self._end else self._later).resampled(without_hot_pixels(counts))
        return counts if self._heeded is None else counts * self._heeded

    def _counts_until(self, events: Events, t: int) -> Array:
        index = self._slice(t) // _COUNTS_EVERY
        kept = self._times[index * _COUNTS_EVERY]
        return self._counts[index] if kept == t else _counted_on(self._counts[index], self._source(events), kept, t)

    def bins(self, events: Events, edges: Sequence[int]) -> Array:
        """Return brighter minus darker events between each two `edges`, summed over 2x2 pixels."""
        steps = np.array([(index := self._slice(t), self._times[index], t) for t in edges])
        bins = _bins(self._signs, self._source(events), steps)
        if self._later is not self._grid and 0 < (early := bisect_left(edges, self._end)) < len(bins):
            bins = np.concatenate([self._grid.resampled(bins[:early]), self._later.resampled(bins[early:])])
        else:
            bins = self._grid.resampled(bins)
        return bins if self._heeded is None else bins * self._heeded[::2, ::2]


@kernel
def _add(counts: Array | None, signs: Array | None, source: Source, start: int, end: int) -> None:
    t, x, y, p, columns, rows, weight, inverted = source
    for i in range(np.uint64(np.searchsorted(t, start)), np.uint64(np.searchsorted(t, end))):
        if x[i] < len(columns) and y[i] < len(rows):
            column, row, brighter = columns[x[i]], rows[y[i]], np.uint8((p[i] ^ inverted) & 1)
            if counts is not None:
                counts[brighter, row, column] += weight
            if signs is not None:
                signs[np.uint32(row >> 1), np.uint32(column >> 1)] += _SIGNS[brighter] * weight


@kernel
def _copy(source: Array, target: Array) -> None:
    """Numba's own slice assignment is several times as slow."""
    given, wanted = source.ravel(), target.ravel()
    for i in range(len(given)):
        wanted[i] = given[i]


@kernel
def _extend(counts: Array, signs: Array, source: Source, times: Array, kept: int) -> None:
    for index in range(kept, len(times)):
        running = (index - 1) // _COUNTS_EVERY + 1
        if (index - 1) % _COUNTS_EVERY == 0:
            _copy(counts[running - 1], counts[running])
        _copy(signs[index - 1], signs[index])
        _add(counts[running], signs[index], source, times[index - 1], times[index])


@kernel
def _counted_on(kept: Array, source: Source, start: int, end: int) -> Array:
    counts = kept.copy()
    _add(counts, None, source, start, end)
    return counts


@kernel
def _bins(signs: Array, source: Source, steps: Array) -> Array:
    """Each of the `steps` is an edge: the slice before it, that slice's time, and its own."""
    bins, spare = np.empty((len(steps) - 1, *signs.shape[1:]), np.float32), np.empty((2, *signs.shape[1:]), np.float32)
    before, most = signs[0].ravel(), np.float32(_FULLEST_CELL)
    for number in range(len(steps)):
        (index, kept, t), own = steps[number], spare[number % 2]
        if t > kept:
            _copy(signs[index], own)
            _add(None, own, source, kept, t)
        after, result = (own if t > kept else signs[index]).ravel(), bins[number - 1].ravel()
        for i in range(len(result) * (number > 0)):
            result[i] = min(max(after[i] - before[i], -most), most)
        before = after
    return bins


@kernel
def without_hot_pixels(counts: Array) -> Array:
    """A lens spreads every real change over several pixels; a pixel that far outdoes all around it is hot."""
    height, width = counts.shape[1:]
    result = np.empty_like(counts)
    totals = np.zeros((3, width + 2), np.float32)  # Of three rows, with a border; row y is kept at y % 3.
    for y in range(-1, height):
        above, own, below = totals[(y - 1) % 3], totals[y % 3], totals[(y + 1) % 3]
        below[:] = 0
        for polarity in range(len(counts) * (y + 1 < height)):
            given = counts[polarity, y + 1]
            for x in range(width):
                below[x + 1] += given[x]
        for polarity in range(len(counts) * (y >= 0)):
            given, kept = counts[polarity, y], result[polarity, y]
            for x in range(width):
                around = above[x] + above[x + 1] + above[x + 2] + below[x] + below[x + 1] + below[x + 2]
                limit = np.float32(_LONE_EVENTS) + np.float32(1.5) * (around + own[x] + own[x + 2])
                kept[x] = given[x] * np.float32(own[x + 1] <= limit)
    return result
