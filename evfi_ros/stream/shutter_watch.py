"""Each keyframe's shutter: from its source, from the settings, or else as measured while the stream runs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from evfi_ros.items import MILLISECOND, SECOND
from evfi_ros.shutter.meter import ShutterMeter
from evfi_ros.shutter.patches import sample
from evfi_ros.shutter.search import REACH
from evfi_ros.shutter.timing import Shutter
from evfi_ros.stream.local_align import LocalAlign, LocalMaps
from evfi_ros.stream.models.deblur import speed_between
from evfi_ros.stream.ordering import Keyframe, Ordering
from evfi_ros.stream.settings import Settings

_FIRST_PAIRS = 3  # Are measured one after another. Later ones are this many keyframes apart:
_TO_FOLLOW, _TO_RESTORE, _TO_BEGIN, _TO_REPORT = 3, 6, 8, 32
_RESPONSE_EVERY = 2  # Pairs, while the exposure is followed.
_VISIBLE = 2.0  # Pixels of blur or skew.
_FASTEST = 98  # Percentile of the picture: a small object that moves counts.


class ShutterWatch:
    """Measures a pair of keyframes once the events are in up to the next, for which the stream waits anyway.

    Attributes:
        settings: The stream's, of which `deblur` and `exposure` may change.
        speed: Lately, of what moves fastest, in output pixels a nanosecond.
    """

    def __init__(self, ordering: Ordering, settings: Settings) -> None:
        self._ordering, self._alignment, self.settings = ordering, ordering.alignment, settings
        self.meter, self.speed, self._local = ShutterMeter(), 0.0, LocalAlign(ordering)
        self._rig: tuple[object, ...] = ()
        self._offset = self._alignment.total_offset
        self._latest: Keyframe | None = None
        self._since, self._looks = 0, 0

    def of(self, keyframe: Keyframe) -> Shutter:
        measured, exposure, readout = self.meter.shutter, self._exposure(keyframe), self._readout
        if exposure is None and not self.meter.pairs and (saved := self._alignment.given) and saved.exposure:
            exposure = round(saved.exposure * SECOND)
        return Shutter(
            measured.exposure if exposure is None else exposure,
            measured.readout if readout is None else readout,
            measured.lag,
            self._alignment.rows,
        )

    def local_maps(self, first: Keyframe, second: Keyframe) -> LocalMaps | None:
        """Return an interval's local alignment, which must allow for the shutter as far as its events are awaited."""
        shutter = self.of(second)
        return self._local.between(first, second, shutter if self.settings.deblur else Shutter(0, shutter.readout))

    def _stated(self, keyframe: Keyframe) -> int | None:
        own = keyframe.original.exposure
        return (round(self.settings.exposure * SECOND) or None) if own is None else own

    def _exposure(self, keyframe: Keyframe) -> int | None:
        """A trigger's pulse may or may not last as long as the exposure, so it is checked."""
        stated, pulse = self._stated(keyframe), keyframe.pulse
        return pulse if stated is None and pulse and not self.meter.rules_out(pulse) else stated

    @property
    def _readout(self) -> int | None:
        saved = self._alignment.given.readout if self._alignment.given else None
        seconds = saved if self.settings.readout is None else self.settings.readout
        return None if seconds is None else round(seconds * SECOND)

    @property
    def _spacing(self) -> int:
        if not self.settings.deblur:
            return 1 if self._looks < _FIRST_PAIRS else _TO_BEGIN if self.meter.pairs < _FIRST_PAIRS else _TO_REPORT
        if self.meter.responses < _FIRST_PAIRS or not self.meter.response.is_usable:
            return 1
        return _TO_FOLLOW if self._latest is None or self._stated(self._latest) is None else _TO_RESTORE

    @property
    def needs_from(self) -> int | None:
        """The stamp of the oldest keyframe whose events the next measurement needs."""
        if self._latest is None or self._latest not in (keyframes := self._ordering.keyframes):
            return None
        index = keyframes.index(self._latest)
        return keyframes[min(max(index + max(self._spacing - self._since, 1) - 3, 0), index)].t

    @property
    def _unseen(self) -> int:
        """The index of the first keyframe that has not been looked at."""
        keyframes = self._ordering.keyframes
        return keyframes.index(self._latest) + 1 if self._latest and self._latest in keyframes else 0

    def observe(self, known_until: int, *, may_look: bool = True, ending: bool = False) -> None:
        ordering, keyframes = self._ordering, self._ordering.keyframes
        for index in range(self._unseen, ordering.index_at(known_until) + 1):
            if not (ending or ordering.has_events_until(keyframes[index].t)):
                return
            self._latest, self._since = keyframes[index], self._since + 1
            if index >= 2 and self._since >= self._spacing and may_look:
                self._measure(*keyframes[index - 2 : index + 1])
        if ending and len(keyframes) == 2 and not self._looks:
            self._measure(keyframes[0], keyframes[1], None)

    def has_begun(self) -> bool:
        """Measure the first pair ahead of its turn, and return whether that has been possible."""
        if not self._looks and (index := max(self._unseen, 2)) < len(keyframes := self._ordering.keyframes):
            self.observe(keyframes[index].t)
        return bool(self._looks)

    def follow_alignment(self) -> None:
        """Call it whenever that may have changed."""
        alignment = self._alignment
        if self._rig != (rig := (alignment.calibration, alignment.frame_size)):
            self._rig, self.meter, self._looks = rig, ShutterMeter(), min(self._looks, 1)
        self.meter.shift(self._offset - alignment.total_offset)
        self._offset = alignment.total_offset

    def _measure(self, first: Keyframe, second: Keyframe, after: Keyframe | None) -> None:
        self._since, self._looks = 0, self._looks + 1
        ordering, alignment = self._ordering, self._alignment
        start, end, *known = ordering.event_times([first, second, after] if after else [first, second])
        reach = round(REACH * (end - start))
        events, local = ordering.ring.between(start - reach, min([end + reach, *known])), self.local_maps(first, second)
        is_known = self.meter.pairs >= _FIRST_PAIRS
        pixel_map = local.steady(has_detail=is_known) if local else alignment.pixel_map
        events, seen = (pixel_map(events), pixel_map.coverage) if pixel_map else (alignment.mapped(events), None)
        frames = [replace(first.shown, t=start, white=second.shown.white), replace(second.shown, t=end)]
        if patches := sample(frames[0], frames[1], events, alignment.rows, seen):
            follows = self._stated(second) is None and self.meter.responses >= _FIRST_PAIRS
            responds = self.settings.deblur and not (follows and self._looks % _RESPONSE_EVERY)
            exposures = self._exposure(first), self._exposure(second)
            self.meter.add(patches, exposures, self._readout, responds=responds)
        if not self.settings.deblur and self.of(second).reach:
            speeds, reduction = speed_between(frames)
            self.speed = max(float(np.percentile(np.hypot(*speeds), _FASTEST)) * reduction, self.speed / 2)

    def figures(self) -> dict[str, float]:
        """Return the latest keyframe's `exposure` and `readout` in seconds, as far as they are known."""
        if (latest := self._latest) is None:
            return {}
        measured, is_measured = self.meter.shutter, self.meter.pairs > 0
        both = {"exposure": (self._exposure(latest), measured.exposure), "readout": (self._readout, measured.readout)}
        return {
            name: (found if given is None else given) / SECOND
            for name, (given, found) in both.items()
            if given is not None or is_measured
        }

    def advice(self) -> str | None:
        """Say so if the frames would gain from `deblur`."""
        times = {name: abs(seconds) * SECOND for name, seconds in self.figures().items()}
        # Coarse events alone can pass for a slight blur.
        if self._latest and self._stated(self._latest) is None and not self.meter.rules_out(0):
            times.pop("exposure", None)
        faults = [
            f"{fault} by about {times[name] * self.speed:.0f} pixels ({name} {times[name] / MILLISECOND:.0f} ms)"
            for name, fault in (("exposure", "blurred"), ("readout", "skewed"))
            if times.get(name, 0) * self.speed >= _VISIBLE
        ]
        if self.settings.deblur or not faults or not self.meter.response.is_usable:
            return None
        return f"what moves in the frames is {' and '.join(faults)}; deblur takes that out"
