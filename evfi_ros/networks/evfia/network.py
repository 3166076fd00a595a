"""E-VFIA: event features steer a deformable sampling of four keyframes, at three sizes."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from evfi_ros.networks.base import Network, Tensors
from evfi_ros.networks.evfia.events import BINS, FEATURES, SLOTS, EventEncoder, TimeAttention
from evfi_ros.networks.evfia.sampler import TAPS, sample
from evfi_ros.networks.layers import conv, enlarge, resize


def _head(middle: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        conv(FEATURES, FEATURES),
        nn.LeakyReLU(0.2),
        conv(FEATURES, middle),
        nn.LeakyReLU(0.2),
        nn.ConvTranspose2d(middle, middle, 3, 2, 1, 1),
        conv(middle, outputs),
    )


class Synthesis(nn.Module):
    """Makes a picture at twice the size of its features."""

    def __init__(self, *, normalised: bool) -> None:
        super().__init__()
        self.normalised = normalised
        self.weights = _head(TAPS, TAPS)
        self.down = _head(TAPS, TAPS)
        self.across = _head(TAPS, TAPS)
        self.fuse = conv(SLOTS * FEATURES, FEATURES, 1)
        self.visibility = _head(FEATURES, SLOTS)

    def forward(self, slots: list[Tensor], keyframes: list[Tensor]) -> Tensor:
        fused = functional.leaky_relu(self.fuse(torch.stack(slots, dim=2).flatten(1, 2)), 0.2)
        visibilities = self.visibility(fused).float().softmax(dim=1).split(1, dim=1)
        pictures = []
        # Slot by slot, with one sum over taps in each: TensorRT never finishes compiling a sum of such sums.
        for features, keyframe, visibility in zip(slots, keyframes, visibilities, strict=True):
            weights = self.weights(features).float()
            weights = visibility * (weights.softmax(dim=1) if self.normalised else weights)
            pictures.append(sample(resize(keyframe, weights), weights, self.down(features), self.across(features)))
        return sum(pictures[1:], pictures[0])


class Evfia(Network):
    """E-VFIA.

    Args:
        attention: Use self-attention along time, which the authors' released code leaves out.
        any_time: The weights were trained for every target time, not only the midpoint.
    """

    def __init__(self, *, attention: bool = False, any_time: bool = False) -> None:
        super().__init__()
        self._options = {"attention": attention, "any_time": any_time}
        self.attention = TimeAttention() if attention else nn.Identity()
        self.encoders = nn.ModuleList([EventEncoder(1, 8), EventEncoder(2, 4), EventEncoder(4, 2)])
        self.syntheses = nn.ModuleList(Synthesis(normalised=level == 0) for level in range(3))

    def draw(self, inputs: Tensors) -> Tensors:
        keyframes = [inputs[name] for name in ("earlier", "first", "second", "later")]
        slots = self.attention(
            [*inputs["voxels_before"].split(BINS, dim=1), *inputs["voxels_after"].split(BINS, dim=1)]
        )
        levels = zip(self.encoders, self.syntheses, strict=True)
        quarter, half, full = (synthesis(encoder(slots), keyframes) for encoder, synthesis in levels)
        return {"image": full + enlarge(half + enlarge(quarter, 2), 2)}

    def options(self) -> dict[str, Any]:
        return self._options
