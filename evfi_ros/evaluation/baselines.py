"""The classical methods: hold, blend, optical flow and event integration."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from evfi_ros.align.geometry import pixel_grid
from evfi_ros.items import Array, Events, Frame, Size
from evfi_ros.white import eight_bits

METHODS = ("hold", "blend", "flow", "integral")
_DARK = 10  # Grey levels, added before the logarithm.
_SMALLEST_FOR_FLOW = 16


def grey8(image: Array, white: int) -> Array:
    return np.ascontiguousarray(
        eight_bits(image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), white)
    )


def signed_sum(events: Events, size: Size) -> Array:
    """Return each pixel's brighter events minus its darker ones."""
    inside = events.inside(size)
    sums = np.bincount(inside.y.astype(np.int64) * size[0] + inside.x, 2.0 * inside.p - 1, size[0] * size[1])
    return sums.reshape(size[::-1]).astype(np.float32)


def dense_flow(start: Frame, end: Frame) -> Array:
    """Return where each pixel has gone, by OpenCV's DIS at its best preset."""
    if min(start.size) < _SMALLEST_FOR_FLOW:
        return 0 * pixel_grid(*start.image.shape[:2])
    greys = (grey8(frame.image, max(start.white, end.white)) for frame in (start, end))
    return cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(*greys, None)


def warp(image: Array, flow: Array, interpolation: int = cv2.INTER_LINEAR) -> Array:
    """Return what `image` holds at the end of each pixel's `flow`."""
    return cv2.remap(image, pixel_grid(*flow.shape[:2]) + flow, None, interpolation, borderMode=cv2.BORDER_REPLICATE)


class Classical:
    """Makes frames between two keyframes, or after them, from `events` that cover all those times."""

    def __init__(self, first: Frame, second: Frame, events: Events) -> None:
        self._first, self._second, self._events = first, second, events
        self._white = second.white
        self._a, self._b = first.image.astype(np.float32), second.image.astype(np.float32)

    def all(self, t: int) -> dict[str, Array]:
        """Return each method's picture. There is no blend after the second keyframe."""
        held = self._second if t > self._second.t else self._first
        made = {"hold": held.image, "flow": self.flow(t), "integral": self._integral(t)}
        return made if t > self._second.t else made | {"blend": self._rounded(self._mix(self._a, self._b, t))}

    def flow(self, t: int) -> Array:
        s = self._phase(t)
        if s > 1:
            # One interval further on, whatever the exact time: stamps jitter more than motion changes.
            return self._rounded(warp(self._b, self._flows[1] * np.float32(round(s - 1, 1))))
        forward, backward = self._flows
        from_first = warp(self._a, s * s * backward - s * (1 - s) * forward)
        from_second = warp(self._b, (1 - s) ** 2 * forward - s * (1 - s) * backward)
        return self._rounded(self._mix(from_first, from_second, t))

    def _integral(self, t: int) -> Array:
        a, b = self._log(self._a), self._log(self._b)
        if t > self._second.t:
            level = b + self._change(self._second.t, t)
        else:
            level = self._mix(a + self._change(self._first.t, t), b - self._change(t, self._second.t), t)
        return self._rounded(np.exp(np.minimum(level, 20)) - _DARK * self._white / 255)

    def _log(self, image: Array) -> Array:
        return np.asarray(np.log(image + np.float32(_DARK * self._white / 255)))

    def _change(self, start: int, end: int) -> Array:
        change = self._contrast * signed_sum(self._events.between(start, end), self._first.size)
        return change if self._a.ndim == 2 else change[..., None]

    @cached_property
    def _contrast(self) -> float:
        sums = signed_sum(self._events.between(self._first.t, self._second.t), self._first.size)
        change = np.atleast_3d(self._log(self._b) - self._log(self._a)).mean(axis=2)
        sums, change = (cv2.GaussianBlur(plane, (0, 0), 1) for plane in (sums, change))
        return float(np.vdot(sums, change) / (np.vdot(sums, sums) + 1e-3))

    @cached_property
    def _flows(self) -> tuple[Array, Array]:
        return dense_flow(self._first, self._second), dense_flow(self._second, self._first)

    def _phase(self, t: int) -> float:
        return (t - self._first.t) / (self._second.t - self._first.t)

    def _mix(self, a: Array, b: Array, t: int) -> Array:
        return cv2.addWeighted(a, 1 - self._phase(t), b, self._phase(t), 0)

    def _rounded(self, image: Array) -> Array:
        if self._white == 255 and self._first.image.dtype == np.uint8:
            return cv2.convertScaleAbs(np.maximum(image, 0))
        return np.asarray(np.rint(image).clip(0, self._white).astype(self._first.image.dtype))
