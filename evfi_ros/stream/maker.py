"""Doing a job: finding its events, and putting its keyframes on their clock."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from evfi_ros.items import MILLISECOND, Events, Frame
from evfi_ros.stream.halving import Halving, nearest_eighth
from evfi_ros.stream.painter import Painter
from evfi_ros.stream.schedule import Job, Keyframe
from evfi_ros.stream.supply import EventSupply

_ASSUMED_INTERVAL = 40 * MILLISECOND
_UNSEEN_ERROR = 0.02  # Of white: where no events watch, anything may have happened between keyframes.


class Maker:
    def __init__(self, painter: Painter, supply: EventSupply) -> None:
        self._painter, self._supply, self._halving = painter, supply, Halving()
        self._retimed: dict[Keyframe, Frame] = {}
        self._window: tuple[tuple[int, int], Events] | None = None

    def events_changed(self) -> None:
        self._window = None

    def make(self, jobs: Sequence[Job], *, confidence: bool) -> list[Frame]:
        """Do some jobs of one interval, or one prediction."""
        job = jobs[0]
        model, frames = self._painter.model, self._on_sensor_clock(job.keyframes)
        if model.mode == "predict":
            t = frames[-1].t + job.t - job.keyframes[-1].t
            # With one keyframe so far, the scene is taken to have been still before it.
            pair = frames if len(frames) > 1 else [replace(frames[0], t=frames[0].t - _ASSUMED_INTERVAL), frames[0]]
            made = self._painter.paint_all(pair, self._events(frames[0].t, t), [t], confidence=confidence)
        else:
            (start, end), (first, second) = job.keyframes[job.first : job.first + 2], frames[job.first : job.first + 2]
            times = [first.t + (each.t - start.t) * (second.t - first.t) // (end.t - start.t) for each in jobs]
            events = self._events(frames[0].t, frames[-1].t)
            if model.midpoint_only:
                eighth = nearest_eighth(start.t, end.t, job.t)
                assert eighth is not None
                paint = self._painter.paint
                made = [self._halving.frame(frames, job.first, eighth, times[0], lambda k, at: paint(k, events, at))]
            else:
                indices = range(job.first - model.context, job.first + 2 + model.context)
                around = [frames[min(max(index, 0), len(frames) - 1)] for index in indices]
                made = self._painter.paint_all(around, events, times, confidence=confidence)
        return [self._finished(frame, each.t) for frame, each in zip(made, jobs, strict=True)]

    def _finished(self, made: Frame, t: int) -> Frame:
        if made.confidence is None:
            return replace(made, t=t)
        seen = self._supply.calibration is not None if self._supply.coverage is None else self._supply.coverage
        unseen = np.logical_not(seen) * np.float32(_UNSEEN_ERROR * made.white)
        return replace(made, t=t, confidence=made.confidence + unseen)

    def _on_sensor_clock(self, keyframes: tuple[Keyframe, ...]) -> list[Frame]:
        """Return the same objects for as long as their times hold, by which shared work is recognised."""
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

    def _events(self, start: int, end: int) -> Events:
        if self._window is None or self._window[0] != (start, end):
            self._window = (start, end), self._supply.window(start, end)
        return self._window[1]
