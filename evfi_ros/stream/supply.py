"""The events, held as the sensor sent them and handed out lined up with the frames."""

from __future__ import annotations

import logging

import numpy as np

from evfi_ros.align.calibration_files import CalibrationFile
from evfi_ros.align.clock import Clock
from evfi_ros.align.geometry import Calibration, View
from evfi_ros.align.pixel_map import PixelMap
from evfi_ros.align.triggers import Triggers
from evfi_ros.errors import EvfiError
from evfi_ros.events.ring import EventRing
from evfi_ros.items import MILLISECOND, SECOND, Array, Events, Frame, Size
from evfi_ros.stream.schedule import Keyframe
from evfi_ros.stream.settings import Settings, parse_size
from evfi_ros.white import White

_log = logging.getLogger(__name__)
_RESTART = 20 * MILLISECOND  # Packets are out of order by a few milliseconds at most.
_STAMP_TO_MIDDLE = {"start": 0.5, "middle": 0.0, "end": -0.5}


class EventSupply:
    """Events are mapped only when they are used, so a better alignment also applies to those already held.

    Attributes:
        time_offset: Seconds added to event times, as the user set it.
        lag: Nanoseconds by which events were measured to be late, beyond that.
        calibration: None until it is known.
        pixel_map: From the sensor's pixels to the output's, unless they are the same.
        most_events: Thin each window to about this many.
        thinned: Events left out that way.
        starved: Windows that had lost events to a full buffer.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        choices = settings.scene_distance, settings.event_camera, settings.frame_camera
        self._file = CalibrationFile(settings.calibration, *choices) if settings.calibration else None
        if settings.crop == "events" and self._file is None:
            raise EvfiError("crop=events needs a calibration; make one with evfi calibrate")
        self.ring = EventRing(settings.buffer_megabytes)
        self.clock = Clock(settings.clock, Triggers(settings.trigger_channel, settings.trigger_edge))
        self.time_offset, self.lag = settings.time_offset, 0
        self.most_events: int | None = None
        self.thinned = self.starved = 0
        self.calibration: Calibration | None = None
        self.problem: str | None = None
        self.frame_size: Size | None = None
        self.view: View | None = None
        self._sensor_size: Size | None = None
        self.pixel_map: PixelMap | None = None
        self._white = White(settings.white)
        self._to_middle = round(_STAMP_TO_MIDDLE[settings.frame_stamp] * settings.exposure * SECOND)

    @property
    def event_size(self) -> Size | None:
        return self._sensor_size or (self.calibration.event_size if self.calibration else None) or self.frame_size

    @property
    def total_offset(self) -> int:
        """Nanoseconds added to event times, after the clock."""
        from_file = self.calibration.time_offset if self._file and self.calibration else 0.0
        return round((self.time_offset + from_file) * SECOND) - self.lag

    @property
    def coverage(self) -> Array | None:
        """The output pixels that the event sensor sees, if it is not simply all of them."""
        return self.pixel_map.coverage if self.pixel_map else None

    @property
    def framing(self) -> tuple[Size, View]:
        """The camera's frame size and the part that is output, once a frame has been seen."""
        assert self.frame_size is not None
        assert self.view is not None
        return self.frame_size, self.view

    def restarts_with(self, events: Events) -> bool:
        if self.ring.newest is None or not len(events):
            return False
        return int(events.t[-1]) < self.ring.newest - _RESTART or events.size not in (None, self.event_size)

    def restart(self) -> None:
        self.ring.clear()
        self.clock.restart()

    def add(self, events: Events) -> None:
        if events.size not in (None, self._sensor_size):
            changed, self._sensor_size = events.size != self.event_size, events.size
            if changed and self.frame_size:
                self._resize()
        self.clock.observe(events)
        self.ring.add(events)

    def show(self, frame: Frame) -> Frame:
        """Return what is output for a camera's frame."""
        if frame.size != self.frame_size or self.view is None:
            self.view = self._view(frame.size, self._settings.crop_box)
            self.frame_size = frame.size
            self._resize()
        return Frame(frame.t, self.view.apply(frame.image), white=self._white.of(frame.image))

    def _view(self, frame_size: Size, box: tuple[int, ...] | None) -> View:
        settings = self._settings
        return View.of(frame_size, box, settings.scale, parse_size(settings.resize) if settings.resize else None)

    def _resize(self) -> None:
        assert self.frame_size is not None
        self.calibration = self.pixel_map = self.problem = None
        assert self.event_size is not None
        if self._file is None:
            if self.event_size == self.frame_size:
                self.use(Calibration(np.eye(3)))
            else:
                self.problem = (
                    "events are {}x{} and frames {}x{}, so frames alone are used until they are aligned: move the "
                    "rig for auto_align, or pass a calibration from evfi calibrate"
                ).format(*self.event_size, *self.frame_size)
                _log.warning("%s", self.problem)
            return
        try:
            self.calibration = calibration = self._file.for_sizes(self._sensor_size, self.frame_size)
        except EvfiError as error:
            self.problem = str(error)
            raise
        if self._settings.crop == "events":
            box = PixelMap(calibration, self.event_size, View.of(self.frame_size)).inner_box()
            self.view = self._view(self.frame_size, box)
        self.use(calibration)

    def use(self, calibration: Calibration) -> None:
        assert self.view is not None
        assert self.event_size is not None
        plain = not (calibration.inverted or calibration.event_lens or calibration.frame_lens)
        unmoved = plain and np.allclose(self.view.matrix @ calibration.homography, np.eye(3))
        self.pixel_map = (
            None if unmoved and self.view.size == self.event_size else PixelMap(calibration, self.event_size, self.view)
        )
        self.calibration, self.problem = calibration, None

    def complete(self, t: int) -> bool:
        """Return whether events have come up to `t`, on the frames' clock."""
        reached = self.reached(t)
        return reached is not None and reached >= t

    def reached(self, t: int) -> int | None:
        """Return how far events have come, on the frames' clock as it stands at `t`."""
        if self.ring.newest is None:
            return None
        self.clock.recognise(t + self._to_middle - self.total_offset, same_grid=self.event_size == self.frame_size)
        return t + self.ring.newest + self.total_offset - self.clock.horizon(t + self._to_middle)

    def event_time(self, keyframe: Keyframe) -> int:
        """Return the time that the events of a keyframe's mid-exposure carry."""
        return self._clock_time(keyframe) - self.total_offset

    def _clock_time(self, keyframe: Keyframe) -> int:
        """Return a keyframe's mid-exposure on the event sensor's clock."""
        if keyframe.sensor_t is None:
            if self.ring.newest is None:
                return keyframe.t + self._to_middle
            self.complete(keyframe.t)
            keyframe.sensor_t = self.clock.place(keyframe.t + self._to_middle)
        return keyframe.sensor_t

    def sensor_window(self, start: int, end: int) -> Events:
        """Return a view of the events in [start, end) of the sensor's clock, or none while they are not aligned."""
        if self.calibration is None:
            return Events.none()
        if self.ring.whole_from is not None and start < self.ring.whole_from:
            if not self.starved:
                _log.warning("events that were needed did not fit in the buffer; raise buffer_megabytes")
            self.starved += 1
        return self.ring.between(start, end)

    def window(self, start: int, end: int) -> Events:
        """Return the same events on the output's pixels."""
        events = self.sensor_window(start, end)
        if self.most_events and len(events) > self.most_events:
            kept = events[:: -(-len(events) // self.most_events)]
            self.thinned += len(events) - len(kept)
            events = kept
        return self.mapped(events)

    def mapped(self, events: Events) -> Events:
        return self.pixel_map(events) if self.pixel_map else events
