"""Doing a job: making its `Interval`, on the events' clock, and having that rendered."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evfi_ros.items import MILLISECOND, Events, Frame
from evfi_ros.stream.halving import Halving, nearest_eighth
from evfi_ros.stream.interval import Interval
from evfi_ros.stream.ordering import Keyframe, Ordering
from evfi_ros.stream.renderer import Renderer
from evfi_ros.stream.schedule import Job

_ASSUMED_INTERVAL = 40 * MILLISECOND
_UNSEEN_ERROR = 0.02  # Of white: where no events watch, anything may have happened between keyframes.
_KEPT_FOR_SYNC = 6  # Intervals, of about 10 MB each. An older one is estimated again.


@dataclass(frozen=True)
class Budget:
    """What there is time for.

    Attributes:
        effort: The share of the wanted frames to make. The rest are counted as `shed_frames`.
        coarsening: Steps below the usual working size.
        most_events: For a model with no working size, thin each interval's events to about this many.
    """

    effort: float = 1.0
    coarsening: int = 0
    most_events: int | None = None


@dataclass(eq=False)
class _Open:
    """An interval, all that it was made from, and the time up to which its events, that many, have been used."""

    interval: Interval
    source: tuple[object, ...]
    used_until: int
    used: int = 0


class Synthesizer:
    def __init__(self, renderer: Renderer, ordering: Ordering, *, syncs: bool) -> None:
        self._renderer, self._ordering, self._alignment = renderer, ordering, ordering.alignment
        self._halving = Halving()
        self._retimed: dict[Keyframe, Frame] = {}
        self._open = deque[_Open](maxlen=_KEPT_FOR_SYNC if syncs else 1)

    def make(self, jobs: Sequence[Job], budget: Budget, *, confidence: bool) -> list[Frame]:
        """Do some jobs of one interval, or one prediction."""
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
        span = frames[0].t, max(frames[-1].t, times[-1])
        events = self._events(span, budget)
        if model.midpoint_only:
            eighth, render = nearest_eighth(start.t, end.t, job.t), self._renderer.render
            assert eighth is not None
            made = [self._halving.frame(frames, job.first, eighth, times[0], lambda k, at: render(k, events, at))]
        else:
            reduction = self._renderer.engines.reduction(around[0], budget.coarsening)
            interval = self._interval(job, around, span, reduction)
            made = self._renderer.render_all(interval, events, times, confidence=confidence)
        return [self._finished(frame, each.t) for frame, each in zip(made, jobs, strict=True)]

    def _events(self, span: tuple[int, int], budget: Budget) -> Events:
        """Return them on the sensor's pixels for a model that has a working size, and else on the output's."""
        if self._alignment.calibration is None:
            return Events.none()
        events = self._ordering.use(*span)
        if self._renderer.model.reduces:
            return events
        if budget.most_events and len(events) > budget.most_events:
            kept = events[:: -(-len(events) // budget.most_events)]
            self._ordering.counts["thinned_events"] += len(events) - len(kept)
            events = kept
        if self._alignment.pixel_map:
            self._alignment.pixel_map.enlist(events)
        return self._alignment.mapped(events)

    def _interval(self, job: Job, around: list[Frame], span: tuple[int, int], reduction: int) -> Interval:
        ring, pixel_map = self._ordering.ring, self._alignment.pixel_map if self._renderer.model.reduces else None
        source = job.keyframes, [(each.t, each.white) for each in around], reduction, self._alignment.calibration
        held = next((each for each in self._open if each.source == source), None)
        if held and len(ring.between(span[0], held.used_until)) != held.used:
            self._open.remove(held)  # Events have come late.
            held = None
        if held is None:
            interval = Interval(around, reduction, pixel_map.routing if pixel_map else None)
            self._open.append(held := _Open(interval, source, span[0]))
        if pixel_map:
            pixel_map.enlist(ring.between(min(held.used_until, span[1]), span[1]))
        held.used_until = max(held.used_until, span[1])
        held.used = len(ring.between(span[0], held.used_until))
        return held.interval

    def _finished(self, made: Frame, t: int) -> Frame:
        if made.confidence is None:
            return replace(made, t=t)
        coverage = self._alignment.coverage
        seen = self._alignment.calibration is not None if coverage is None else coverage
        unseen = np.logical_not(seen) * np.float32(_UNSEEN_ERROR * made.white)
        return replace(made, t=t, confidence=made.confidence + unseen)

    def _on_sensor_clock(self, keyframes: tuple[Keyframe, ...]) -> list[Frame]:
        """Return the same objects for as long as their times hold, by which halving recognises its frames."""
        times = self._ordering.event_times(keyframes)
        known, white = self._retimed, keyframes[-1].shown.white  # It may have risen, and a network needs one scale.
        self._retimed = {
            keyframe: known[keyframe]
            if keyframe in known and (known[keyframe].t, known[keyframe].white) == (t, white)
            else replace(keyframe.shown, t=t, white=white)
            for keyframe, t in zip(keyframes, times, strict=True)
        }
        return list(self._retimed.values())
