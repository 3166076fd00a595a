"""What all readers have in common: the choice of a part, time order, and notes on what was wrong."""

from __future__ import annotations

import logging
import math
from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from evfi_ros.align.geometry import Lens
from evfi_ros.errors import EvfiError, blame
from evfi_ros.events.gaps import sure_end
from evfi_ros.items import SECOND, Array, Events, Frame, Item, Size
from evfi_ros.recordings.image_messages import ImageStyle

_log = logging.getLogger(__name__)
_LOOK_AHEAD = SECOND // 2  # More than a recorder lets one topic run ahead of another.
_LEAP = 3 * SECOND  # A frame this far ahead may have a wrong stamp, so it does not wait for its events.
_MOST_HELD = 5000
_MOST_LOGGED = 10
NEVER = 1 << 62
Unit = Literal["s", "ms", "us", "ns"]
_Thing = TypeVar("_Thing")
_Model = TypeVar("_Model", bound=BaseModel)


class Selection(BaseModel):
    """Which part of a recording to read, and what its files do not say."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    start: float = Field(0.0, ge=0, le=1e8, description="Seconds to skip at the beginning.")
    duration: float | None = Field(None, gt=0, le=1e8, description="Seconds to read. Default: to the end.")
    image_topic: str | None = Field(
        None, description="A bag's image topic, or an HDF5 file's frames, if it has several."
    )
    events_topic: str | None = Field(None, description="Likewise for its events.")
    events: Path | None = Field(None, description="The events of a folder of pictures or a video, in another file.")
    frame_times: Path | None = Field(
        None, description="A file with each frame's time. Default: one beside them, triggers, names, or the video's."
    )
    event_time_unit: Unit | None = Field(None, description="Of events in a table. Default: decided from the values.")
    frame_time_unit: Unit | None = Field(None, description="Likewise for the frames' times.")
    subpixels: int | None = Field(
        None, ge=1, le=65536, description="Steps of an event's coordinates in a pixel. Default: decided likewise."
    )

    def span(self, origin: int) -> tuple[int, int]:
        start = origin + round(self.start * SECOND)
        return start, start + round(self.duration * SECOND) if self.duration else NEVER


def add_note(path: Path, notes: Counter[str], problem: str) -> None:
    if problem not in notes and len(notes) < _MOST_LOGGED:
        _log.warning("%s: %s", path, problem)
    notes[problem] += 1


class Recording:
    """A file or folder of frames and events. Iterating streams it, in time order.

    Attributes:
        progress: The share that has been read, if known.
        notes: What was wrong with it so far, and how often.
        gaps: The spans of time whose events are missing, each with its cause.
        style: The `frame_id` and encoding of the last frame.
        settings: Those that come with it, such as a dataset's own `calibration`.
        event_shift: About what to add to event times to interleave them with frames that have another clock.
    """

    kind = ""

    def __init__(self, path: Path, selection: Selection) -> None:
        self.path, self.selection = path, selection
        self.progress: float | None = None
        self.notes: Counter[str] = Counter()
        self.gaps: list[tuple[int, int, str]] = []
        self.style = ImageStyle()
        self.settings: dict[str, str] = {}
        self.event_shift = 0

    def stored(self) -> Iterator[Item]:
        """Yield everything, in roughly the order of time."""
        raise NotImplementedError

    def selected(self) -> Iterator[Item]:
        """Yield the selected part. A reader that can seek replaces this."""
        return cut(in_time_order(self.stored()), self.selection)

    def files(self) -> list[Path]:
        """Return the paths that it is read from, which no output may replace."""
        return [self.path]

    def with_own_settings(self, settings: _Model) -> _Model:
        """Add the calibration that comes with it, unless one is given."""
        given = settings.model_dump(include=set(self.settings), exclude_none=True)
        if not self.settings or "calibration" in given:
            return settings
        _log.info("%s: using its own calibration, %s", self.path, self.settings["calibration"])
        return settings.model_copy(update=self.settings | given)

    def frame_size(self) -> Size | None:
        """Return the first frame's size, for the events that come before it."""
        return next((item.size for item in islice(self, _MOST_HELD) if isinstance(item, Frame)), None)

    def lenses(self, event_size: Size, frame_size: Size) -> tuple[Lens | None, Lens | None]:
        """Return the event camera's lens and the frame camera's, where it says."""
        return None, None

    def stamps(self, name: str) -> Array:
        raise EvfiError(f"{self.path}: has no topic {name}, because only bags have topics")

    def describe(self) -> dict[str, str]:
        return {}

    def close(self) -> None:
        """Close the files that stay open between readings. Dropping the recording does so too."""

    def note(self, problem: str) -> None:
        add_note(self.path, self.notes, problem)

    def until_damaged(self, items: Iterator[_Thing]) -> Iterator[_Thing]:
        """Yield what comes before the damage in a file that was cut short, and say so."""
        count = 0
        try:
            with blame(self.path):
                for item in items:
                    count += 1
                    yield item
        except EvfiError as error:
            if not count:
                raise
            cause = str(error).removeprefix(f"{self.path}: ")
            self.note(f"is truncated or damaged ({cause}); everything before that point was read")

    def __iter__(self) -> Iterator[Item]:
        with blame(self.path):
            yield from self.selected()


