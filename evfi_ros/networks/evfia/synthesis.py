"""E-VFIA's synthesis blocks: heads read the event features, and steer the sampling of each keyframe."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from evfi_ros.networks.evfia.events import SLOTS
from evfi_ros.networks.evfia.guide import Guide
from evfi_ros.networks.evfia.sampler import SIDE, TAPS, sample
from evfi_ros.networks.layers import conv, resize


def _head(width: int, middle: int, outputs: int) -> nn.Sequential:
    """Return layers that double the size of their input."""
    return nn.Sequential(
        conv(width, width),
        nn.LeakyReLU(0.2),
        conv(width, middle),
        nn.LeakyReLU(0.2),
        nn.ConvTranspose2d(middle, middle, 3, 2, 1, 1),
        conv(middle, outputs),
    )


class _Heads(nn.Module):
    def __init__(self, width: int, weights: int) -> None:
        super().__init__()
        middle = min(width, TAPS)
        self.weights = _head(width, middle, weights)
        self.down = _head(width, middle, TAPS)
        self.across = _head(width, middle, TAPS)
        self.fuse = conv(SLOTS * width, width, 1)
        self.visibility = _head(width, width, SLOTS)

    def _pool(self, slots: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Return each slot's features at half their size, for the heads, and the visibility of its keyframe."""
        pooled = [functional.max_pool2d(features, 2) for features in slots]
        fused = functional.leaky_relu(self.fuse(torch.stack(pooled, dim=2).flatten(1, 2)), 0.2)
        return list(zip(pooled, self.visibility(fused).float().softmax(dim=1).split(1, dim=1), strict=True))


class Synthesis(_Heads):
    """Makes a picture at the size of its features."""

    def __init__(self, width: int, *, normalised: bool) -> None:
        super().__init__(width, TAPS)
        self.normalised = normalised

    def forward(self, slots: list[Tensor], keyframes: list[Tensor]) -> Tensor:
        pictures = []
        # Slot by slot, with one sum over taps in each: TensorRT never finishes compiling a sum of such sums.
        for (features, visibility), keyframe in zip(self._pool(slots), keyframes, strict=True):
            weights = self.weights(features).float()
            weights = visibility * (weights.softmax(dim=1) if self.normalised else weights)
            pictures.append(sample(resize(keyframe, weights), weights, self.down(features), self.across(features)))
        return sum(pictures[1:], pictures[0])


class GuidedSynthesis(_Heads):
    """Makes a change to the guide's picture, at the size of its features: each tap pulls that toward itself.

    Two further taps stay in place: the keyframe as it was taken, and with its events added.
    """

    def __init__(self, width: int) -> None:
        super().__init__(width, TAPS + 2)
        # Training starts from the guide itself.
        for parameter in self.weights[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, slots: list[Tensor], guide: Guide) -> Tensor:
        base, activity = (resize(maps, slots[0]) for maps in (guide.picture, guide.activity))
        changes = []
        for slot, (features, visibility) in enumerate(self._pool(slots)):
            # The guide errs in single pixels, which the pooling hides.
            hidden = self.weights[:-1](features)
            weights = self.weights[-1](hidden + slots[slot][:, : hidden.shape[1]]).float()
            moving, as_taken, as_carried = weights.split([TAPS, 1, 1], dim=1)
            keyframe, carried = resize(guide.keyframes[slot], base), resize(guide.carried[slot], base)
            pull = sample(keyframe, moving, self.down(features), self.across(features), less=base) * activity / SIDE
            changes.append(visibility * (pull + as_taken * (keyframe - base) + as_carried * (carried - base)))
        return sum(changes[1:], changes[0])
