"""How the events line up with the frames, in time and in space, and which part of the frames is output."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from evfi_ros.align.calibration_files import CalibrationFile
from evfi_ros.align.geometry import Calibration, View
from evfi_ros.align.pixel_map import PixelMap
from evfi_ros.errors import EvfiError
from evfi_ros.items import SECOND, Events, Frame, Size
from evfi_ros.stream.settings import Settings, parse_size
from evfi_ros.white import White


class Alignment:
    """Events are mapped only when they are used, so a better alignment also applies to those already held.

    Attributes:
        time_offset: Seconds added to event times, as the user set it.
        found_offset: Nanoseconds added too, which a search of the recording has found.
        lag: Nanoseconds by which events were measured to be late, beyond those.
        given: The calibration that the stream began with: the file's, or one pixel grid for sensors of one size.
        calibration: The one in use; None while the sensors are not aligned.
        pixel_map: From the sensor's pixels to the output's, unless they are the same.
        error: Why the calibration file does not fit the cameras.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        choices = settings.scene_distance, settings.event_camera, settings.frame_camera
        self._file = CalibrationFile(settings.calibration, *choices) if settings.calibration else None
        if settings.crop == "events" and self._file is None:
            raise EvfiError("crop=events needs a calibration; make one with evfi calibrate")
        self.time_offset, self.found_offset, self.lag = settings.time_offset, 0, 0
        self.given: Calibration | None = None
        self.calibration: Calibration | None = None
        self.pixel_map: PixelMap | None = None
        self.error: str | None = None
        self.frame_size: Size | None = None
        self.view: View | None = None
        self._sensor_size: Size | None = None
        self.swaps_axes = False
        self._white = White(settings.white)

    @property
    def event_size(self) -> Size | None:
        return self._sensor_size or (self.given.event_size if self.given else None) or self.frame_size

    @property
    def knows_sensor_size(self) -> bool:
        return self._sensor_size is not None

    @property
    def is_same_size(self) -> bool:
        return self.event_size == self.frame_size

    @property
    def total_offset(self) -> int:
        """Nanoseconds added to event times, after the clock."""
        from_file = self.given.time_offset if self.given else 0.0
        return round((self.time_offset + from_file) * SECOND) + self.found_offset - self.lag

    @property
    def framing(self) -> tuple[Size, View]:
        """The camera's frame size and the part that is output, once a frame has been seen."""
        assert self.frame_size is not None
        assert self.view is not None
        return self.frame_size, self.view

    @property
    def rows(self) -> tuple[float, float]:
        """Where the output's top and bottom lie in the camera's frame, from 0 to 1."""
        (_, height), view = self.framing
        return view.box[1] / height, (view.box[1] + view.box[3]) / height

    def correct(self, offset: int, *, swap_axes: bool) -> None:
        """Apply what a search of the recording has found, before its first frame."""
        self.found_offset, self.swaps_axes = offset, swap_axes

    def note_sensor(self, size: Size | None) -> None:
        if size not in (None, self._sensor_size):
            changed, self._sensor_size = size != self.event_size, size
            if changed and self.frame_size:
                self._resize()

    def show(self, frame: Frame) -> Frame:
        """Return what is output for a camera's frame."""
        if frame.size != self.frame_size or self.view is None:
            self.view = self._view(frame.size, self._settings.crop_box)
            self.frame_size = frame.size
            self._resize()
        return replace(frame, image=self.view.apply(frame.image), white=self._white.of(frame.image))

    def _view(self, frame_size: Size, box: tuple[int, ...] | None) -> View:
        settings = self._settings
        return View.of(frame_size, box, settings.scale, parse_size(settings.resize) if settings.resize else None)

    def _resize(self) -> None:
        assert self.frame_size is not None
        self.given = self.calibration = self.pixel_map = self.error = None
        if self._file is not None:
            try:
                self.given = self._file.for_sizes(self._sensor_size, self.frame_size)
            except EvfiError as error:
                self.error = str(error)
                raise
            if self._settings.crop == "events":
                assert self.event_size is not None
                box = PixelMap(self.given, self.event_size, View.of(self.frame_size)).inner_box()
                self.view = self._view(self.frame_size, box)
        elif self.swaps_axes:
            self.given = Calibration.swapped(self.frame_size)
        elif self.is_same_size:
            self.given = Calibration(np.eye(3))
        self.use(self.given)

    def use(self, calibration: Calibration | None) -> None:
        assert self.view is not None
        assert self.event_size is not None
        self.calibration, self.pixel_map = calibration, None
        if calibration is None:
            return
        is_flat = not (calibration.has_lenses or calibration.parallax)
        unmoved = is_flat and np.allclose(self.view.matrix @ calibration.homography, np.eye(3))
        if calibration.inverted or not unmoved or self.view.size != self.event_size:
            self.pixel_map = PixelMap(calibration, self.event_size, self.view)

    def mapped(self, events: Events) -> Events:
        """Return the sensor's events on the output's pixels, or none while the two are not aligned."""
        if self.calibration is None:
            return Events.none()
        return self.pixel_map(events) if self.pixel_map else events

    def heard(self, events: Events) -> Events:
        """Return them `mapped`, and count their sensor pixels as working from now on."""
        if self.pixel_map:
            self.pixel_map.note_fired(events)
        return self.mapped(events)