def on_frame_clock(events: Events, frame_t: int | None) -> int:
    """Return about what to add to a batch's times to compare them with frame stamps."""
    if events.stamp is None:
        return 0
    first = int(events.t[0]) if len(events) else 0
    shares_clock = (
        len(events) and frame_t is not None and abs(frame_t - first) <= abs(frame_t - events.stamp) + _LOOK_AHEAD
    )
    return 0 if shares_clock else events.stamp - first


def start_of(item: Item, frame_t: int | None) -> int | None:
    """Return when an item begins, on the clock of a frame stamped `frame_t`."""
    if isinstance(item, Frame):
        return item.t
    return int(item.t[0]) + on_frame_clock(item, frame_t) if len(item) else item.stamp


def merged(frames: Iterator[Frame], batches: Iterator[Events], shift: int = 0) -> Iterator[Item]:
    """Interleave frames and events that are stored apart. `shift` takes event times to the frames' clock."""
    frame, ordered = next(frames, None), filter(holds_anything, map(Events.in_time_order, batches))
    for events, following in pairwise(chain(ordered, [Events.none()])):
        end = sure_end(events) if len(events) else -NEVER
        if len(events) and len(following) and events.t[0] <= following.t[0]:
            end = min(end, int(following.t[0]))  # An event with a stray time must not draw all frames before it.
        while frame is not None and frame.t - shift <= end:
            before = int(np.searchsorted(events.t, frame.t - shift))
            yield from filter(holds_anything, [events[:before]])
            yield frame
            events, frame = events.after(before), next(frames, None)
        yield events
    if frame is not None:
        yield frame
        yield from frames


def holds_anything(events: Events) -> bool:
    return bool(len(events) or (events.triggers is not None and len(events.triggers)))


def in_time_order(items: Iterator[Item]) -> Iterator[Item]:
    """Interleave two topics that were each stored in order, cutting batches at the frames."""
    frames: deque[Frame] = deque()
    batches: deque[Events] = deque()
    last_frame: int | None = None
    for item in items:
        leaps = False
        # Where a topic's time goes back, what is held of it would wait in vain for the other topic to catch up.
        if isinstance(item, Frame):
            while frames and item.t < frames[-1].t:
                yield frames.popleft()
            frames.append(item)
            leaps, last_frame = last_frame is not None and item.t - last_frame > _LEAP, item.t
        elif holds_anything(item):
            item = item.in_time_order()
            while batches and len(item) and len(batches[-1]) and item.t[-1] < batches[-1].t[0]:
                yield batches.popleft()
            batches.append(item)
        while frames and batches:
            events, t = batches[0], frames[0].t
            shift = on_frame_clock(events, t)
            before = int(np.searchsorted(events.t, t - shift))
            if not before and len(events):
                yield frames.popleft()
            elif before == len(events) or shift or sure_end(events) < t:
                yield batches.popleft()
            else:
                yield events[:before]
                batches[0] = events.after(before)
        while leaps and frames:
            yield frames.popleft()
        held: deque[Frame] | deque[Events] = frames or batches
        while len(held) > _MOST_HELD or (len(held) > 1 and _span(held[1], held[-1]) > _LOOK_AHEAD):
            yield held.popleft()
    yield from frames
    yield from batches


def packets(events: Events, span: int) -> Iterator[Events]:
    """Cut a batch into packets of at most `span` nanoseconds, as a driver sends them."""
    while len(events):
        count = int(np.searchsorted(events.t, events.t[0] + span))
        yield events[:count]
        events = events.after(count)


def _span(first: Item, last: Item) -> float:
    start, end = start_of(first, None), start_of(last, None)
    return -math.inf if start is None or end is None else abs(end - start)


def cut(items: Iterator[Item], selection: Selection, origin: int | None = None) -> Iterator[Item]:
    """Yield the selected part, counted from `origin` or else from the first item."""
    if not (selection.start or selection.duration):
        yield from items
        return
    span, frame_t = None if origin is None else selection.span(origin), None
    for item in items:
        frame_t = item.t if isinstance(item, Frame) else frame_t
        if (t := start_of(item, frame_t)) is None:
            continue
        span = span or selection.span(t)
        if t >= span[1]:
            return
        if isinstance(item, Events) and not on_frame_clock(item, frame_t):
            if len(part := item.between(*span)):
                yield part
        elif t >= span[0]:
            yield item
