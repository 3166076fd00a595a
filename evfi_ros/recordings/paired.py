"""A recording whose frames and events are stored apart, in one file or in several."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path

from evfi_ros.errors import blame
from evfi_ros.items import SECOND, Events, Frame, Item, Size
from evfi_ros.recordings.base import NEVER, Recording, Selection, add_note, merged
from evfi_ros.recordings.frame_times import events_zero, find_stamps, in_nanoseconds, needs_times, with_unit
from evfi_ros.recordings.sources import EventSource, FrameSource, Parts, Stamps
from evfi_ros.recordings.tables import EventTable
from evfi_ros.recordings.units import UNITS, WORDS, event_timing, sensor_size, subpixels_of, unit_alone


class Paired(Recording):
    """Decides what the files leave open, and says so in `describe`.

    Attributes:
        times: The frames', in nanoseconds.
    """

    def __init__(self, path: Path, selection: Selection, parts: Parts) -> None:
        super().__init__(path, selection)
        self.kind, self.settings, self._parts = parts.kind, parts.settings, parts
        self._frames, self._events, self._facts = parts.frames, parts.events, dict(parts.facts)
        self._table = table = parts.events if isinstance(parts.events, EventTable) else None
        self.times: list[int] = []
        self._exposures: list[int] | None = None
        self._zero, self._keeps_clock = 0, not self._frames
        for problem in parts.notes:
            self.note(problem)
        if self._events:
            # Not self.note: with that cycle, files would stay open until the next garbage collection.
            self._events.note = partial(add_note, path, self.notes)
        if table and selection.event_time_unit:
            table.unit = UNITS[selection.event_time_unit]
        if self._frames:
            stamps = self._time_frames(self._frames)
        elif table:
            timing = event_timing(table)
            self._set_unit(table, unit_alone(timing) if timing else None)
        if table and table.darker:
            self._facts["polarity"] = f"{table.darker:g} is taken for darker"
        if self._events and (selection.subpixels or not self._events.size):
            self._place_events(self._events)
        if self._frames and self._events:
            self._compare_clocks(self._events, of_a_video=stamps is self._frames.own_stamps)

    @cached_property
    def size(self) -> Size:
        assert self._frames
        return Frame(0, self._frames.image(0)).size

    def _time_frames(self, frames: FrameSource) -> Stamps:
        given = UNITS.get(self.selection.frame_time_unit or "")
        beside = self._parts.stamps and replace(self._parts.stamps, unit=given or self._parts.stamps.unit)
        found = beside if beside and self.selection.frame_times else find_stamps(frames, self._events, beside, given)
        stamps, unit = with_unit(found, self._events)
        if self._table:
            self._set_unit(self._table, unit)
        self._facts["stamps"] = f"from {stamps.origin}" + ("" if found.unit else f", in {WORDS[stamps.unit or 1]}")
        times, exposures = in_nanoseconds(stamps)
        kept = self._matching(frames, stamps, times)
        self.times, self._exposures = times[kept], exposures and exposures[kept]
        return found

    def _set_unit(self, table: EventTable, unit: int | None) -> None:
        if unit and not table.unit:
            self._facts["event unit"] = f"{WORDS[unit]}, going by the values"
            if table.usual_unit not in (None, unit) and self._parts.aligned:
                self.note(f"its events' times fit the frames' as {WORDS[unit]}, and were read so")
        table.unit = table.unit or unit or 1

    def _matching(self, frames: FrameSource, stamps: Stamps, times: list[int]) -> slice:
        """Return the stamps that belong to the frames."""
        if frames.missing:
            self.note(f"is truncated: {len(frames)} of its {len(frames) + frames.missing} frames are there")
        if len(times) not in (len(frames), len(frames) + frames.missing) and not stamps.from_first:
            raise needs_times(f"has {len(frames)} {frames.kind}, but {stamps.origin} has {len(times)} times")
        return slice(len(frames))

    def _place_events(self, events: EventSource) -> None:
        frame_size, table = self.frame_size(), self._table
        if table:
            table.subpixels = self.selection.subpixels or subpixels_of(*table.places(), frame_size, table.subpixels)
            if table.subpixels > 1:
                self._facts["coordinates"] = f"{table.subpixels} steps to a pixel of the frames"
                return
        reason = ""
        if not (self._parts.aligned or events.size):
            events.size, reason = sensor_size(events, frame_size)
        grid = "a sensor of {}x{}".format(*events.size) if events.size else "the frames" if frame_size else "a sensor"
        self._facts["coordinates"] = f"pixels of {grid}" + f", since {reason}" * bool(reason)

    def _compare_clocks(self, events: EventSource, *, of_a_video: bool) -> None:
        self._zero = events_zero(self.times, events, of_a_video=of_a_video)
        if self._zero:
            self.note(f"the frames' times are taken to count from the start of {events.path.name}; see --time-offset")
        elif (first := events.first) and abs(first.t[0] - self.times[0]) > SECOND:
            t = int(first.t[0])
            if t > max(self.times) or events.last() < min(self.times):
                # A bag's packets have arrival times, from which the stream fits the offset.
                self._keeps_clock = first.stamp is not None
                self.event_shift = (self.times[0] if first.stamp is None else first.stamp) - t

    def frame_size(self) -> Size | None:
        return self.size if self._frames else None

    def files(self) -> list[Path]:
        sources = [source for source in (self._frames, self._events) if source]
        return [self.path, *self._parts.files, *(path for source in sources for path in source.files())]

    def close(self) -> None:
        self._parts.opened.close()

    def describe(self) -> dict[str, str]:
        return self._facts | {name.replace("_", " "): value for name, value in self.settings.items()}

    def selected(self) -> Iterator[Item]:
        start, end = -NEVER, NEVER
        if self.selection.start or self.selection.duration:
            first = self._events and self._events.first
            starts = self.times[:1] + ([int(first.t[0]) - self._zero + self.event_shift] if first else [])
            start, end = self.selection.span(min(starts, default=0))
        return merged(self._frames_in(start, end), self._events_in(start, end), self.event_shift)

    def _indices(self, start: int, end: int) -> Iterator[int]:
        first = next((index for index, t in enumerate(self.times) if t >= start), len(self.times))
        for index in takewhile(lambda index: self.times[index] < end, range(first, len(self.times))):
            self.progress = index / len(self.times)
            yield index

    def _frames_in(self, start: int, end: int) -> Iterator[Frame]:
        images = None
        for index in self._indices(start, end):
            assert self._frames
            images = images or self._frames.images(index)
            if (image := next(images, None)) is None:
                self.note(f"is truncated or damaged: only {index} of its {len(self.times)} frames could be read")
                return
            yield Frame(self.times[index], image, self._exposure(index))

    def _exposure(self, index: int) -> int | None:
        return (self._exposures[index] or None) if self._exposures else None

    def _events_in(self, start: int, end: int) -> Iterator[Events]:
        if not (source := self._events):
            return
        whole, reached = (start, end) == (-NEVER, NEVER), start
        start, end = (t - self.event_shift for t in (start, end))
        with blame(source.path):
            for events in source.batches(None if whole else start + self._zero):
                if not self._keeps_clock:  # The frames' times are on it already.
                    t = events.t - self._zero if self._zero else events.t
                    events = Events.trusted(t, *events.columns[1:], size=source.size)
                if not self._frames:
                    self.progress = source.progress
                if not whole and len(events):
                    if (events := events.in_time_order()).t[0] >= end:
                        return
                    events = events.between(start, end)
                reached = int(events.t[-1]) + self.event_shift if len(events) else reached
                yield events
        if source.truncated and (gap := (reached, NEVER, f"{source.path.name} is truncated")) not in self.gaps:
            self.note(f"{source.path.name} is truncated; everything before the cut was read")
            self.gaps.append(gap)
