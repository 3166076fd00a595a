"""Events summed over time, at the working size."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.events.grid import Grid
from evfi_ros.items import Array, Events

_SLICES = 20  # Of an interval. The sums are kept at each, so that any other time is a few events away.
_MOST_SLICES = 3 * _SLICES  # A prediction seldom goes further, and memory must not grow when one does.
_COUNTS_EVERY = 5  # Slices; counts take eight times the memory of signed sums.
_LONE_EVENTS = 3
_FULLEST_CELL = 32  # So that one hot pixel cannot outweigh a scene.
_SIGNS = np.array([-1, 1], np.float32)
_NO_COUNTS, _NO_SIGNS = np.zeros((2, 0, 0), np.float32), np.zeros((0, 0), np.float32)


class EventSums:
    """Running sums from `start`, each the mean over the sensor's pixels in a working pixel.

    Sums are kept up to the time given to `extend`. The other methods change nothing, and any thread may call them.
    The `later` grid has the same cells, and serves the events after the `duration`.
    """

    def __init__(self, start: int, duration: int, grid: Grid, later: Grid | None = None) -> None:
        self._start, self._duration, self._grid, self._later = start, duration, grid, later or grid
        self._counts = [np.zeros((2, *grid.shape), np.float32)]
        self._signs = [np.zeros((grid.shape[0] // 2, grid.shape[1] // 2), np.float32)]
        self._running = self._counts[0]
        self._heeded: Array | None = None
        self.heeded_share = 1.0

    def heed_only(self, pixels: Array) -> None:
        """Leave out the events of the other working pixels from now on."""
        self._heeded = pixels.astype(np.float32) * (1 if self._heeded is None else self._heeded)
        self.heeded_share = float(self._heeded.mean())

    def _time(self, index: int) -> int:
        return self._start + self._duration * index // _SLICES

    def _slice(self, t: int) -> int:
        return min(max(((t - self._start + 1) * _SLICES - 1) // self._duration, 0), len(self._signs) - 1)

    def extend(self, events: Events, t: int) -> None:
        while (index := len(self._signs)) <= _MOST_SLICES and self._time(index) <= t:
            self._signs.append(self._signs[-1].copy())
            if self._running is self._counts[-1]:
                self._running = self._running.copy()
            self._add(self._running, self._signs[-1], events, self._time(index - 1), self._time(index))
            if index % _COUNTS_EVERY == 0:
                self._counts.append(self._running)

    def counts(self, events: Events, start: int, end: int) -> Array:
        """Return the darker and the brighter events in [start, end), without those of hot pixels."""
        counts = self._counts_until(events, end)
        counts = counts - self._counts_until(events, start) if start > self._start else counts
        counts = (self._grid if start < self._time(_SLICES) else self._later).resampled(without_hot_pixels(counts))
        return counts if self._heeded is None else counts * self._heeded

    def _counts_until(self, events: Events, t: int) -> Array:
        index = self._slice(t) // _COUNTS_EVERY
        if (kept := self._time(index * _COUNTS_EVERY)) == t:
            return self._counts[index]
        self._add(counts := self._counts[index].copy(), _NO_SIGNS, events, kept, t)
        return counts

    def bins(self, events: Events, edges: Sequence[int]) -> Array:
        """Return brighter minus darker events between each two `edges`, summed over 2x2 pixels."""
        bins, before = np.empty((len(edges) - 1, *self._signs[0].shape), np.float32), _NO_SIGNS
        for number, t in enumerate(edges):
            signs = self._signs[index := self._slice(t)]
            if t > self._time(index):
                self._add(_NO_COUNTS, signs := signs.copy(), events, self._time(index), t)
            if number:
                _difference(signs.ravel(), before.ravel(), bins[number - 1].ravel())
            before = signs
        if self._later is not self._grid and 0 < (early := bisect_left(edges, self._time(_SLICES))) < len(bins):
            bins = np.concatenate([self._grid.resampled(bins[:early]), self._later.resampled(bins[early:])])
        else:
            bins = self._grid.resampled(bins)
        return bins if self._heeded is None else bins * self._heeded[::2, ::2]

    def _add(self, counts: Array, signs: Array, events: Events, start: int, end: int) -> None:
        grid = self._grid
        _add(counts, signs, *grid.lookup, np.float32(1 / grid.cell**2), grid.inverted, *events.columns, start, end)


@kernel
def _add(
    counts: Array,
    signs: Array,
    columns: Array,
    rows: Array,
    weight: np.float32,
    inverted: bool,
    t: Array,
    x: Array,
    y: Array,
    p: Array,
    start: int,
    end: int,
) -> None:
    for i in range(np.uint64(np.searchsorted(t, start)), np.uint64(np.searchsorted(t, end))):
        if x[i] < len(columns) and y[i] < len(rows):
            column, row, brighter = columns[x[i]], rows[y[i]], np.uint8((p[i] ^ inverted) & 1)
            if counts.shape[1]:
                counts[brighter, row, column] += weight
            if len(signs):
                signs[np.uint32(row >> 1), np.uint32(column >> 1)] += _SIGNS[brighter] * weight


@kernel
def _difference(after: Array, before: Array, result: Array) -> None:
    for i in range(len(result)):
        result[i] = min(max(after[i] - before[i], np.float32(-_FULLEST_CELL)), np.float32(_FULLEST_CELL))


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
