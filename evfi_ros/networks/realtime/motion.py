"""Coarse-to-fine steps of the flow from the target time to both keyframes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

from evfi_ros.networks.base import Tensors
from evfi_ros.networks.layers import conv, enlarge, repeat, shrink
from evfi_ros.networks.realtime.constants import BINS, CELL, SUMMARY
from evfi_ros.networks.realtime.operators import compare, describe, out_of_view

Plan: TypeAlias = Sequence[Sequence[int]]  # For each motion step: scale, stride, width, depth.
Levels: TypeAlias = dict[str, dict[int, Tensor]]  # Maps by name, then by how much smaller than the working size.

PICTURES = 6  # Channels that `compare` gives the layers.
COARSEST = 16


def body(width: int, depth: int) -> nn.ModuleList:
    """Return 3x3 convolutions that start near the identity. That trains like a skip connection, and costs none."""
    layers = [conv(width, width) for _ in range(depth)]
    for layer in layers:
        layer.weight.data[:, :, 1, 1] += torch.eye(width)
    return nn.ModuleList(layers)


class MotionStep(nn.Module):
    """Warps the keyframes, takes a Lucas-Kanade step, and lets convolutions decide how much of it to believe.

    Args:
        scale: How much smaller than the working size the pictures are.
        stride: How much smaller than the pictures the motion and the features are.
        width: Feature channels.
        depth: 3x3 convolutions.
        inherited: Feature channels of the step before.
    """

    def __init__(self, scale: int, stride: int, width: int, depth: int, inherited: int) -> None:
        super().__init__()
        self.scale, self.cell = scale, scale * stride
        self.from_pictures = nn.Conv2d(PICTURES, width, 2 + stride, stride, 1)
        self.from_motion = conv(16 + BINS, width, 1, bias=False)
        self.from_before = conv(inherited, width, 1, bias=False)
        self.from_summary = conv(SUMMARY, width, 1, bias=False)
        self.body = body(width, depth)
        self.head = conv(width, 6, 1)

    def forward(
        self, motion: Tensor, features: Tensor, growth: int, levels: Levels, scene: Tensors
    ) -> tuple[Tensor, Tensor]:
        """Return better motion and new features.

        Args:
            motion: At this step's cell size.
            features: From the step before, `growth` times smaller.
            growth: See `features`.
            levels: The keyframe `pair`, the `guide` picture from events, their `misfit` and their `bins`.
            scene: The `phase`, `summary` and `extent`.
        """
        pair, guide, misfit = (levels[name][self.scale] for name in ("pair", "guide", "misfit"))
        relative, phase = motion / self.scale, scene["phase"]
        compared, pictures = compare(pair, guide, misfit, relative, phase, phase.clamp(max=1))
        shifts, cues = describe(compared, relative)
        maps = [shifts, cues, *out_of_view(motion / self.cell, phase, scene["extent"]), levels["bins"][self.cell]]
        inherited = repeat(self.from_before(features) + self.from_summary(scene["summary"]), growth)
        features = self.from_pictures(pictures) + self.from_motion(torch.cat(maps, dim=1)) + inherited
        features = functional.leaky_relu(features, 0.1)
        for layer in self.body:
            features = functional.leaky_relu(layer(features), 0.1)
        nudge, belief = self.head(features).float().split([4, 2], dim=1)
        for_travel, for_bend = belief.split(1, dim=1)
        belief = torch.cat([for_travel + 0.5, for_travel + 0.5, for_bend, for_bend], dim=1)
        return motion + self.scale * (nudge + belief * shifts), features


class MotionSteps(nn.ModuleList):
    def __init__(self, plan: Plan, inherited: int) -> None:
        widths = [inherited, *(step[2] for step in plan)]
        super().__init__(MotionStep(*step, before) for step, before in zip(plan, widths, strict=False))  # type: ignore[call-arg]

    def forward(
        self, motion: Tensor, features: Tensor, levels: Levels, scene: Tensors
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return the motion and the features after each step, and last at the field's size.

        `motion` is at the field's size. Coarse steps only add to it, so its detail survives them.
        """
        cell, added = COARSEST, None
        start = {size: shrink(motion, size // CELL) for size in (4, 8, 16)}
        motions, all_features = [], []
        for step in self:
            assert isinstance(step, MotionStep)
            growth, cell = cell // step.cell, step.cell
            motion = start[cell] if added is None else start[cell] + enlarge(added, growth)
            motion, features = step(motion, features, growth, levels, scene)
            added = motion - start[cell]
            motions.append(motion)
            all_features.append(features)
        if cell > CELL and added is not None:
            motions.append(start[CELL] + enlarge(added, cell // CELL))
            all_features.append(repeat(features, cell // CELL))
        return motions, all_features
