"""Signs, in the timing alone, that a stretch of events is not the scene's motion."""

from __future__ import annotations

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.items import MILLISECOND, SECOND, Array, Events

_MOST_SLICES = 256
_SAMPLED = 256  # Events of a slice whose polarities stand for it.
_QUIET = 0.01  # Of the busy slices' events.
_MUCH = 0.3
_QUICK = 140  # Reversals a second. A lamp on 50 Hz mains makes 200.
_FEW = 30  # Events: fewer prove nothing by their absence, or by their polarity.


def silence(events: Events, start: int, end: int, around: tuple[int, int]) -> float:
    """Return the share of [start, end) in which the sensor is silent, though it is busy at other times `around` it."""
    return _silence(events.t, start, end, *around)


def lost(events: Events, since: int, start: int, end: int) -> float:
    """Return the share of [start, end) without events after they were cut off, which motion takes longer to do."""
    return _lost(events.t, since, start, end)


def flicker(events: Events, start: int, end: int) -> float:
    """Return the share of events that go brighter and darker in step all over the sensor, as a lamp makes them."""
    return _flicker(events.t, events.p, start, end)[0]


def is_mains_flicker(events: Events, start: int, end: int) -> bool:
    """Return whether much of the events is flicker that is too quick for any motion."""
    share, reversals = _flicker(events.t, events.p, start, end)
    return share > _MUCH and reversals > max(_QUICK * (end - start) / SECOND, 1)


@kernel
def _slices(t: Array, start: int, end: int) -> tuple[Array, Array]:
    """Return the edges of slices of time, and the number of the first event after each."""
    slices = min(max((end - start) // MILLISECOND, 8), _MOST_SLICES)
    edges, cuts = np.empty(slices + 1, np.int64), np.empty(slices + 1, np.int64)
    for k in range(slices + 1):
        edges[k] = start + (end - start) * k // slices
        cuts[k] = np.searchsorted(t, edges[k])
    return edges, cuts


@kernel
def _silence(t: Array, start: int, end: int, first: int, last: int) -> float:
    edges, cuts = _slices(t, first, last)
    busy = silent = 0.0
    for k in range(len(cuts) - 1):
        busy += (cuts[k + 1] - cuts[k]) ** 2 / (cuts[-1] - cuts[0] + 1)
    for k in range(len(cuts) - 1):
        if cuts[k + 1] - cuts[k] <= _QUIET * busy:
            silent += max(min(edges[k + 1], end) - max(edges[k], start), 0)
    return silent / max(end - start, 1) * busy / (busy + _FEW)


@kernel
def _lost(t: Array, since: int, start: int, end: int) -> float:
    edges, cuts = _slices(t, since, end)
    busy, total, is_cut_off = max((cuts[-1] - cuts[0]) / len(cuts) / 4, _FEW), 0, False
    for k in range(len(cuts) - 1):
        is_cut_off = cuts[k + 1] == cuts[k] and (is_cut_off or cuts[k] - cuts[max(k - 2, 0)] > busy)
        total += is_cut_off * max(edges[k + 1] - max(edges[k], start), 0)
    return total / max(end - start, 1)


@kernel
def _flicker(t: Array, p: Array, start: int, end: int) -> tuple[float, int]:
    cuts = _slices(t, start, end)[1]
    net = spread = before = 0.0
    reversals = 0
    for k in range(len(cuts) - 1):
        count = cuts[k + 1] - cuts[k]
        if count > 0:
            sample = p[cuts[k] : cuts[k + 1] : count // _SAMPLED + 1]
            balance = 2 * sample.sum() / len(sample) - 1
            net += balance * count
            reversals += balance * before < 0
            before = balance
            # Less what chance would give.
            spread += np.sqrt(max(balance**2 - 1 / len(sample), 0.0)) * count
    return max(spread - abs(net), 0.0) / (cuts[-1] - cuts[0] + _FEW), reversals
