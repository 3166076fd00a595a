"""Frames, their stamps and events, as parts that are stored apart."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from evfi_ros.errors import EvfiError
from evfi_ros.items import TRIGGER, Array, Events, Size, check_size
from evfi_ros.recordings.base import Recording
from evfi_ros.recordings.pictures import read_picture

_SAMPLED_EVENTS = 1 << 17


class EventSource:
    """A file or folder of events, which gives their times in nanoseconds. Each reading stands alone.

    Attributes:
        size: The sensor's, if the file states it.
        has_triggers: The format can hold them.
        zero: The time from which the maker's own programs count, if that is not 0.
        truncated: It was cut short, as far as is known so far.
        note: Takes what is wrong with the file.
    """

    kind = ""
    has_triggers = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size: Size | None = None
        self.zero = 0
        self.truncated = False
        self.progress: float | None = None
        self.note: Callable[[str], None] = _ignore

    def batches(self, start: int | None = None) -> Iterator[Events]:
        """Yield the events. What comes before the time `start` may be skipped."""
        raise NotImplementedError

    def files(self) -> list[Path]:
        return [self.path]

    @cached_property
    def first(self) -> Events | None:
        """The first event."""
        return next((events[:1] for events in self.batches() if len(events)), None)

    @cached_property
    def scanned(self) -> tuple[int, Array]:
        """The last event's time and all the triggers, for which the whole file is read."""
        last, triggers = 0, [np.empty(0, TRIGGER)]
        for events in self.batches():
            last = int(events.t[-1]) if len(events) else last
            if events.triggers is not None and len(events.triggers):
                triggers.append(events.triggers.copy())
        return last, np.concatenate(triggers)

    def last(self) -> int:
        return self.scanned[0]

    def triggers(self) -> Array:
        return self.scanned[1] if self.has_triggers else np.empty(0, TRIGGER)

    def places(self) -> tuple[Array, Array]:
        """Return the x and y of a sample of the events, as they are stored."""
        sample: list[Events] = []
        for events in self.batches():
            sample.append(events)
            if sum(map(len, sample)) >= _SAMPLED_EVENTS:
                break
        return Events.join(sample).columns[1:3]


def _ignore(_: str) -> None:
    pass


class EventsOf(EventSource):
    """The events of a recording that may also have frames of its own."""

    has_triggers = True

    def __init__(self, recording: Recording) -> None:
        super().__init__(recording.path)
        self._recording, self.kind = recording, recording.kind
        self.size = self.first.size if self.first else None

    def batches(self, start: int | None = None) -> Iterator[Events]:
        yield from (item for item in self._recording if isinstance(item, Events))
        for problem in self._recording.notes:
            self.note(f"{self.path.name} {problem}")

    def files(self) -> list[Path]:
        return self._recording.files()


@dataclass
class Stamps:
    """Frames' times, as they are written.

    Attributes:
        origin: Where they are from, in words.
        unit: Nanoseconds in their unit, if the format fixes it.
        usual_unit: The unit that this layout has, unless the values rule it out.
        ends: The exposures' ends, if `values` are their starts.
        exposures: In nanoseconds.
        from_first: They are known to begin with the first frame, even if there are too few.
    """

    origin: str
    values: Sequence[Decimal | int]
    unit: int | None = None
    usual_unit: int | None = None
    ends: Sequence[Decimal] | None = None
    exposures: Sequence[int] | None = None
    from_first: bool = False

    @classmethod
    def of(cls, origin: str, values: Array, **rest: Any) -> Stamps:
        if values.dtype.kind not in "iuf" or not np.isfinite(values).all():
            raise EvfiError(f"{origin} must hold times, as numbers")
        return cls(origin, [Decimal(str(value)) for value in values.ravel().tolist()], **rest)


class FrameSource:
    """A sequence of images.

    Attributes:
        own_stamps: Times that count from its own start, as a video's do.
        missing: How many frames a cut has taken from its end.
    """

    kind = ""
    own_stamps: Stamps | None = None
    missing = 0

    def __len__(self) -> int:
        raise NotImplementedError

    def image(self, index: int) -> Array:
        return next(self.images(index))

    def images(self, first: int) -> Iterator[Array]:
        return map(self.image, range(first, len(self)))

    def files(self) -> list[Path]:
        return []


class Pictures(FrameSource):
    kind = "pictures"

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def image(self, index: int) -> Array:
        return read_picture(self.paths[index])

    def files(self) -> list[Path]:
        return self.paths


class FrameArray(FrameSource):
    """Anything that can be sliced like an array of N x H x W, perhaps x 1 or x 3."""

    kind = "frames"

    def __init__(self, name: str, array: Any, *, bgr: bool = False) -> None:
        if len(array.shape) < 3 or array.shape[3:] not in ((), (1,), (3,)):
            raise EvfiError(f"{name} is {array.shape}; it must be N x H x W, or N x H x W x 3")
        check_size(array.shape[2], array.shape[1])
        self._array, self._bgr = array, bgr

    def __len__(self) -> int:
        return int(self._array.shape[0])

    def image(self, index: int) -> Array:
        return grey_or_rgb(self._array[index : index + 1][0], bgr=self._bgr)


def grey_or_rgb(image: Array, *, bgr: bool) -> Array:
    if image.shape[2:] == (1,):
        return image[..., 0]
    return np.ascontiguousarray(image[..., ::-1]) if bgr and image.ndim == 3 else image


@dataclass
class Parts:
    """What a file or a folder holds.

    Attributes:
        aligned: The events are on the frames' pixels, by the layout's definition.
        settings: Those that belong to this recording, such as its `calibration`.
        files: Others that it is read from.
        facts: What `info` should say about it.
        notes: What is wrong with it.
        opened: Closes the files that stay open between readings.
    """

    kind: str
    frames: FrameSource | None = None
    events: EventSource | None = None
    stamps: Stamps | None = None
    aligned: bool = False
    settings: dict[str, str] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    opened: ExitStack = field(default_factory=ExitStack)

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        """An error's traceback would keep the files open, and an open HDF5 file cannot be written to."""
        with self.opened:
            yield
            self.opened = self.opened.pop_all()
