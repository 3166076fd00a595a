"""The stage that takes the blur and the rolling-shutter skew out of a keyframe, for any model."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from evfi_ros.align.pixel_map import PixelMap
from evfi_ros.events.faults import is_mains_flicker
from evfi_ros.items import MILLISECOND, Events
from evfi_ros.stream.interval import Interval
from evfi_ros.stream.local_align import AT_THE_END
from evfi_ros.stream.ordering import Keyframe, Ordering
from evfi_ros.stream.renderer import Renderer
from evfi_ros.stream.shutter_watch import ShutterWatch

_SHARP = 1.2 * MILLISECOND  # A shutter that is open for less leaves nothing that events could restore.


class Restorer:
    """Gives a keyframe its `restored` frame, once. It also tells the schedule how long to wait for events."""

    def __init__(self, renderer: Renderer, ordering: Ordering, watch: ShutterWatch) -> None:
        self._renderer, self._ordering, self._watch = renderer, ordering, watch

    @property
    def is_on(self) -> bool:
        return self._watch.settings.deblur

    def delay(self, keyframe: Keyframe) -> int:
        """Return for how long after its stamp the events belong to a keyframe that frames are made from."""
        shutter = self._watch.of(keyframe)
        return max(shutter.reach + shutter.lag, 0) if self.is_on else abs(shutter.readout) // 2

    def is_ready(self, keyframe: Keyframe) -> bool:
        """Return whether a keyframe can be output. To interpolate, the first ones wait until the shutter is known."""
        if not self.is_on or keyframe.restored:
            return True
        if self._watch.settings.mode == "interpolate" and not self._watch.has_begun():
            return False
        return self._ordering.has_events_until(keyframe.t + self.delay(keyframe))

    def restore(self, keyframe: Keyframe, coarsening: int, *, confidence: bool) -> None:
        keyframes, shutter, response = self._ordering.keyframes, self._watch.of(keyframe), self._watch.meter.response
        if keyframe.restored or keyframe not in keyframes:
            return
        frame, index = keyframe.shown, keyframes.index(keyframe)
        # To see how the scene moves. A prediction cannot wait for the keyframe after the first.
        beside = index - 1 if index else min(1, len(keyframes) - 1) * (self._watch.settings.mode == "interpolate")
        other, t = keyframes[beside], self._ordering.event_time(keyframe)
        is_sharp = 2 * shutter.reach < _SHARP
        # The camera averages a lamp's flicker out, and the events would put it back in.
        span = sorted([t, t + other.t - keyframe.t])
        stays = is_sharp or not response.is_usable or is_mains_flicker(self._ordering.ring.between(*span), *span)
        error = np.zeros(frame.image.shape[:2], np.float32) if confidence else None
        if not stays or (confidence and not is_sharp):
            renderer = self._renderer.for_restoring
            frames = [replace(other.shown, t=t + other.t - keyframe.t, white=frame.white), replace(frame, t=t)]
            reduction = renderer.engines.reduction(frame, coarsening)
            interval, events = Interval(frames, reduction, shutter=shutter, response=response), Events.none()
            if not stays and self._ordering.alignment.calibration:
                # Some of the events before the exposure show whether there should be more in it.
                middle, more = t + shutter.lag, abs(keyframe.t - other.t) // 8
                events = self._ordering.use(middle - shutter.reach - more, middle + shutter.reach)
                interval.pixel_map = self._pixel_map(keyframe, other)
                interval.fired = own.fired(events) if (own := self._ordering.alignment.pixel_map) else None
            (made,) = renderer.render_all(interval, events, [t], confidence=confidence)
            frame, error = frame if stays else replace(frame, image=made.image, exposure=0), made.confidence
        keyframe.restored, keyframe.late = replace(frame, confidence=error), shutter.lag * (not stays)

    def _pixel_map(self, keyframe: Keyframe, other: Keyframe) -> PixelMap | None:
        is_first = keyframe.t < other.t
        if local := self._watch.local_maps(*(keyframe, other) if is_first else (other, keyframe)):
            return local.at(-AT_THE_END if is_first else AT_THE_END)
        return self._ordering.alignment.pixel_map
