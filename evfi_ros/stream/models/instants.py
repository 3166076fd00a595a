"""The instants at which `realtime` estimates. They depend on the interval alone, not on which frames are made."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from evfi_ros.items import MILLISECOND, Array
from evfi_ros.networks.realtime.constants import BEND, LEAN
from evfi_ros.stream.interval import Interval

_PREDICTED = 4  # Instants in an interval's length.
_JITTER = 0.1  # Of the time between two instants: a frame this near to one takes its place.
_STEADY_FOR = 60 * MILLISECOND  # One acceleration describes most motion for this long.
_STILL, _VIOLENT = 1.5, 4.0  # Working pixels: of any motion, and of the bend.
_SHAKING = 1.0  # Working pixels of bend, a quarter of an interval after the keyframe.
_MOST_STEPS = 8


def _bends(field: Array, by: float) -> bool:
    return bool((np.abs(field[0, BEND:LEAN, ::2, ::2]) > by).mean() > 0.05)


def steps_needed(interval: Interval, middle: Array) -> int:
    """Return into how many steps to cut an interval, from the field at its middle."""
    if np.abs(middle[0, :LEAN, ::2, ::2]).max() < _STILL:
        return 2
    first, second = interval.keyframes
    steps = 4 if _bends(middle, _VIOLENT) else 2
    while steps < _MOST_STEPS and second.t - first.t > _STEADY_FOR * (steps - 1):
        steps *= 2
    return steps


def around(interval: Interval, t: int, steps: int) -> dict[int, float]:
    """Return the one or two instants between the keyframes from which to make the frame at `t`, with their weights."""
    place = min(max(interval.phase(t) * steps, 1), steps - 1)
    if abs(place - round(place)) < 1e-3:
        return {interval.time(round(place), steps): 1.0}
    step, share = int(place), place % 1
    return {interval.time(step, steps): 1 - share, interval.time(step + 1, steps): share}


def before(interval: Interval, t: int, field_at: Callable[[int], Array]) -> int:
    """Return the instant from which to predict the frame at `t`. It is never later, so it needs no later events."""
    place = interval.phase(t) * _PREDICTED
    if place < _PREDICTED + 1 or abs(place - round(place)) < _JITTER:
        return t
    # Carrying a shaking scene forward leaves jumps between frames, which lose a tracker its features.
    if _bends(field_at(interval.time(_PREDICTED + 1, _PREDICTED)), _SHAKING):
        return t
    return interval.time(math.floor(place), _PREDICTED)
