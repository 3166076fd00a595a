"""The one stage that knows about late, repeated, stray and restarted input."""

from __future__ import annotations

import logging
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import pairwise

from evfi_ros.align.clock import Clock
from evfi_ros.align.triggers import Triggers
from evfi_ros.errors import EvfiError
from evfi_ros.events.gaps import LEAP
from evfi_ros.events.ring import EventRing
from evfi_ros.items import SECOND, Events, Frame, Item
from evfi_ros.stream.alignment import Alignment
from evfi_ros.stream.event_order import EventOrder
from evfi_ros.stream.frame_order import LONGEST_INTERVAL, FrameOrder, alike
from evfi_ros.stream.settings import Settings

_log = logging.getLogger(__name__)
FURTHEST_OFFSET = 3 * SECOND  # That is searched for, and by which events may therefore come after their frames.
_STAMP_TO_MIDDLE = {"start": 0.5, "middle": 0.0, "end": -0.5}
_SPARE_EVENTS = SECOND // 10  # Kept before the oldest keyframe, in case the alignment moves.


@dataclass(eq=False)
class Keyframe:
    """A camera's frame.

    Attributes:
        shown: Its part that is output.
        sensor_t: Its mid-exposure on the event sensor's clock, once that is fixed.
        pulse: How long its trigger lasted, or 0.
        restored: What `deblur` has made of it.
        late: By how much the events of that instant come later than the alignment says.
    """

    original: Frame
    shown: Frame
    sensor_t: int | None = None
    pulse: int = 0
    restored: Frame | None = None
    late: int = 0

    @property
    def t(self) -> int:
        return self.original.t

    def output(self, *, restored: bool) -> Frame:
        return self.restored if restored and self.restored else self.shown


class Break(Enum):
    """Why what is held is about to go."""

    GAP = auto()  # The keyframes go: the next is far off, or of another size.
    RESTART = auto()  # The keyframes go: time has gone back.
    SENSOR_RESTART = auto()  # The events go.


