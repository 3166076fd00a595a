"""Scoring the running stream: each keyframe is the truth for a prediction of its instant."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import mean
from typing import Literal

import cv2
import numpy as np

from evfi_ros.evaluation.metrics import psnr
from evfi_ros.items import Events, Frame, Size
from evfi_ros.stream.interpolator import Interpolator
from evfi_ros.stream.ordering import Keyframe
from evfi_ros.stream.renderer import Renderer
from evfi_ros.stream.settings import Settings
from evfi_ros.stream.warm_up import warm_up

_LARGEST = (352, 272)  # Of a larger picture only this much is scored, so that the cost is the same for every camera.
_MOST_EVENTS = 10_000_000
_REMEMBERED, _FEWEST_TO_JUDGE = 8, 3
_NOISE = 3  # Times the median change, which stands for the noise.
_MOVING = 0.5  # The share of the change that must be beyond the noise.
_SURELY_MOVING = 30  # In dB. No camera is that noisy.
_LEAST_GAIN = 0.2  # In dB.


@dataclass(frozen=True)
class Grade:
    """The PSNR of a prediction, of holding the last keyframe, and of a prediction without the events."""

    predicted: float
    held: float
    without_events: float
    moving: bool


class SelfGrade:
    """Predicts with `realtime` on one CPU thread, whatever the stream runs: it is the events that are judged."""

    def __init__(self, stream: Interpolator) -> None:
        weights = stream.renderer.weights
        own = weights.label.model == "realtime" and weights.label.mode != "interpolate"
        backend: Literal["numba", "onnxruntime"] = (
            "numba" if stream.renderer.engines.route.backend == "numba" else "onnxruntime"
        )
        settings = Settings(weights=weights.path if own else None, mode="predict", backend=backend, threads=1)
        self._renderer = Renderer(settings, quiet=True)
        self._stream = stream
        self._latest: Keyframe | None = None
        self._grades: deque[Grade] = deque(maxlen=_REMEMBERED)
        stream.spare_keyframes = 3

    def warm_up(self) -> None:
        warm_up(self._renderer)

    def sample(self) -> Callable[[], None] | None:
        """Copy what is needed to score the latest keyframe, and return the work, which any one thread may do."""
        ordering = self._stream.ordering
        keyframes = [each for each in ordering.keyframes if ordering.has_events_until(each.t)][-3:]
        if len(keyframes) < 3 or keyframes[-1] is self._latest:
            return None
        self._latest, times = keyframes[-1], ordering.event_times(keyframes)
        white = keyframes[-1].shown.white
        frames = [Frame(t, keyframe.shown.image, white=white) for t, keyframe in zip(times, keyframes, strict=True)]
        x, y, (width, height) = _busiest_part(frames[1], frames[2])
        events = ordering.alignment.mapped(ordering.ring.between(times[0], times[2]).sample(_MOST_EVENTS))
        parts = [replace(frame, image=frame.image[y : y + height, x : x + width].copy()) for frame in frames]
        # Unsigned coordinates before the corner wrap around, to far outside.
        return lambda: self._grade(parts, replace(events, x=events.x - np.uint16(x), y=events.y - np.uint16(y)))

    def _grade(self, frames: list[Frame], events: Events) -> None:
        *known, truth = frames
        predicted, without_events = (
            psnr(self._renderer.render(known, given, truth.t).image, truth) for given in (events, Events.none())
        )
        change = cv2.absdiff(known[1].image, truth.image).astype(np.float32) ** 2
        floor = _NOISE**2 * max(float(np.median(change[::4, ::4])), (truth.white / 255) ** 2)
        held = psnr(known[1].image, truth)
        moving = held < _SURELY_MOVING or change[change > floor].sum() > _MOVING * change.sum()
        self._grades.append(Grade(predicted, held, without_events, bool(moving)))

    def values(self) -> dict[str, float]:
        grades = list(self._grades) or [Grade(np.nan, np.nan, np.nan, moving=False)]
        return {
            "psnr_db": mean(grade.predicted for grade in grades),
            "hold_psnr_db": mean(grade.held for grade in grades),
            "no_events_psnr_db": mean(grade.without_events for grade in grades),
        }

    @property
    def problem(self) -> str | None:
        gains = [x.predicted - max(x.held, x.without_events) for x in list(self._grades) if x.moving]
        if len(gains) < _FEWEST_TO_JUDGE or mean(gains) >= _LEAST_GAIN:
            return None
        return (
            f"events are not helping: they add {mean(gains):+.1f} dB to a prediction of the next keyframe; check "
            "the event camera's focus and biases, or line the cameras up with evfi calibrate"
        )


def _busiest_part(before: Frame, after: Frame) -> tuple[int, int, Size]:
    width, height = (min(side, most) for side, most in zip(after.size, _LARGEST, strict=True))
    step = max(after.size[0] // 80, 1)
    change = np.atleast_3d(cv2.absdiff(before.image[::step, ::step], after.image[::step, ::step]))[..., 0]
    totals = cv2.blur(change.astype(np.float32) ** 2, (max(width // step, 1), max(height // step, 1)))
    x, y = cv2.minMaxLoc(totals)[3]
    left, top = min(x * step - width // 2, after.size[0] - width), min(y * step - height // 2, after.size[1] - height)
    return max(left, 0), max(top, 0), (width, height)
