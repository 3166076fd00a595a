"""One thing to learn from, and its tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from evfi_ros.align.pixel_map import PixelMap
from evfi_ros.engines.base import Feed
from evfi_ros.items import Array, Events, Frame
from evfi_ros.shutter.integral import Response
from evfi_ros.shutter.timing import Shutter
from evfi_ros.stream.interval import Interval
from evfi_ros.stream.models.base import Model
from evfi_ros.stream.models.deblur import DeblurModel
from evfi_ros.stream.models.realtime import FURTHEST_PHASE, RealtimeModel
from evfi_ros.stream.models.reduced import ReducedModel


@dataclass(frozen=True)
class Example:
    """Keyframes, their events, and the frame to make from them.

    Attributes:
        instant: The time of the estimate that `realtime` makes the frame from.
        flows: From that time to each keyframe, where they are known.
        shutter: For `deblur`, as it was measured.
        response: Likewise.
        maps: The interval's `pixel_map` and `later_map`, if the events are a separate sensor's.
    """

    keyframes: Sequence[Frame]
    events: Events
    truth: Frame
    instant: int
    flows: Array | None = None
    shutter: Shutter = field(default_factory=Shutter)
    response: Response = field(default_factory=Response)
    maps: tuple[PixelMap | None, PixelMap | None] = None, None

    def tensors(self, model: Model) -> Feed:
        """Return the stream's own inputs, with the `truth` and the mask of `valid` pixels."""
        interval = Interval(self.keyframes, 1, *self.maps, shutter=self.shutter, response=self.response)
        feed = model.shared_inputs(interval, self.events) | model.frame_inputs(interval, self.events, self.truth.t)
        if isinstance(model, RealtimeModel):
            feed |= model.instant_inputs(interval, self.events, self.instant)
            feed["carry"] = model.carry(interval, self.instant, self.truth.t)
        if isinstance(model, ReducedModel):
            # A batch needs one size of picture, and the losses one level of white.
            restores = isinstance(model, DeblurModel)
            feed |= model.pictures(["first", "second"], [self.keyframes[restores], self.keyframes[1]])
            feed["facts"][:, -1] = 1
        feed |= model.pictures(["truth"], [self.truth], feed["first"].shape[1])
        feed["valid"] = np.zeros_like(feed["truth"][:, :1])
        feed["valid"][..., : self.truth.size[1], : self.truth.size[0]] = 1
        first, second = self.keyframes[model.context : model.context + 2]
        feed["blend_share"] = np.full((1, 1, 1, 1), min((self.truth.t - first.t) / (second.t - first.t), 1), np.float32)
        if self.flows is not None:
            feed["true_flows"] = self.flows[None]
        return feed


def random_phase(rng: np.random.Generator, model: Model) -> float:
    """Return a target time, where 0 is the interval's first keyframe and 1 its second."""
    if model.midpoint_only:
        return 0.5
    if model.mode == "predict":
        return float(rng.choice([2, rng.uniform(1.02, 2), rng.uniform(2, FURTHEST_PHASE)], p=[0.27, 0.65, 0.08]))
    kinds = [0.5, rng.choice([0.25, 0.75]), rng.uniform(0.02, 0.98)]
    return float(rng.choice(kinds, p=[0.2, 0.45, 0.35]))


def random_instant(rng: np.random.Generator, model: Model, keyframes: Sequence[Frame], t: int) -> int:
    """Return a time from whose estimate the stream might make the frame at `t`."""
    if not isinstance(model, RealtimeModel) or model.every_frame:
        return t
    first, second = (keyframe.t for keyframe in keyframes)
    quarter = (second - first) // 4
    if model.mode == "predict":
        return t if rng.random() < 0.75 else max(t - int(rng.random() * quarter), min(second + quarter, t))
    return first + quarter * (2 if rng.random() < 0.65 else int(np.clip(round((t - first) / quarter), 1, 3)))
