"""Putting packets of events in order, whether they come late, twice, with wrong times or after a restart."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from evfi_ros.align.clock import Clock
from evfi_ros.events.gaps import LEAP, is_few, misses_events, split_at_gaps
from evfi_ros.events.ring import EventRing
from evfi_ros.items import MILLISECOND, SECOND, Array, Events

_OVERLAP = 5 * MILLISECOND  # Sensors' packets overlap, and overtake each other, by up to this.
_NEAR_THE_FRAMES = 20 * MILLISECOND
_LONGEST_DOUBT = SECOND
_IN_A_ROW = 3  # Packets that prove a jump in time.
_MOST_WAITING = 1000


@dataclass(frozen=True)
class _Old:
    """A packet that does not advance the time, and how many of its events are `repeated_events` and `late_events`."""

    events: Events
    counts: dict[str, int]
    merged: int


class EventOrder:
    """Fills `ring` with each event once. Times are the sensor's; `frames_at` is the newest keyframe's, if any.

    A packet after a gap waits until later ones show whether the gap is real, a late packet fills it, or the packet's
    own time is wrong. An old packet is merged in, and also remembered, in case it is the first after a restart.

    Attributes:
        span: The times of the first and the latest packet.
        used_until: Frames have been made from the events before this time.
    """

    def __init__(self, ring: EventRing, clock: Clock, counts: Counter[str]) -> None:
        self.ring, self._clock, self._counts = ring, clock, counts
        self.span: tuple[int, int] | None = None
        self.used_until: int | None = None
        self._waiting: list[Events] = []
        self._old: list[_Old] = []
        self._density = 0.0  # Of the newest packets, in events a nanosecond.
        self._stamp: int | None = None
        self._began = 0

    def take(self, events: Events, frames_at: int | None) -> None:
        """Take a batch that is sorted by time."""
        if not len(events):
            self._clock.observe(events)
            return
        self._counts["events"] += len(events)
        parts = split_at_gaps(events, self._density)
        main = max(parts, key=len)
        self.span = self.span[0] if self.span else int(main.t[0]), int(main.t[-1])
        for part in parts:
            if self.ring.newest is not None and part.t[-1] <= self.ring.newest:
                self._take_old(part)
            else:
                self._take_new(part, frames_at)

    def _take_new(self, events: Events, frames_at: int | None) -> None:
        follows_gap = self._follows_gap(events, frames_at)
        for waiting in [each for each in self._waiting if each.t[0] > events.t[0]]:
            if (is_few(waiting) and not is_few(events)) or (not follows_gap and _disproves(events, waiting)):
                self._waiting.remove(waiting)
                self._counts["stray_events"] += len(waiting)
        if follows_gap:
            self._waiting.append(events.copy())
            if proven := self._proven():
                self.stop_waiting(int(proven.t[0]))
        else:
            self.stop_waiting(int(events.t[0]))
            self._add(events)
        self.reconsider(frames_at)

    def _follows_gap(self, events: Events, frames_at: int | None) -> bool:
        start = int(events.t[0])
        lead = np.inf if frames_at is None else start - frames_at
        if self.ring.newest is None:
            return events.stamp is None and LEAP < lead < np.inf
        gap = start - self.ring.newest
        if gap > LEAP and lead > LEAP:
            return True
        return misses_events(gap, self._density) and (lead > _NEAR_THE_FRAMES or misses_events(gap, events.density))

    def _proven(self) -> Events | None:
        """Return a waiting packet from which time has gone on."""
        if len(self._waiting) > _MOST_WAITING:
            return min(self._waiting, key=_start)
        row = _row(self._waiting)
        if len(row) < 2 or row[-1].t[-1] - row[0].t[-1] < _OVERLAP:
            return None
        is_near = self.ring.newest is not None and row[0].t[0] - self.ring.newest <= LEAP
        joins = not misses_events(int(row[1].t[0] - row[0].t[-1]), row[0].density)
        return row[0] if len(row) >= _IN_A_ROW or (is_near and joins) else None

    def reconsider(self, frames_at: int | None) -> None:
        """Let in the waiting packets whose gap has closed, or is one that the frames bear out."""
        while self._waiting and not self._follows_gap(first := min(self._waiting, key=_start), frames_at):
            self.stop_waiting(int(first.t[0]))

    def stop_waiting(self, t: int) -> None:
        """Let in the waiting packets that begin by `t`."""
        for events in sorted((each for each in self._waiting if each.t[0] <= t), key=_start):
            self._waiting.remove(events)
            self._add(events)

    def _add(self, events: Events) -> None:
        self._settle_old()
        if self.ring.newest is not None and events.t[0] <= self.ring.newest:
            events, counts = self._sift(events)
            self._counts.update(counts)
            if not len(events):
                return
        elif self.used_until is not None and events.t[0] < self.used_until:
            self._counts["late_events"] += int(np.searchsorted(events.t, self.used_until))
        if self.ring.newest is None:
            self._began = int(events.t[0])
        self._clock.observe(events)
        self.ring.add(events)
        self._density, self._stamp = self._density / 2 if is_few(events) else events.density, events.stamp

    def _sift(self, events: Events) -> tuple[Events, dict[str, int]]:
        """Return what is new and still of use in a packet that overlaps the ring, and the counts of its faults."""
        ring, expired, repeated = self.ring, 0, 0
        assert ring.newest is not None
        oldest = self._began - LEAP if ring.kept_from is None else ring.kept_from
        if events.t[0] < oldest:
            expired = int(np.searchsorted(events.t, oldest))
            events = events[expired:]
        # Two packets often share one instant, and a pixel may well fire twice in it.
        if len(events) and (events.t[0] < ring.newest or events.t[-1] == ring.newest):
            is_held = self._held(events[: int(np.searchsorted(events.t, ring.newest, "right"))])
            if is_held is not None:
                repeated = int(is_held.sum())
                events = events[np.r_[~is_held, np.ones(len(events) - len(is_held), bool)]]
        late = 0 if self.used_until is None else int(np.searchsorted(events.t, self.used_until))
        return events, {"repeated_events": repeated, "late_events": expired + late}

    def _held(self, events: Events) -> Array | None:
        """Return which events the ring holds already, or None if it is too few for a repeated packet."""
        start, spot_checks = int(events.t[0]), events[np.array([0, len(events) // 2, -1])]
        at_their_times = Events.join([self.ring.between(t, t + 1) for t in set(spot_checks.t.tolist())])
        if not np.isin(_keys(spot_checks, start), _keys(at_their_times, start)).any():
            return None
        is_held = np.isin(_keys(events, start), _keys(self.ring.between(start, int(events.t[-1]) + 1), start))
        return is_held if is_held.mean() > 0.2 else None

    def _take_old(self, events: Events) -> None:
        new, counts = self._sift(events := events.copy())
        self.ring.add(new)
        if len(new) and new.triggers is not None:
            self._clock.observe(Events.trusted(*new[:0].columns, triggers=new.triggers))
        if self._old and len(_row([self._old[-1].events, events], _LONGEST_DOUBT)) < 2:
            self._settle_old()
        self._old.append(_Old(events, counts, len(new)))

    def _settle_old(self) -> None:
        while self._old:
            self._counts.update(self._old.pop().counts)

    @property
    def old_from(self) -> int | None:
        """When the packets begin that have lately failed to advance the time."""
        return int(self._old[0].events.t[0]) if self._old else None

    def has_left(self, t: int) -> bool:
        """Return whether the events have gone past `t`, and none from around it are held."""
        ring = self.ring
        if ring.kept_from is not None and t < ring.kept_from:
            return True
        around = ring.between(t - _NEAR_THE_FRAMES, t + _NEAR_THE_FRAMES)
        return ring.newest is not None and ring.newest > t + LEAP and not len(around)

    @property
    def has_gone_back(self) -> bool:
        """Whether the sensor's time has started again, whatever the frames' does."""
        if len(self._old) < 2 or self.ring.newest is None or self.ring.newest - self._old[0].events.t[-1] <= LEAP:
            return False
        first, last = self._old[0].events, self._old[-1].events
        if first.stamp is not None and self._stamp is not None and first.stamp > self._stamp:
            return True  # A late packet would have an old stamp too.
        return len(self._old) >= _IN_A_ROW and (last.t[-1] - first.t[0] > _LONGEST_DOUBT or self._had_leapt())

    def _had_leapt(self) -> bool:
        """Return whether the old packets are the true time, and the newest events lie far beyond them."""
        end = int(self._old[-1].events.t[-1]) + 1
        are_new = all(old.merged == len(old.events) for old in self._old) or self._began > end
        return are_new and (self.ring.newest or 0) >= end + LEAP and not len(self.ring.between(end, end + LEAP))

    def restart(self, *, alone: bool) -> None:
        """Begin again with the old packets. Unless the frames do so too, the events that are left are lost."""
        ring, old, start = self.ring, self._old, self.old_from
        if start is not None and self._had_leapt():
            self._counts["stray_events"] += ring.discard_from(start) - sum(each.merged for each in old)
        else:
            if alone and ring.newest is not None:
                unused = ring if self.used_until is None else ring.between(self.used_until, ring.newest + 1)
                self._counts["stray_events"] += len(unused)
            ring.clear()
        self._old = []
        self._forget_time()
        for each in old:
            self._add(each.events)

    def clear(self) -> None:
        self._settle_old()
        self.ring.clear()
        self._forget_time()

    def _forget_time(self) -> None:
        self._counts["stray_events"] += sum(map(len, self._waiting))
        self._waiting, self.used_until = [], None
        self._clock.restart()


def _start(events: Events) -> int:
    return int(events.t[0])


def _row(packets: list[Events], longest_gap: int = LEAP) -> list[Events]:
    """Return the last packets, as far back as each goes on from the one before."""
    row = packets[-1:]
    for later, earlier in pairwise(reversed(packets)):
        if not (earlier.t[0] < later.t[0] <= earlier.t[-1] + longest_gap and earlier.t[-1] < later.t[-1]):
            break
        row.insert(0, earlier)
    return row


def _disproves(events: Events, waiting: Events) -> bool:
    """Return whether a packet in sequence shows that one which came before it, but begins later, is wrong."""
    runs_into_it = events.t[-1] > min(waiting.t[-1], waiting.t[0] + _OVERLAP)
    return bool(is_few(waiting) or runs_into_it or waiting.t[0] - events.t[-1] > LEAP)


def _keys(events: Events, origin: int) -> Array:
    """Return a number for each event. Two differ, unless by a rare overflow."""
    place = (events.y.astype(np.int64) << 14) + (events.x.astype(np.int64) << 1) + events.p
    return np.asarray((events.t - origin << 28) + place)
