"""What a table of numbers does not say: its unit of time, the scale of its coordinates, and the sensor's size."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from evfi_ros.errors import UndecidedError
from evfi_ros.items import MILLISECOND, SECOND, Array, Size
from evfi_ros.recordings.sources import EventSource, Stamps
from evfi_ros.recordings.tables import EventTable

UNITS = {"s": SECOND, "ms": MILLISECOND, "us": 1000, "ns": 1}
WORDS = {SECOND: "seconds", MILLISECOND: "milliseconds", 1000: "microseconds", 1: "nanoseconds"}
_DATES = 10**9 * SECOND, 4 * 10**9 * SECOND  # From 2001 to 2096.
_FRAME_STEPS = MILLISECOND // 5, 5 * SECOND
_FEW_EVENTS = 1000
_SLOWEST = {SECOND: 1e3, 1000: 1e4}  # Events a second, below which a finer unit is as likely.
_SOME_OVERLAP = 0.005  # With a unit that is wrong by one step, two streams from 0 overlap by 0.001.
CLEAR_OVERLAP = 0.5
_SUBPIXELS = (32, 128)
_LARGEST_SENSOR = 2048
_SENSORS = [(128, 128), (240, 180), (304, 240), (320, 240), (320, 320), (346, 260), (640, 480)]
_SENSORS += [(1280, 720), (1280, 800), (1280, 960)]
_MARGIN = 1.1  # Events that were moved onto the frames' pixels spill over the edges.

Span = tuple[float, float]


@dataclass(frozen=True)
class Timing:
    """One stream's times, whose unit may be open.

    Attributes:
        option: The option that states the unit.
        span: Returns the first and the last time. That may take reading a whole file.
        units: Those that the values allow.
        likely: The one that the values alone suggest.
    """

    name: str
    option: str
    span: Callable[[], Span]
    units: list[int]
    likely: int | None

    def undecided(self) -> UndecidedError:
        cause = "the unit of {}, from {:.15g} to {:.15g}, is unclear".format(self.name, *self.span())
        names = [name for name, unit in UNITS.items() if unit in self.units] or UNITS
        return UndecidedError(cause, self.option, hint=f"UNIT, one of {', '.join(names)}")


def date_unit(first: float, units: list[int]) -> int | None:
    return next((unit for unit in units if _DATES[0] <= first * unit < _DATES[1]), None)


def frame_timing(stamps: Stamps) -> Timing:
    values = np.array(stamps.values, np.float64)
    few = min(5, len(values) // 4 + 1)
    span, steps = (float(np.median(values[:few])), float(np.median(values[-few:]))), np.diff(values)
    units = [unit for unit in WORDS if np.abs(values).max() * unit < 2 * _DATES[1]]
    if (steps > 0).any():
        step = np.median(steps[steps > 0])
        usual = [stamps.usual_unit] if stamps.usual_unit in units else units
        units = [unit for unit in units if _FRAME_STEPS[0] <= step * unit <= _FRAME_STEPS[1]] or usual
    units = [stamps.unit] if stamps.unit else units
    likely = units[0] if len(units) == 1 else date_unit(span[0], units)
    likely = likely or (stamps.usual_unit if stamps.usual_unit in units else None)
    return Timing(f"the times in {stamps.origin}", "frame_time_unit", lambda: span, units, likely)


def event_timing(events: EventSource) -> Timing | None:
    """An `EventTable`'s is in its own unit, and any other's in nanoseconds."""
    name, option = f"the times in {events.path.name}", "event_time_unit"
    if not isinstance(events, EventTable):
        first = events.first
        return Timing(name, option, lambda: (first.t[0], events.last()), [1], 1) if first else None
    if not events.probes:
        return None
    span = cache(events.ends)
    if events.unit:
        return Timing(name, option, span, [events.unit], events.unit)
    t = np.concatenate([probe[0] for probe in events.probes]).astype(np.float64) + events.offset
    whole, middle = not (t % 1).any(), float(np.median(t))
    units = [unit for unit in WORDS if abs(middle) * unit < _DATES[1] and not (whole and unit == SECOND)] or [1]
    if events.usual_unit in units:
        return Timing(name, option, span, units, events.usual_unit)
    likely = date_unit(middle, [unit for unit in units if not (whole and unit == MILLISECOND)])
    if not likely and whole and len(np.unique(t)) > 3 and not (t % 1000).any():
        likely = 1  # Sensors count microseconds.
    elif not likely:
        usual, count = 1000 if whole else SECOND, events.count()
        lasts = (span()[1] - span()[0]) * usual / SECOND
        likely = usual if usual in units and (count < _FEW_EVENTS or count >= _SLOWEST[usual] * lasts) else None
    return Timing(name, option, span, units, likely)


def overlap(a: Timing, a_unit: int, b: Timing, b_unit: int, *, from_zero: bool = False) -> float:
    """Return the share of two streams' whole span that both cover. With `from_zero`, if they began together."""
    spans = np.array([a.span(), b.span()], np.float64) * [[a_unit], [b_unit]]
    starts, ends = (spans - from_zero * spans[:, :1]).T
    return float(max(ends.min() - starts.max(), 0) / max(ends.max() - starts.min(), 1))