class Ordering:
    """Holds one unbroken run of keyframes, and its events as the sensor sent them. Only its commands change it.

    Attributes:
        keyframes: In time order. Other stages read this list, and keep none of their own.
        counts: `events`, `repeated_events`, `late_events`, `stray_events`, `late_keyframes`, `restarts`,
            `sensor_restarts` and `gaps`.
        longest_gap: Nanoseconds, of those `gaps`.
        starved: Whether events that were needed have been lost to a full buffer.
    """

    def __init__(self, settings: Settings) -> None:
        self.alignment = Alignment(settings)
        self.ring = EventRing(settings.buffer_megabytes)
        self.clock = Clock(settings.clock, Triggers(settings.trigger_channel, settings.trigger_edge))
        self.keyframes: list[Keyframe] = []
        self.counts: Counter[str] = Counter()
        self.frames, self.events = FrameOrder(), EventOrder(self.ring, self.clock, self.counts)
        self.longest_gap, self.starved = 0, False
        self._max_wait = round(settings.max_wait * SECOND)
        self.update(settings)
        self._not_awaited: int | None = None  # No events before this time are waited for.
        self._awaits_restart = False  # The frames have jumped to before the events, which may be about to follow.

    def update(self, settings: Settings) -> None:
        """Take the settings that may change while the stream runs."""
        self.alignment.time_offset = settings.time_offset
        self._to_middle = round(_STAMP_TO_MIDDLE[settings.frame_stamp] * settings.exposure * SECOND)

    def take(self, item: Item) -> Iterator[Break]:
        """Take a frame or a batch. At each `Break` that this yields, use what is held before going on."""
        if isinstance(item, Events):
            yield from self._take_events(item.in_time_order())
        elif isinstance(item, Frame):
            yield from self._take_frame(item)
        else:
            raise EvfiError(f"push takes a Frame or Events, not {type(item).__name__}")
        self._place()

    def stop_waiting(self, t: int) -> None:
        """Take it that no more events before `t` will come."""
        self._not_awaited = t if self._not_awaited is None else max(self._not_awaited, t)
        self.events.stop_waiting(self.sensor_time(t))
        self._place()

    def finish(self) -> None:
        """Wait for no more events of the keyframes so far."""
        if self.keyframes:
            self.events.stop_waiting(self.sensor_time(self.keyframes[-1].t) + LEAP)
            self.stop_waiting(self.keyframes[-1].t)

    def forget_before(self, t: int) -> None:
        """Drop the keyframes before the one at or before `t`, and their events."""
        del self.keyframes[: max(self.index_at(t), 0)]
        needed = self.event_time(self.keyframes[0]) if self.keyframes else None
        # Events that lie before all keyframes may be from after a restart that the frames have yet to show.
        if needed is not None and self.ring.newest is not None and needed <= self.ring.newest:
            self.ring.discard_before(needed - max(self.alignment.lag, 0) - _SPARE_EVENTS)

    def use(self, start: int, end: int) -> Events:
        """Return a view of the events in [start, end) of the sensor's clock. Those that come later count as late."""
        if self.ring.whole_from is not None and start < self.ring.whole_from and not self.starved:
            _log.warning("events that were needed did not fit in the buffer; raise buffer_megabytes")
            self.starved = True
        self.events.used_until = end if self.events.used_until is None else max(self.events.used_until, end)
        return self.ring.between(start, end)

    def clear(self) -> None:
        self._begin_run()
        self.frames, self._awaits_restart = FrameOrder(), False
        self.events.clear()

    def index_at(self, t: int) -> int:
        """Return the index of the newest keyframe at or before `t`, or -1."""
        return bisect_right(self.keyframes, t, key=lambda keyframe: keyframe.t) - 1

    def has_events_until(self, t: int) -> bool:
        """Return whether the events before `t` are in, or will not be waited for."""
        if self._not_awaited is not None and self._not_awaited >= t:
            return True
        reached = self.reached(t)
        return reached is not None and reached >= t

    def reached(self, t: int) -> int | None:
        """Return how far events have come, on the frames' clock as it stands at `t`."""
        if self.ring.newest is None or self._awaits_restart:
            return None
        return t + self.ring.newest + self.alignment.total_offset - self.clock.horizon(t + self._to_middle)

    def sensor_time(self, t: int) -> int:
        """Return about the time that the events carry which belong to the stamp `t`."""
        return self.clock.estimate(t + self._to_middle) - self.alignment.total_offset

    def event_time(self, keyframe: Keyframe) -> int:
        """Return the time that the events of a keyframe's mid-exposure carry."""
        if keyframe.sensor_t is None:
            return self.sensor_time(keyframe.t)
        return keyframe.sensor_t - self.alignment.total_offset

    def event_times(self, keyframes: Sequence[Keyframe]) -> list[int]:
        """Return rising times for successive keyframes. If the clock has jumped between them, the newest decides."""
        times = [self.event_time(keyframe) for keyframe in keyframes]
        steps = zip(pairwise(times), pairwise(keyframes), strict=True)
        if all(0.5 < (b - a) / (second.t - first.t) < 2 for (a, b), (first, second) in steps):
            return times
        return [times[-1] + keyframe.t - keyframes[-1].t for keyframe in keyframes]

    @property
    def _frames_at(self) -> int | None:
        return self.sensor_time(self.keyframes[-1].t) if self.keyframes else None

    def _place(self) -> None:
        """Put each keyframe on the sensor's clock, once its events are in."""
        if not self.keyframes or self.keyframes[-1].sensor_t is not None:
            return
        if self.ring.newest is None or self._awaits_restart:
            return
        alignment = self.alignment
        for keyframe in [each for each in self.keyframes if each.sensor_t is None]:
            middle = keyframe.t + self._to_middle
            self.clock.recognise(middle - alignment.total_offset, same_grid=alignment.is_same_size)
            if not self.has_events_until(keyframe.t):
                return
            keyframe.sensor_t, keyframe.pulse = self.clock.place(middle), self.clock.pulse

    def _take_events(self, events: Events) -> Iterator[Break]:
        if len(events) and self.ring.newest is not None and events.size not in (None, self.alignment.event_size):
            yield Break.SENSOR_RESTART
            self.events.clear()
            self._unplace()
        self.alignment.note_sensor(events.size)
        newest, frames_at = self.ring.newest, self._frames_at
        self.events.take(events, frames_at)
        if self._awaits_restart and self.events.old_from is not None:
            self._restart_events(alone=False)
        elif self._awaits_restart and self.ring.newest != newest and frames_at is not None:
            self._awaits_restart = self.events.has_left(frames_at)
        elif self.events.has_gone_back:
            yield Break.SENSOR_RESTART
            self._restart_events(alone=True)

    def _restart_events(self, *, alone: bool) -> None:
        self.counts["sensor_restarts"] += alone
        self.events.restart(alone=alone)
        self._unplace()

    def _unplace(self) -> None:
        self._awaits_restart = False
        for keyframe in self.keyframes:
            keyframe.sensor_t = None

    def _take_frame(self, frame: Frame) -> Iterator[Break]:
        # Our own copy, because a caller may fill the same array with the next picture.
        frames = self.frames.take(replace(frame, image=frame.image.copy(), synthesized=False, confidence=None))
        self.counts["late_keyframes"] += 1 - len(frames)  # Two take back the count of the first.
        if not frames:
            return
        if self.keyframes:
            yield from self._break_before(frames[0], self.keyframes[-1].original)
        self.keyframes += [Keyframe(each, self.alignment.show(each)) for each in frames]
        if self._awaits_restart:
            self._awaits_restart = self.ring.newest is not None and self.ring.newest > self.sensor_time(frame.t)
        self.events.reconsider(self._frames_at)
        lateness = min(max(-self.alignment.total_offset - self.alignment.lag, 0), FURTHEST_OFFSET)
        self.stop_waiting(frame.t - self._max_wait - lateness)

    def _break_before(self, frame: Frame, last: Frame) -> Iterator[Break]:
        step = frame.t - last.t
        if 0 < step <= LONGEST_INTERVAL and alike(frame, last):
            return
        self.finish()
        if step > 0:
            yield Break.GAP
            if step > LONGEST_INTERVAL:
                self.counts["gaps"] += 1
                self.longest_gap = max(self.longest_gap, step)
                self._awaits_restart = True
        else:
            yield Break.RESTART
            self.counts["restarts"] += 1
            self.events.used_until = None
            if self.events.old_from is not None:
                self._restart_events(alone=False)
            else:
                self._awaits_restart = True
        self._begin_run()

    def _begin_run(self) -> None:
        self.keyframes.clear()
        self._not_awaited = None
