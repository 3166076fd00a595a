"""Doing a job: finding its events, and putting its keyframes on their clock."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from evfi_ros.items import MILLISECOND, Events, Frame
from evfi_ros.stream.halving import Halving, nearest_eighth
from evfi_ros.stream.interval import Interval
from evfi_ros.stream.painter import Painter
from evfi_ros.stream.schedule import Job, Keyframe
from evfi_ros.stream.supply import EventSupply

_ASSUMED_INTERVAL = 40 * MILLISECOND
_UNSEEN_ERROR = 0.02  # Of white: where no events watch, anything may have happened between keyframes.
_KEPT_FOR_SYNC = 6  # Intervals, of about 10 MB each. An older one is estimated again.


@dataclass(eq=False)
class _Open:
    """An interval, all that it was made from, and the time up to which its events have been used."""

    interval: Interval
    source: tuple[object, ...]
    used_until: int


class Maker:
    def __init__(self, painter: Painter, supply: EventSupply, *, syncs: bool) -> None:
        self._painter, self._supply, self._halving = painter, supply, Halving()
        self._retimed: dict[Keyframe, Frame] = {}
        self._open = deque[_Open](maxlen=_KEPT_FOR_SYNC if syncs else 1)

    def events_came(self, events: Events) -> None:
        """Forget the work that lacks some of these."""
        for stale in [each for each in self._open if len(events) and events.t[0] < each.used_until]:
            self._open.remove(stale)

    def make(self, jobs: Sequence[Job], *, confidence: bool, coarsening: int) -> list[Frame]:
        """Do some jobs of one interval, or one prediction, that many steps below the usual working size."""
        job = jobs[0]
        model, frames = self._painter.model, self._on_sensor_clock(job.keyframes)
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
        if model.midpoint_only:
            eighth, events, paint = (
                nearest_eighth(start.t, end.t, job.t),
                self._supply.window(*span),
                self._painter.paint,
            )
            assert eighth is not None
            made = [self._halving.frame(frames, job.first, eighth, times[0], lambda k, at: paint(k, events, at))]
        else:
            interval, events = self._interval(job, around, span, self._painter.reduction(around[0], coarsening))
            made = self._painter.paint_all(interval, events, times, confidence=confidence)
        return [self._finished(frame, each.t) for frame, each in zip(made, jobs, strict=True)]

    def _interval(
        self, job: Job, around: list[Frame], span: tuple[int, int], reduction: int
    ) -> tuple[Interval, Events]:
        supply, routes = self._supply, self._painter.model.reduces
        source = job.keyframes, [(each.t, each.white) for each in around], reduction, supply.pixel_map
        held = next((each for each in self._open if each.source == source), None)
        if held is None:
            routing = supply.pixel_map.routing if routes and supply.pixel_map else None
            self._open.append(held := _Open(Interval(around, reduction, routing), source, span[0]))
        events = supply.sensor_window(*span) if routes else supply.window(*span)
        if routes and supply.pixel_map:
            supply.pixel_map.enlist(events.between(held.used_until, span[1]))
        held.used_until = max(held.used_until, span[1])
        return held.interval, events

    def _finished(self, made: Frame, t: int) -> Frame:
        if made.confidence is None:
            return replace(made, t=t)
        seen = self._supply.calibration is not None if self._supply.coverage is None else self._supply.coverage
        unseen = np.logical_not(seen) * np.float32(_UNSEEN_ERROR * made.white)
        return replace(made, t=t, confidence=made.confidence + unseen)

    def _on_sensor_clock(self, keyframes: tuple[Keyframe, ...]) -> list[Frame]:
        """Return the same objects for as long as their times hold, by which halving recognises its frames."""
        times = [self._supply.event_time(keyframe) for keyframe in keyframes]
        steps = zip(pairwise(times), pairwise(keyframes), strict=True)
        if any(not 0.5 < (b - a) / (second.t - first.t) < 2 for (a, b), (first, second) in steps):
            # The clock has jumped between them: go by the newest.
            times = [times[-1] + keyframe.t - keyframes[-1].t for keyframe in keyframes]
        known, white = self._retimed, keyframes[-1].shown.white  # It may have risen, and a network needs one scale.
        self._retimed = {
            keyframe: known[keyframe]
            if keyframe in known and (known[keyframe].t, known[keyframe].white) == (t, white)
            else Frame(t, keyframe.shown.image, white=white)
            for keyframe, t in zip(keyframes, times, strict=True)
        }
        return list(self._retimed.values())
