"""What flows through the package: frames and batches of events."""

from __future__ import annotations

import operator
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from evfi_ros.errors import BrokenMessageError

Array: TypeAlias = "NDArray[Any]"
Size: TypeAlias = tuple[int, int]  # Width, height.

SECOND = 1_000_000_000
MILLISECOND = 1_000_000
MAX_SIDE = 8192
TRIGGER = np.dtype([("t", np.int64), ("edge", np.uint8), ("channel", np.uint8)])


def check_size(width: int, height: int) -> Size:
    """Refuse a picture or sensor size before anything is allocated for it."""
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
        raise BrokenMessageError(f"a size of {width}x{height} is outside the limit of 1 to {MAX_SIDE} pixels a side")
    return int(width), int(height)


def _nanoseconds(t: int) -> int:
    try:
        return operator.index(t)
    except TypeError:
        raise BrokenMessageError(f"times are integer nanoseconds, not {t!r}") from None


def _integers(name: str, values: Array, dtype: type[np.integer[Any]]) -> Array:
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iub"):
        raise BrokenMessageError(f"events' {name} must be a flat array of integers, not {array.dtype} {array.shape}")
    return np.require(array, dtype, ["C", "W"])


@dataclass(frozen=True, eq=False)
class Frame:
    """A picture and the instant that it shows.

    Attributes:
        t: Integer nanoseconds.
        image: H x W, or H x W x 3 in RGB order; `uint8` or `uint16`.
        exposure: Nanoseconds for which it was exposed, where the recording says.
        synthesized: False for a camera's own frame.
        confidence: H x W `float32`, when asked for: each pixel's expected error, in the image's grey levels.
        white: The value of full brightness. A stream decides it for the frames that it returns; until then it is
            the largest of the image's type.
    """

    t: int
    image: Array
    exposure: int | None = None
    _: KW_ONLY
    synthesized: bool = False
    confidence: Array | None = None
    white: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "t", _nanoseconds(self.t))
        if self.exposure is not None:
            if isinstance(self.exposure, bool) or _nanoseconds(self.exposure) < 0:
                raise BrokenMessageError(f"an exposure is nanoseconds from 0, not {self.exposure!r}")
            object.__setattr__(self, "exposure", int(self.exposure))
        image = np.asarray(self.image)
        if image.dtype not in (np.uint8, np.uint16) or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
            raise BrokenMessageError(
                f"an image must be H x W or H x W x 3, uint8 or uint16, not {image.dtype} {image.shape}"
            )
        object.__setattr__(self, "image", image)
        object.__setattr__(self, "white", self.white or (1 << 8 * image.itemsize) - 1)
        check_size(*self.size)

    @property
    def size(self) -> Size:
        return self.image.shape[1], self.image.shape[0]


class SyncedFrame(Frame):
    """A frame for another sensor's stamp, which a bag keeps on a topic of its own."""


@dataclass(frozen=True, eq=False)
class Events:
    """A batch of events, as arrays of one length.

    Attributes:
        t: `int64` nanoseconds.
        x: `uint16` column, from the left.
        y: `uint16` row, from the top.
        p: `uint8`, 1 for brighter and 0 for darker.
        size: The sensor's (width, height), if its grid is not the frames'.
        triggers: External trigger edges, with the fields `t`, `edge` and `channel`.
        stamp: When the packet arrived, if the sensor has its own clock.
    """

    t: Array
    x: Array
    y: Array
    p: Array
    size: Size | None = None
    triggers: Array | None = None
    stamp: int | None = None

    def __post_init__(self) -> None:
        # Many datasets write darker as -1.
        brighter = _integers("p", np.asarray(self.p) > 0, np.uint8)
        object.__setattr__(self, "p", brighter)
        for name, dtype in (("t", np.int64), ("x", np.uint16), ("y", np.uint16)):
            object.__setattr__(self, name, _integers(name, getattr(self, name), dtype))
        lengths = [len(column) for column in self.columns]
        if len(set(lengths)) > 1:
            raise BrokenMessageError(f"events' t, x, y and p must have one length, not {lengths}")
        if self.size is not None:
            object.__setattr__(self, "size", check_size(*self.size))

    @classmethod
    def trusted(cls, t: Array, x: Array, y: Array, p: Array, **optional: Any) -> Events:
        """Wrap arrays that already have the right types, without the checks, which cost more than a small packet."""
        events = object.__new__(cls)
        vars(events).update(optional, t=t, x=x, y=y, p=p)
        return events

    @classmethod
    def none(cls) -> Events:
        return cls(*empty_columns(0))

    @classmethod
    def join(cls, batches: list[Events]) -> Events:
        if not batches:
            return cls.none()
        t, x, y, p = (np.concatenate(parts) for parts in zip(*(batch.columns for batch in batches), strict=True))
        return cls.trusted(t, x, y, p, size=batches[0].size)

    @property
    def columns(self) -> Columns:
        return self.t, self.x, self.y, self.p

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, chosen: slice | Array) -> Events:
        t, x, y, p = (np.ascontiguousarray(column[chosen]) for column in self.columns)
        return Events.trusted(t, x, y, p, size=self.size, triggers=self.triggers, stamp=self.stamp)

    @property
    def density(self) -> float:
        """Events a nanosecond. They must be sorted by time, and not be none."""
        return (len(self) - 1) / (int(self.t[-1] - self.t[0]) + 1)

    def copy(self) -> Events:
        triggers = None if self.triggers is None else self.triggers.copy()
        return Events.trusted(*self.sample(len(self) + 1).columns, size=self.size, triggers=triggers, stamp=self.stamp)

    def sample(self, most: int) -> Events:
        """Return a copy of at most that many events, evenly spread."""
        t, x, y, p = (column[:: len(self) // most + 1].copy() for column in self.columns)
        return Events.trusted(t, x, y, p, size=self.size)

    def after(self, count: int) -> Events:
        """Return what is left of a packet when its first `count` events and its triggers have been sent on."""
        stamp = None if self.stamp is None else self.stamp + int(self.t[min(count, len(self) - 1)] - self.t[0])
        return Events.trusted(*self[count:].columns, size=self.size, stamp=stamp)

    def between(self, start: int, end: int) -> Events:
        """Return the events in [start, end). They must be sorted by time."""
        return self[slice(*np.searchsorted(self.t, (start, end)))]

    def inside(self, size: Size) -> Events:
        """Return the events that lie in a picture of that size."""
        return self[(self.x < size[0]) & (self.y < size[1])]

    def in_time_order(self) -> Events:
        return self[np.argsort(self.t, kind="stable")] if (self.t[1:] < self.t[:-1]).any() else self


Columns: TypeAlias = tuple[Array, Array, Array, Array]
Item: TypeAlias = Frame | Events


def empty_columns(length: int) -> Columns:
    """Return uninitialised t, x, y and p arrays."""
    return (
        np.empty(length, np.int64),
        np.empty(length, np.uint16),
        np.empty(length, np.uint16),
        np.empty(length, np.uint8),
    )
