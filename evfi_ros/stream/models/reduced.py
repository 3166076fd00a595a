"""What our own models share: a network at a working size, and a render at full size from the camera's levels."""

from __future__ import annotations

import cv2
import numpy as np

from evfi_ros.engines.base import Feed
from evfi_ros.items import Array, Frame, Size
from evfi_ros.networks.realtime.constants import CELL
from evfi_ros.pixels import rows_of, to_grey
from evfi_ros.stream.interval import Interval
from evfi_ros.stream.models.base import Model

_WORKING_PIXELS = 180_000


def figures(*values: float) -> Array:
    return np.array(values, np.float32).reshape(1, -1, 1, 1)


def _working_size(interval: Interval) -> Size:
    width, height = interval.keyframes[0].size
    return width // interval.reduction, height // interval.reduction


class ReducedModel(Model):
    multiple = 16
    has_confidence = True
    any_size = True
    reduces = True

    def reduction(self, size: Size, working_size: Size | None) -> int:
        most, reduction = working_size[0] * working_size[1] if working_size else _WORKING_PIXELS, 1
        while (size[0] // reduction) * (size[1] // reduction) > most and reduction < min(size):
            reduction += 1
        return reduction

    def white(self, frame: Frame) -> float:
        return frame.white

    def working_shape(self, interval: Interval) -> tuple[int, int]:
        return self.padded(_working_size(interval))

    def extent(self, interval: Interval) -> tuple[float, float]:
        """Return the shares of the working width and height that are not padding."""
        (width, height), shape = _working_size(interval), self.working_shape(interval)
        return width / shape[1], height / shape[0]

    def keyframe_inputs(self, interval: Interval) -> Feed:
        """Return the `first` and `second` keyframe with no copy, and both in `grey` at the working size."""
        feed = {"grey": np.empty((1, 2, *self.working_shape(interval)), np.float32)}
        for name, frame, plane in zip(("first", "second"), interval.keyframes, feed["grey"][0], strict=True):
            pixels, colours = rows_of(frame.image)
            to_grey(pixels, colours, interval.reduction, np.float32(frame.white), plane)
            feed[name] = pixels.reshape(1, len(pixels), -1, colours).transpose(0, 3, 1, 2)
        return feed

    def expected_error(self, interval: Interval, error: Array) -> Array:
        cell, (width, height) = CELL * interval.reduction, interval.keyframes[0].size
        enlarged = cv2.resize(error[0, 0], None, fx=cell, fy=cell)[:height, :width]
        return np.pad(enlarged, ((0, height - enlarged.shape[0]), (0, width - enlarged.shape[1])), "edge")
