"""Gaps in the events' times, beyond which a time may be wrong."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from evfi_ros.items import MILLISECOND, Events

LEAP = 250 * MILLISECOND  # No packet is this early or late.
_PAUSE = 20 * MILLISECOND
_SHORTEST_GAP = MILLISECOND  # Drivers send no shorter packets.
_FEW = 16


def is_few(events: Events) -> bool:
    return len(events) <= _FEW


def misses_events(gap: int, density: float) -> bool:
    """Return whether a gap is too long for chance, beside that many events a nanosecond."""
    return gap >= _SHORTEST_GAP and gap * density > 2 * _FEW


def split_at_gaps(events: Events, density: float) -> list[Events]:
    """Cut a sorted batch at each leap, and before a few last events that stand far apart. Most stay whole.

    `density` is that of the events before it.
    """
    t, cuts = events.t, set[int]()
    if t[-1] - t[0] <= _PAUSE:
        return [events]
    if t[-1] - t[0] > LEAP:
        cuts.update((np.flatnonzero(np.diff(t) > LEAP) + 1).tolist())
    first = max(len(t) - _FEW, 1)
    for cut in (np.flatnonzero(np.diff(t[first - 1 :]) > _PAUSE)[:1] + first).tolist():
        if misses_events(int(t[cut] - t[cut - 1]), max(density, events[:cut].density)):
            cuts.add(cut)
    if not cuts:
        return [events]
    parts = [events[start:stop] for start, stop in pairwise([0, *sorted(cuts), len(t)])]
    # The packet's stamp and triggers go with its bulk.
    main = max(parts, key=len)
    return [part if part is main else Events.trusted(*part.columns, size=part.size) for part in parts]


def sure_end(events: Events) -> int:
    """Return when a sorted batch ends, leaving out a handful of events beyond a leap. It must not be empty."""
    t = events.t[-1 - len(events) // 100 - min(_FEW, len(events) // 2) :]
    if t[-1] - t[0] <= LEAP:
        return int(t[-1])
    leaps = np.flatnonzero(np.diff(t) > LEAP)
    return int(t[leaps[0]] if len(leaps) else t[-1])
