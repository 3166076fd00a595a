"""Coarse-to-fine steps of the flow from the target time to both keyframes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

from evfi_ros.networks.base import Tensors
from evfi_ros.networks.layers import conv, enlarge, pixel_positions, repeat, shrink
from evfi_ros.networks.realtime.constants import BINS, CELL, SUMMARY
from evfi_ros.networks.realtime.operators import compare, flows, local_mean, lucas_kanade

Plan: TypeAlias = Sequence[Sequence[int]]  # For each motion step: scale, stride, width, depth.
Levels: TypeAlias = dict[str, dict[int, Tensor]]  # Maps by name, then by how much smaller than the working size.

PICTURES = 6  # Channels that `pictures` gives.
COARSEST = 16


def out_of_view(flow: Tensor, extent: Tensor) -> Tensor:
    """Return, for each keyframe, how far outside the picture a flow points. `extent` is the unpadded share."""
    columns, rows = pixel_positions(flow)
    width, height = extent.split(1, dim=1)
    half_x, half_y = columns[-1] * width / 2, rows[-1] * height / 2
    beyond_x = (flow[:, 0::2] + (columns - half_x)).abs() - (half_x - 0.5)
    beyond_y = (flow[:, 1::2] + (rows - half_y)).abs() - (half_y - 0.5)
    return torch.maximum(beyond_x, beyond_y).clamp(0, 1)


def pictures(compared: Tensor, misfit: Tensor) -> Tensor:
    errors, mixed = compared.split([2, 1], dim=1)
    return torch.cat([torch.tanh(4 * errors), mixed - 1, misfit], dim=1)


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
        self.body = nn.ModuleList(conv(width, width) for _ in range(depth))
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
        relative = motion / self.scale
        flow = flows(relative, scene["phase"])
        (compared,) = compare(pair, guide, flow, scene["phase"].clamp(max=1))
        shifts, texture = lucas_kanade(compared, flow)
        shifts = 2 * torch.tanh(shifts / 2)

        maps = [
            shifts,
            2 * texture,
            torch.tanh(relative - local_mean(relative)),
            torch.tanh(relative[:, :2] / 8),
            torch.tanh((relative[:, 2:3].abs() + relative[:, 3:].abs()) / 4),
            out_of_view(flow * (self.scale / self.cell), scene["extent"]),
            levels["bins"][self.cell],
        ]
        inherited = repeat(self.from_before(features) + self.from_summary(scene["summary"]), growth)
        features = self.from_pictures(pictures(compared, misfit)) + self.from_motion(torch.cat(maps, dim=1)) + inherited
        features = functional.leaky_relu(features, 0.1)
        for layer in self.body:
            features = functional.leaky_relu(layer(features) + features, 0.1)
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
