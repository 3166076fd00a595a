"""The most that we can get from frames alone: optical flow, with curved paths and the blur taken out along them."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from evfi_ros.evaluation.baselines import dense_flow, warp
from evfi_ros.items import Array, Frame

_TAPS, _ROUNDS = 7, 14  # More rounds lose PSNR to ringing.
_DARK = 1e-3  # Of white, in linear light.


class FlowKeyframe:
    """A frame whose pixels each follow a parabola, through their places in its `neighbours`."""

    def __init__(self, frame: Frame, neighbours: list[Frame], exposure: int) -> None:
        self.frame, self._exposure = frame, exposure
        self._flows = {other.t - frame.t: dense_flow(frame, other) for other in neighbours}

    @cached_property
    def _bend(self) -> Array:
        """Half of each pixel's acceleration."""
        if len(self._flows) < 2:
            return np.zeros((*self.frame.size[::-1], 2), np.float32)
        (earlier, back), (later, forth) = self._flows.items()
        return (forth / np.float32(later) - back / np.float32(earlier)) / np.float32(later - earlier)

    def _travel(self, elapsed: float, towards: int, bend: Array) -> Array:
        return self._flows[towards] * np.float32(elapsed / towards) + bend * np.float32(elapsed * (elapsed - towards))

    @cached_property
    def sharp(self) -> Array:
        """Richardson and Lucy's deconvolution, in linear light for a gamma of 2."""
        if not (self._exposure and self._flows):
            return self.frame.image.astype(np.float32)
        times = self._exposure * ((np.arange(_TAPS) + 0.5) / _TAPS - 0.5)
        path = [self._travel(t, max(self._flows), self._bend) for t in times]
        light = guess = seen = np.square(self.frame.image / np.float32(self.frame.white)) + _DARK
        for done in range(_ROUNDS):
            missing = seen / sum(warp(guess, -travel) for travel in path)
            before, light = light, guess * sum(warp(missing, travel) for travel in path)
            # Nesterov's momentum, without which it takes several times as many rounds.
            guess = np.maximum(light + (light - before) * (done / (done + 2)), _DARK)
        return np.asarray(np.sqrt(np.maximum(light - _DARK, 0)) * self.frame.white)

    def moved(self, t: int, other: FlowKeyframe) -> tuple[Array, Array]:
        """Return the picture at `t`, and its weight there. Both keyframes take one path, so that nothing doubles."""
        elapsed, towards = t - self.frame.t, other.frame.t - self.frame.t
        travel = self._travel(elapsed, towards, (self._bend + warp(other._bend, self._flows[towards])) / 2)
        back = -travel
        for _ in range(2):
            back = -warp(travel, back)
        inside = np.zeros(travel.shape[:2], np.float32)
        inside[1:-1, 1:-1] = 1
        weight = (warp(inside, back) + 1e-3) * np.float32(1 - elapsed / towards)
        return warp(self.sharp, back, cv2.INTER_CUBIC), weight if self.sharp.ndim == 2 else weight[..., None]


def flow_frame(first: FlowKeyframe, second: FlowKeyframe | None, t: int) -> Array:
    """Return the picture at `t`, from the keyframe at or before it, and the next if there is one."""
    picture = first.sharp
    if second and t > first.frame.t:
        (a, of_a), (b, of_b) = first.moved(t, second), second.moved(t, first)
        picture = (a * of_a + b * of_b) / (of_a + of_b)
    return np.asarray(np.rint(picture).clip(0, first.frame.white).astype(first.frame.image.dtype))
