"""One thing to learn from, and its tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evfi_ros.engines.base import Feed
from evfi_ros.items import Array, Events, Frame
from evfi_ros.stream.models.base import Model
from evfi_ros.stream.models.realtime import FURTHEST_PHASE


@dataclass(frozen=True)
class Example:
    """Keyframes, their events, the frame to make from them, and the true flows where they are known."""

    keyframes: Sequence[Frame]
    events: Events
    truth: Frame
    flows: Array | None = None

    def tensors(self, model: Model) -> Feed:
        """Return the stream's own inputs, with the `truth` and the mask of `valid` pixels."""
        feed = model.shared_inputs(self.keyframes, self.events)
        feed |= model.frame_inputs(self.keyframes, self.events, self.truth.t)
        feed |= model.pictures(["truth"], [self.truth], None, feed["first"].shape[1])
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
        return float(rng.choice([2, rng.uniform(1.02, 2), rng.uniform(2, FURTHEST_PHASE)], p=[0.3, 0.58, 0.12]))
    return float(rng.uniform(0.2, 0.8) if rng.random() < 0.6 else rng.uniform(0.02, 0.98))
