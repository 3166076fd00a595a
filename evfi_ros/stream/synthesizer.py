"""Doing a job: making its `Interval`, on the events' clock, and having that rendered."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evfi_ros.items import MILLISECOND, Array, Events, Frame
from evfi_ros.shutter.timing import Shutter
from evfi_ros.stream.halving import Halving, nearest_eighth
from evfi_ros.stream.interval import Interval
from evfi_ros.stream.interval_events import IntervalEvents
from evfi_ros.stream.ordering import Keyframe, Ordering
from evfi_ros.stream.renderer import Renderer
from evfi_ros.stream.schedule import Job
from evfi_ros.stream.shutter_watch import ShutterWatch

_ASSUMED_INTERVAL = 40 * MILLISECOND
_UNSEEN_ERROR = 0.02  # Of white: where no events watch, anything may have happened between keyframes.
_INHERITED = 0.7  # Of restored keyframes' error, some of which a mix of two averages out.
_KEPT_FOR_SYNC = 6  # Intervals, of about 10 MB each. An older one is estimated again.


@dataclass(frozen=True)
class Budget:
    """What there is time for.

    Attributes:
        effort: The share of the wanted frames to make. The rest are counted as `shed_frames`.
        coarsening: Steps below the usual working size.
        most_events: For a model with no working size, thin each interval's events to about this many.
        is_busy: Measurements that can wait should, because they would cost frames now.
    """

    effort: float = 1.0
    coarsening: int = 0
    most_events: int | None = None
    is_busy: bool = False


@dataclass(eq=False)
class _Open:
    """An interval, its events, and all that they were made from."""

    interval: Interval
    events: IntervalEvents
    source: tuple[object, ...]


@dataclass(frozen=True)
class Work:
    """Making some frames of one interval. It needs nothing more of the stream, so any thread may call it."""

    interval: Interval
    events: Events
    stamps: list[int]
    render: Callable[[], list[Frame]]
    seen: Array | bool

    def __call__(self) -> list[Frame]:
        return [self._finished(frame, t) for frame, t in zip(self.render(), self.stamps, strict=True)]

    def _finished(self, made: Frame, t: int) -> Frame:
        if (error := made.confidence) is None:
            return replace(made, t=t)
        if restored := [each.confidence for each in self.interval.keyframes if each.confidence is not None]:
            error = np.hypot(error, _INHERITED * sum(restored) / len(restored))
        return replace(made, t=t, confidence=error + np.logical_not(self.seen) * np.float32(_UNSEEN_ERROR * made.white))


class Synthesizer:
    def __init__(self, renderer: Renderer, ordering: Ordering, shutter: ShutterWatch, *, syncs: bool) -> None:
        self._shutter = shutter
        self._renderer, self._ordering, self._alignment = renderer, ordering, ordering.alignment
        self._halving = Halving()
        self._retimed: dict[Keyframe, Frame] = {}
        self._open = deque[_Open](maxlen=_KEPT_FOR_SYNC if syncs else 1)

    def plan(self, jobs: Sequence[Job], budget: Budget, *, confidence: bool) -> Work:
        """Return the work of some jobs of one interval, or one prediction."""
        job = jobs[0]
        model, frames = self._renderer.model, self._on_sensor_clock(job.keyframes)
        if model.mode == "predict":
            times = [frames[-1].t + job.t - job.keyframes[-1].t]
            # With one keyframe so far, the scene is taken to have been still before it.
            around = frames if len(frames) > 1 else [replace(frames[0], t=frames[0].t - _ASSUMED_INTERVAL), frames[0]]
        else:
            (start, end), (first, second) = job.keyframes[job.first : job.first + 2], frames[job.first : job.first + 2]
            times = [first.t + (each.t - start.t) * (second.t - first.t) // (end.t - start.t) for each in jobs]
            indices = range(job.first - model.context, job.first + 2 + model.context)
            around = [frames[min(max(index, 0), len(frames) - 1)] for index in indices]
        held = self._opened(job, around, frames[0].t, self._renderer.engines.reduction(around[0], budget.coarsening))
        events = held.events.until(max(frames[-1].t, times[-1]), None if model.reduces else budget.most_events)

        def render() -> list[Frame]:
            if not model.midpoint_only:
                return self._renderer.render_all(held.interval, events, times, confidence=confidence)
            eighth, one = nearest_eighth(start.t, end.t, job.t), self._renderer.render
            assert eighth is not None
            return [self._halving.frame(frames, job.first, eighth, times[0], lambda k, at: one(k, events, at))]

        return Work(held.interval, events, [each.t for each in jobs], render, confidence and held.events.seen)

    def _opened(self, job: Job, around: list[Frame], start: int, reduction: int) -> _Open:
        model, watch = self._renderer.model, self._shutter
        # Restored keyframes are a global shutter's.
        shutter = Shutter() if watch.settings.deblur else watch.of(job.keyframes[-1])
        pictures = [(each.t, each.white, each.exposure) for each in around]
        source = job.keyframes, pictures, reduction, self._alignment.calibration, shutter.readout
        for held in [each for each in self._open if each.source == source]:
            if not held.events.is_stale:
                return held
            self._open.remove(held)
        pair, predicts_from = (
            job.keyframes[job.first : job.first + 2],
            around[-1].t if model.mode == "predict" else None,
        )
        local = watch.local_maps(pair[0], pair[-1])
        events = IntervalEvents(self._ordering, start, local, predicts_from, shutter, sums=model.reduces)
        interval = Interval(around, reduction)
        if model.reduces:
            interval.pixel_map, interval.later_map = events.pixel_map, events.later_map
            if pixel_map := self._alignment.pixel_map:
                interval.fired = pixel_map.fired(self._ordering.ring.between(start, around[-1].t))
        self._open.append(held := _Open(interval, events, source))
        return held

    def _on_sensor_clock(self, keyframes: tuple[Keyframe, ...]) -> list[Frame]:
        """Return the same objects for as long as their times hold, by which halving recognises its frames."""
        deblur = self._shutter.settings.deblur
        known, white = self._retimed, keyframes[-1].shown.white  # It may have risen, and a network needs one scale.
        self._retimed = {}
        for keyframe, t in zip(keyframes, self._ordering.event_times(keyframes), strict=True):
            frame, old = (
                replace(keyframe.output(restored=deblur), t=t + keyframe.late * deblur, white=white),
                known.get(keyframe),
            )
            is_same = old and (old.t, old.white) == (frame.t, white) and old.image is frame.image
            self._retimed[keyframe] = old if old and is_same else frame
        return list(self._retimed.values())