def unit_alone(timing: Timing) -> int:
    if not timing.likely:
        raise timing.undecided()
    return timing.likely


def units_together(frames: Timing, events: Timing) -> tuple[int, int]:
    """Return the units in which both streams cover the same time, or else last about as long."""
    pairs = list(product(frames.units, events.units))
    if len(pairs) == 1:
        return pairs[0]
    for from_zero in (False, True):
        shares = {pair: overlap(frames, pair[0], events, pair[1], from_zero=from_zero) for pair in pairs}
        if frames.likely and events.likely and shares[frames.likely, events.likely] > _SOME_OVERLAP:
            break
        fitting = [pair for pair in pairs if shares[pair] >= CLEAR_OVERLAP]
        for side, timing in enumerate((frames, events)):
            fitting = [pair for pair in fitting if pair[side] == timing.likely] or fitting
        if len(fitting) == 1:
            return fitting[0]
    return unit_alone(frames), unit_alone(events)


def _extent(x: Array, y: Array, share: float) -> Array:
    # In 16 bits, what was negative has wrapped to the upper half.
    kept = (x < 1 << 15) & (y < 1 << 15) if max(x.max(), y.max()) < 1 << 16 else slice(None)
    return np.quantile([x[kept], y[kept]], share, axis=1) + 1 if len(x[kept]) else np.full(2, 1 << 15)


def subpixels_of(x: Array, y: Array, frame_size: Size | None, usual: int) -> int:
    """Return how many steps of a coordinate make a pixel."""
    if not len(x):
        return 1
    extent = _extent(x, y, 0.99)
    ratio = max(extent / frame_size) if frame_size else 0
    fitting = [scale for scale in (usual, *_SUBPIXELS) if scale > 1 and scale / 4 <= ratio <= scale * _MARGIN]
    if fitting and (extent.max() > _LARGEST_SENSOR or ratio > 16):
        return fitting[0]
    if (ratio <= _MARGIN and frame_size) or extent.max() <= _LARGEST_SENSOR:
        return 1
    frames = "fits neither whole pixels, 32nds nor 128ths of {}x{} frames".format(*frame_size) if frame_size else ""
    cause = (
        f"its events reach x={extent[0] - 1:.0f} and y={extent[1] - 1:.0f}, which {frames or 'is beyond any sensor'}"
    )
    raise UndecidedError(cause, "subpixels", hint="N, the steps of a coordinate in one pixel")


def sensor_size(events: EventSource, frame_size: Size | None) -> tuple[Size | None, str]:
    """Return the size, or None for the frames' own, and the reason."""
    x, y = events.places()
    if not len(x):
        return None, ""
    extent = np.rint(_extent(x, y, 1)).astype(int)
    reach = "the events reach x={}, y={}".format(*extent - 1)
    for size in filter(None, (frame_size, *_SENSORS)):
        if (extent <= size).all() and (extent > 0.95 * np.array(size)).all():
            return None if size == frame_size else size, reach
    if frame_size is None or max(_extent(x, y, 0.99) / frame_size) <= _MARGIN:
        return None, reach
    highest = np.max([(batch.x.max(), batch.y.max()) for batch in events.batches() if len(batch)], axis=0).tolist()
    return (highest[0] + 1, highest[1] + 1), "the events reach x={}, y={}".format(*highest)
