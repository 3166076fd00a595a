"""Events as a table of numbers, which says neither its unit of time nor, often, the order of its columns."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from evfi_ros.errors import EvfiError
from evfi_ros.items import MAX_SIDE, Array, Columns, Events
from evfi_ros.recordings.sources import EventSource

_NAMES = (
    ("t", "ts", "time", "times", "timestamp", "timestamps"),
    ("x", "xs"),
    ("y", "ys"),
    ("p", "ps", "pol", "polarity", "polarities", "on"),
)
_ORDERS = ("txyp", "xytp", "xypt", "tpxy", "ptxy", "pxyt")
_PROBES = 8
_LATEST = 1 << 62


def named_columns(names: Iterable[str]) -> list[str] | None:
    """Return which of these names mean t, x, y and p."""
    spelled = {name.lower(): name for name in names}
    found = [next((spelled[name] for name in meant if name in spelled), "") for meant in _NAMES]
    return found if all(found) else None


def unnamed_columns(columns: Array) -> list[int]:
    """Return which of four are t, x, y and p: times rise, polarities have two values, and x comes before y."""

    def misfit(order: str) -> float:
        t, p = columns[order.index("t")], columns[order.index("p")]
        if len(np.unique(p)) > 2 or np.abs(p).max(initial=0) > 255:
            return 1
        return float(np.mean(t[1:] < t[:-1]) + 0.1 * (t[0] == t[-1])) if len(t) > 1 else float(any(abs(p) > 1))

    best = min(_ORDERS, key=misfit)
    if misfit(best) > 0.25:
        raise EvfiError("has no column of rising times beside one of two polarities; name the columns t, x, y and p")
    return [best.index(name) for name in "txyp"]


def nanoseconds(t: Array, unit: int | None) -> Array:
    if unit is None or (unit == 1 and t.dtype.kind == "i"):
        return t
    if len(t) and not -_LATEST < unit * float(t.min()) <= unit * float(t.max()) < _LATEST:
        raise EvfiError("has an event whose time is not a number, or is out of range")
    if t.dtype.kind != "f":
        return np.multiply(t, unit, dtype=np.int64, casting="unsafe")
    whole = np.floor(t, dtype=np.float64)
    return np.asarray(whole.astype(np.int64) * unit + np.rint((t - whole) * unit).astype(np.int64))


class EventTable(EventSource):
    """Can be read from any position, which counts rows, bytes or files. Times are sought by bisection.

    Attributes:
        length: The number of positions.
        unit: Nanoseconds in its unit of time. Unless the format fixes it, it is decided before events are read.
        usual_unit: The unit that this layout has, unless the values rule it out.
        offset: Added to the times, in their unit.
        subpixels: Steps of a coordinate in one pixel.
        seeks: Going to a position does not take reading all before it.
    """

    batch, probe = 1 << 16, 1 << 12  # Positions that are read at once.

    def __init__(self, path: Path, length: int) -> None:
        super().__init__(path)
        self.length, self.offset, self.subpixels, self.seeks = length, 0, 1, True
        self.unit: int | None = None
        self.usual_unit: int | None = None

    def columns(self, start: int, stop: int, unit: int | None) -> Columns:
        """Return t, x, y and p as they are stored, but with a `unit`, t in nanoseconds."""
        raise NotImplementedError

    def _probe(self, start: int) -> Columns:
        return self.columns(start, min(start + self.probe, self.length), None)

    @cached_property
    def probes(self) -> list[Columns]:
        """Pieces from its start to its end."""
        count = min(_PROBES, -(-self.length // self.probe)) if self.seeks else 1
        starts = np.linspace(0, max(self.length - self.probe, 0), count).astype(int).tolist()
        return [columns for columns in map(self._probe, starts) if len(columns[0])]

    def ends(self) -> tuple[float, float]:
        """Return about the first and the last time, in its own unit, even if one event has a stray time."""
        tail = self.probes[-1][0] if self.seeks else self._probe(max(self.length - self.probe, 0))[0]
        few = min(9, len(tail) // 4 + 1)
        return float(np.median(self.probes[0][0][:few])) + self.offset, float(np.median(tail[-few:])) + self.offset

    def count(self) -> float:
        """Return about how many events it has."""
        return float(np.mean([len(t) for t, *_ in self.probes])) * max(self.length / self.probe, 1)

    def last(self) -> int:
        return round(self.ends()[1] * (self.unit or 1)) if self.probes else 0

    def places(self) -> tuple[Array, Array]:
        x, y = (np.concatenate([np.empty(0), *(probe[axis] for probe in self.probes)]) for axis in (1, 2))
        return x, y

    @cached_property
    def darker(self) -> float:
        """Most tables write it as 0 or -1, but some as 1 beside 2."""
        seen = np.unique(np.concatenate([[], *(p for *_, p in self.probes)]))
        return float(seen[0]) if len(seen) == 2 and seen[0] > 0 else 0

    def batches(self, start: int | None = None) -> Iterator[Events]:
        for position in range(self._position(start), self.length, self.batch):
            self.progress = position / self.length
            yield self.events(position, min(position + self.batch, self.length))

    def events(self, start: int, stop: int) -> Events:
        assert self.unit
        t, x, y, p = self.columns(start, stop, self.unit)
        return self.on_pixels(t + self.offset * self.unit if self.offset else t, x, y, p)

    def on_pixels(self, t: Array, x: Array, y: Array, p: Array) -> Events:
        if self.subpixels > 1:
            # Negative coordinates have wrapped to large ones, and go with the rest that lie outside.
            x, y = x // self.subpixels, y // self.subpixels
        x, y = (np.rint(axis, dtype=np.float32) if axis.dtype.kind == "f" else axis for axis in (x, y))
        if len(t) and not all(axis.dtype == np.uint16 or 0 <= axis.min() <= axis.max() < MAX_SIDE for axis in (x, y)):
            inside = (x >= 0) & (x < MAX_SIDE) & (y >= 0) & (y < MAX_SIDE)
            t, x, y, p = t[inside], x[inside], y[inside], p[inside]
        kinds = zip((t, x, y), (np.int64, np.uint16, np.uint16), strict=True)
        t, x, y = (np.require(column, kind, ["C", "W"]) for column, kind in kinds)
        return Events.trusted(t, x, y, (p > self.darker).view(np.uint8), size=self.size)

    def _position(self, start: int | None) -> int:
        """Return a position before that time, or 0 if times go back somewhere, as in a loop."""
        middles = [] if start is None or not self.seeks else [np.median(t) for t, *_ in self.probes]
        if start is None or len(middles) < 2 or (np.diff(middles) < 0).any():
            return 0

        def time_at(position: int) -> float:
            t = self._probe(position)[0]
            return (float(np.median(t)) + self.offset) * (self.unit or 1) if len(t) else np.inf

        return max(bisect_left(range(0, self.length, self.batch), float(start), key=time_at) - 1, 0) * self.batch


class ArrayTable(EventTable):
    """Four arrays, one array of records, or one of N x 4. They need only be sliced like NumPy's."""

    def __init__(self, path: Path, arrays: Sequence[Any], fields: Sequence[str | int] = ()) -> None:
        if not fields and len({array.shape for array in arrays}) > 1:
            raise EvfiError(f"t, x, y and p must have one length, not {[array.shape for array in arrays]}")
        super().__init__(path, arrays[0].shape[0])
        self.arrays, self._fields = arrays, fields

    @classmethod
    def of(cls, path: Path, holder: Any) -> ArrayTable | None:
        """Return the events that an array is, or that a mapping holds as its columns, if they are events."""
        if isinstance(holder, Mapping):
            names = named_columns(holder)
            return cls(path, [holder[name] for name in names]) if names else None
        if len(holder.shape) == 1 and (names := named_columns(holder.dtype.names or ())):
            return cls(path, [holder], names)
        if len(holder.shape) == 2 and holder.shape[1] == 4 and holder.dtype.kind in "iuf":
            return cls(path, [holder], unnamed_columns(holder[: cls.probe].T))
        return None

    def columns(self, start: int, stop: int, unit: int | None) -> Columns:
        parts = [array[start:stop] for array in self.arrays]
        if self._fields:
            parts = [parts[0][field] if isinstance(field, str) else parts[0][:, field] for field in self._fields]
        t, x, y, p = (part.reshape(stop - start) for part in parts)
        return nanoseconds(t, unit), x, y, p
