"""The inputs of `deblur`, which restores the second of an interval's keyframes."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from evfi_ros.align.geometry import pixel_grid
from evfi_ros.engines.base import Feed
from evfi_ros.engines.threads import ONE_THREAD, Threads
from evfi_ros.events.faults import flicker, silence
from evfi_ros.events.grid import Grid
from evfi_ros.events.sums import without_hot_pixels
from evfi_ros.items import Array, Events, Frame
from evfi_ros.networks.realtime.constants import CELL
from evfi_ros.shutter.integral import double_integral
from evfi_ros.stream.interval import Interval
from evfi_ros.stream.models.first_flow import first_flow
from evfi_ros.stream.models.reduced import ReducedModel, figures

_MOST_LOG_GAIN = 3
_ENDS = 0.7  # Of the blur's length: how far apart the two places are from which a pixel may take its colour.


class DeblurModel(ReducedModel):
    """The first keyframe, earlier or later, shows how the scene moves."""

    can_predict = True

    def speed(self, interval: Interval, grey: Array) -> Array:
        """Return how each cell of the second keyframe moves (x, y), in working pixels a nanosecond."""
        first, second = interval.keyframes
        return first_flow(grey, predicts=True) / np.float32(second.t - first.t or 1)

    def shared_inputs(self, interval: Interval, events: Events, threads: Threads = ONE_THREAD) -> Feed:
        (before, frame), shutter, response = interval.keyframes, interval.shutter, interval.response
        shape, duration = self.working_shape(interval), max(abs(frame.t - before.t), 1)

        def from_pictures() -> Feed:
            feed = self.keyframe_inputs(interval)
            speed = self.speed(interval, feed["grey"][0])
            late = shutter.delays(Grid.in_place(frame.size, CELL * interval.reduction, speed.shape[1:]).heights)
            motion = np.concatenate([speed * (_ENDS * shutter.exposure), speed * late], dtype=np.float32)
            return {"first": feed["second"], "grey": feed["grey"][:, 1:], "motion": motion[None]}

        def from_events() -> Feed:
            maps = double_integral(events, frame.t, shutter, response, grid := interval.grid(shape))
            activity = without_hot_pixels(maps.activity[None])[0]
            log_gain: Array = np.clip(maps.log_gain, -_MOST_LOG_GAIN, _MOST_LOG_GAIN) * (activity > 0)
            step, middle = response.step, frame.t + shutter.lag
            span = middle - shutter.reach, middle + shutter.reach + 1
            faults = silence(events, *span, (span[0] - duration // 8, span[1])), flicker(events, *span)
            times = shutter.exposure / duration, abs(shutter.readout) / duration
            facts = (
                *times,
                *faults,
                np.log10(max(response.misfit, 1e-3)) + 1.5,
                response.gamma - 1.5,
                np.log(step / 0.2),
                response.dark,
            )
            steps = response.darker, response.brighter
            marks = np.stack([log_gain, activity * np.float32(step / 2), maps.slope * np.float32(2 * step)])
            marks = grid.resampled(marks)[None]
            return {
                "log_gain": marks[:, :1],
                "marks": marks,
                "bins": grid.resampled(maps.bins)[None],
                "facts": figures(
                    *self.extent(interval), *facts, response.dark, *steps, interval.reduction, frame.white
                ),
            }

        of_events, of_pictures = threads.map(lambda work: work(), [from_events, from_pictures])
        interval.inputs = of_pictures | of_events
        return interval.inputs

    def frame_inputs(self, interval: Interval, events: Events, t: int, spent: Feed | None = None) -> Feed:
        return {}

    def expected_error(self, interval: Interval, error: Array) -> Array:
        """Where the picture moves and events do not show it, the blur stays. The network takes that for stillness."""
        inputs, size = interval.inputs, error.shape[:1:-1]
        grey, activity = inputs["grey"][0, 0], inputs["marks"][0, 1]
        travel, bend = (cv2.resize(x.transpose(1, 2, 0), grey.shape[::-1]) for x in np.split(inputs["motion"][0], 2))
        places = pixel_grid(*grey.shape) + bend
        ends = [
            cv2.remap(grey, places + side * travel, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for side in (-0.5, 0.5)
        ]
        blur, shown = (
            cv2.blur(cv2.resize(x, size, interpolation=cv2.INTER_AREA), (3, 3))
            for x in ((abs(ends[0] - grey) + abs(ends[1] - grey)) / 2, activity * grey)
        )
        return super().expected_error(interval, np.maximum(error, (blur - 3 * shown) * interval.keyframes[1].white))


def speed_between(keyframes: Sequence[Frame]) -> tuple[Array, int]:
    """Return `DeblurModel.speed` at the usual working size, and that size's reduction."""
    model = DeblurModel()
    interval = Interval(keyframes, model.reduction(keyframes[0].size, None))
    return model.speed(interval, model.keyframe_inputs(interval)["grey"][0]), interval.reduction
