"""The last step of an estimate: how to mix two warped keyframes and the event integral."""

from __future__ import annotations

from torch import Tensor, nn
from torch.nn import functional

from evfi_ros.networks.base import Tensors
from evfi_ros.networks.layers import conv, repeat, shrink
from evfi_ros.networks.realtime.constants import BINS, CELL, FIELD, LEAN, SHARES, SUMMARY
from evfi_ros.networks.realtime.motion import PICTURES, Levels, body
from evfi_ros.networks.realtime.operators import compare, out_of_view


class Fusion(nn.Module):
    """Looks at the warped keyframes, and gives the field's weights and its expected error.

    Args:
        width: Feature channels.
        depth: 3x3 convolutions.
        scale: How much smaller than the working size the pictures are: 1 or 2. The features are half their size.
        inherited: Feature channels of the last motion step.
    """

    def __init__(self, width: int, depth: int, scale: int, inherited: int) -> None:
        super().__init__()
        self.scale = scale
        self.from_pictures = nn.Conv2d(PICTURES, width, 4, 2, 1)
        self.from_bins = conv(BINS, width, 1, bias=False)
        self.from_motion = conv(inherited, width, 1, bias=False)
        self.from_view = conv(2, width, 1, bias=False)
        self.from_summary = conv(SUMMARY, width, 1, bias=False)
        self.body = body(width, depth)
        self.head = conv(width, FIELD - LEAN, 1)

    def forward(self, motion: Tensor, features: Tensor, levels: Levels, scene: Tensors) -> Tensor:
        pair, guide, misfit = (levels[name][self.scale] for name in ("pair", "guide", "misfit"))
        phase, finer = scene["phase"], 2 // self.scale
        _, pictures = compare(pair, guide, misfit, motion / self.scale, phase, phase.clamp(*SHARES))
        (unseen,) = out_of_view(motion / CELL, phase, scene["extent"])
        coarse = self.from_motion(features) + self.from_view(unseen) + self.from_summary(scene["summary"])
        hidden = self.from_pictures(pictures) + self.from_bins(levels["bins"][2 * self.scale])
        hidden = functional.leaky_relu(hidden + repeat(coarse, finer), 0.1)
        for layer in self.body:
            hidden = functional.leaky_relu(layer(hidden), 0.1)
        return self.head(shrink(hidden, finer)).float()
