"""The events that are waiting to be used."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Sequence

import numpy as np

from evfi_ros.items import SECOND, Array, Columns, Events, empty_columns

BYTES_AN_EVENT = 13
_SHORTEST_LAP = 1 << 18
_SHRINK = 2  # More than a lap varies by from one keyframe to the next.
_CALM = SECOND  # New pages are slow to touch, so memory is kept through a shorter lull.


def _untouched_columns(length: int) -> Columns:
    """NumPy's own large arrays take huge pages, each of which costs megabytes and milliseconds at its first touch."""
    t, x, y, p = (
        np.frombuffer(mmap.mmap(-1, length * kind.itemsize, mmap.MAP_PRIVATE), kind.dtype) for kind in empty_columns(0)
    )
    return t, x, y, p


class EventRing:
    """A preallocated buffer of events in time order, which drops the oldest when it is full.

    At the end of a lap the events still held move to the front, so every time slice is one view and never a
    copy. A lap is only twice what is held, so the rest of the allocation never takes real memory.

    `release` is given each stretch of the times' memory before it is written over, and may wait for its readers.
    """

    def __init__(self, megabytes: float) -> None:
        self.capacity = max(int(megabytes * 2**20) // BYTES_AN_EVENT, 2)
        self.overflowed = 0
        self.release: Callable[[Array], None] = lambda times: None
        self.whole_from: int | None = None  # Events before this time have been lost to overflow.
        self.kept_from: int | None = None  # And those before this one have been discarded.
        self._columns = _untouched_columns(self.capacity)
        self._start = self._end = self._furthest = self._busy_at = 0
        self.newest: int | None = None  # It outlives the event that set it.

    def __len__(self) -> int:
        return self._end - self._start

    def clear(self) -> None:
        self._start = self._end = 0
        self.newest = self.whole_from = self.kept_from = None

    def add(self, events: Events) -> None:
        """Take a batch that is sorted by time. One that overlaps what is held is merged in."""
        if not len(events):
            return
        if self.newest is not None and events.t[0] < self.newest:
            tail = self.between(int(events.t[0]) + 1, self.newest + 1)
            self._end -= len(tail)
            events = Events.join([tail, events]).in_time_order()
        self.newest = int(events.t[-1]) if self.newest is None else max(self.newest, int(events.t[-1]))
        if len(self) + len(events) > self.capacity:
            # Making room for more than this batch keeps a full buffer from moving at every call.
            kept = max(self.capacity * 3 // 4 - len(events), 0)
            self.overflowed += len(self) - kept + max(len(events) - self.capacity, 0)
            self._start, events = self._end - kept, events[-self.capacity :]
            self.whole_from = int(self._columns[0][self._start] if kept else events.t[0])
        lap = min(max(2 * (len(self) + len(events)), _SHORTEST_LAP), self.capacity)
        if self._furthest <= _SHRINK * lap:
            self._busy_at = self.newest
        is_calm = abs(self.newest - self._busy_at) > _CALM
        if self._end + len(events) > lap or is_calm:
            self._move_to_front(afresh=is_calm)
        self._write(self._end, events.columns)
        self._end += len(events)
        self._furthest = max(self._furthest, self._end)

    def _move_to_front(self, *, afresh: bool) -> None:
        """A fresh allocation gives back the memory that a storm of events has touched."""
        held = self._columns
        if afresh:
            self._columns, self._furthest = _untouched_columns(self.capacity), 0
        self._write(0, [column[self._start : self._end] for column in held])
        self._start, self._end = 0, len(self)

    def _write(self, start: int, columns: Sequence[Array]) -> None:
        span = slice(start, start + len(columns[0]))
        self.release(self._columns[0][span])
        for column, new in zip(self._columns, columns, strict=True):
            column[span] = new

    def between(self, start: int, end: int) -> Events:
        """Return a view of the events in [start, end), which is valid until the next `add`, or its `release`."""
        span = slice(self._index(start), self._index(end))
        t, x, y, p = self._columns
        return Events.trusted(t[span], x[span], y[span], p[span])

    def discard_before(self, t: int) -> None:
        self._start = self._index(t)
        self.kept_from = t if self.kept_from is None else max(self.kept_from, t)

    def discard_from(self, t: int) -> int:
        """Drop the events at and after `t`, and return how many they were."""
        held, self._end = len(self), self._index(t)
        self.newest = int(self._columns[0][self._end - 1]) if len(self) else None
        return held - len(self)

    def _index(self, t: int) -> int:
        return self._start + int(np.searchsorted(self._columns[0][self._start : self._end], t))
