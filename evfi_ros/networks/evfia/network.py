"""E-VFIA: event features steer a deformable sampling of four keyframes, at three sizes."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from evfi_ros.networks.base import Network, Tensors
from evfi_ros.networks.evfia.events import BINS, SLOTS, EventEncoder, TimeAttention
from evfi_ros.networks.evfia.guide import HINTS, WINDOW_BINS, Guide, make_guide
from evfi_ros.networks.evfia.sampler import SIDE, TAPS, sample
from evfi_ros.networks.layers import conv, enlarge, resize

_KEYFRAMES = ("earlier", "first", "second", "later")
_PAPER_WIDTH = 64


def _head(width: int, middle: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        conv(width, width),
        nn.LeakyReLU(0.2),
        conv(width, middle),
        nn.LeakyReLU(0.2),
        nn.ConvTranspose2d(middle, middle, 3, 2, 1, 1),
        conv(middle, outputs),
    )


class Synthesis(nn.Module):
    """Makes a picture at twice the size of its features or, if `guided`, a change to the guide's."""

    def __init__(self, width: int, *, normalised: bool, guided: bool) -> None:
        super().__init__()
        self.normalised, middle = normalised, min(width, TAPS)
        self.weights = _head(width, middle, TAPS + 2 * guided)
        self.down = _head(width, middle, TAPS)
        self.across = _head(width, middle, TAPS)
        self.fuse = conv(SLOTS * width, width, 1)
        self.visibility = _head(width, width, SLOTS)
        if guided:
            # Training starts from the guide itself.
            for parameter in self.weights[-1].parameters():
                nn.init.zeros_(parameter)

    def forward(self, slots: list[Tensor], keyframes: list[Tensor], guide: Guide | None) -> Tensor:
        fused = functional.leaky_relu(self.fuse(torch.stack(slots, dim=2).flatten(1, 2)), 0.2)
        visibilities = self.visibility(fused).float().softmax(dim=1).split(1, dim=1)
        pictures = []
        # Slot by slot, with one sum over taps in each: TensorRT never finishes compiling a sum of such sums.
        for slot, (features, visibility) in enumerate(zip(slots, visibilities, strict=True)):
            weights, offsets = self.weights(features).float(), (self.down(features), self.across(features))
            keyframe = resize(keyframes[slot], weights)
            if guide is None:
                weights = visibility * (weights.softmax(dim=1) if self.normalised else weights)
                pictures.append(sample(keyframe, weights, *offsets))
                continue
            # Each tap pulls the guide toward itself. Two more stay in place: the keyframe, without and with its events.
            base, carried = resize(guide.picture, weights), resize(guide.carried[slot], weights)
            moving, as_taken, as_carried = weights.split([TAPS, 1, 1], dim=1)
            pull = sample(keyframe, moving, *offsets, less=base) / SIDE
            pictures.append(visibility * (pull + as_taken * (keyframe - base) + as_carried * (carried - base)))
        return sum(pictures[1:], pictures[0])


class Evfia(Network):
    """E-VFIA.

    Args:
        attention: Use self-attention along time, which the authors' released code leaves out.
        any_time: The weights were trained for every target time, not only the midpoint.
        width: Channels of the event features.
        guided: Start from the events' integral, and show the encoders how each keyframe differs from that.
    """

    def __init__(
        self, *, attention: bool = False, any_time: bool = False, width: int = _PAPER_WIDTH, guided: bool = False
    ) -> None:
        super().__init__()
        self._options = {"attention": attention, "any_time": any_time, "width": width, "guided": guided}
        bins, hints = (WINDOW_BINS, HINTS) if guided else (BINS, 0)
        self.attention = TimeAttention(bins) if attention else nn.Identity()
        self.encoders = nn.ModuleList(EventEncoder(run, 8 // run, width, bins, hints) for run in (1, 2, 4))
        self.syntheses = nn.ModuleList(Synthesis(width, normalised=level == 0, guided=guided) for level in range(3))

    def draw(self, inputs: Tensors) -> Tensors:
        keyframes, guide = [inputs[name] for name in _KEYFRAMES], None
        if self._options["guided"]:
            guide = make_guide(keyframes, [inputs[f"from_{name}"] for name in _KEYFRAMES], inputs["phase"])
            slots, hints = guide.slots, guide.hints
        else:
            slots, hints = [*inputs["voxels_before"].split(BINS, 1), *inputs["voxels_after"].split(BINS, 1)], None
        slots, levels = self.attention(slots), zip(self.encoders, self.syntheses, strict=True)
        quarter, half, full = (synthesis(encoder(slots, hints), keyframes, guide) for encoder, synthesis in levels)
        image = full + enlarge(half + enlarge(quarter, 2), 2)
        return {"image": guide.picture + image if guide else image}

    def options(self) -> dict[str, Any]:
        return self._options
