"""The network that restores a keyframe: no motion blur, and no rolling-shutter skew.

It cleans the event double integral, and then treats the keyframe as both ends of its own exposure. `realtime`'s
operators move each row to the stamp's time, and take each pixel's colour from the end that the events point to.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from evfi_ros.networks.base import Network, Tensors
from evfi_ros.networks.layers import conv, enlarge, repeat, shrink
from evfi_ros.networks.realtime.constants import BINS, CELL, DARK, ERROR_GROWTH, LOG_ERROR, SUMMARY, TRUST
from evfi_ros.networks.realtime.contrast import perceptron
from evfi_ros.networks.realtime.fusion import Fusion
from evfi_ros.networks.realtime.motion import MotionStep, body
from evfi_ros.networks.realtime.network import channel_mask, pyramid, squashed_bins
from evfi_ros.networks.realtime.operators import halve, mix, render, squash

_FIGURES = 8  # The facts that describe the frame, then its brightness.


class Deblur(Network):
    def __init__(self, width: int = 16, motion_width: int = 32) -> None:
        super().__init__()
        self._options = {"width": width, "motion_width": motion_width}
        self.describe = perceptron(_FIGURES + 1, SUMMARY)
        self.step = MotionStep(4, 2, motion_width, 1, BINS)
        self.from_pictures = nn.Conv2d(4, width, 4, 2, 1)
        self.from_motion = conv(motion_width, width, 1, bias=False)
        (self.middle,) = body(width, 1)
        self.to_pixels = conv(width, 4, 1)
        self.fusion = Fusion(width, 1, 2, motion_width + width)
        for head in (self.step.head, self.to_pixels, self.fusion.head):
            for parameter in head.parameters():
                parameter.data.mul_(0.02)

    def share(self, inputs: Tensors) -> Tensors:
        extent, figures, dark, steps, _ = inputs["facts"].split([2, _FIGURES, 1, 2, 2], dim=1)
        greys, log_gain = pyramid(inputs["grey"]), inputs["log_gain"]
        unit = greys[4].mean(dim=(1, 2, 3), keepdim=True) + 0.002
        summary = self.describe(torch.cat([figures, torch.log(unit / 0.2).clamp(min=-3) / 2], dim=1))
        grey, (marks,) = inputs["grey"] / unit, squash(inputs["marks"], torch.ones_like(unit))
        rough = torch.minimum((grey + dark) * torch.exp(log_gain) - dark, unit.reciprocal())

        few_marks = halve(marks)[0][:, :2]
        misfit = torch.cat([few_marks, (greys[2] * 20 - 18.6).clamp(0, 1)], dim=1)
        levels = {
            "pair": {scale: torch.cat([greys[scale] / unit] * 2, dim=1) for scale in (2, 4)},
            "guide": pyramid(rough),
            "misfit": {2: misfit, 4: halve(misfit)[0]},
            "bins": squashed_bins(inputs["bins"], steps),
        }
        scene = {"phase": torch.full_like(unit, 0.5), "summary": summary, "extent": extent}
        start = shrink(inputs["motion"], 2)
        coarse, features = self.step(start, levels["bins"][8], 1, levels, scene)
        motion = inputs["motion"] + enlarge(coarse - start, 2)

        hidden = self.from_pictures(torch.cat([rough - 1, marks], dim=1)) + repeat(self.from_motion(features), 4)
        hidden = functional.leaky_relu(self.middle(functional.leaky_relu(hidden, 0.1)), 0.1)
        guide = rough + functional.pixel_shuffle(self.to_pixels(hidden).float(), 2) * (rough + DARK) / 4

        levels["guide"] = {2: halve(guide)[0]}
        weights = self.fusion(motion, torch.cat([repeat(features, 2), shrink(hidden, 2)], dim=1), levels, scene)
        field = torch.cat([motion, weights], dim=1)
        field = field + 0.8 * channel_mask(TRUST, 1, field)
        # Where the events have seen nothing, the picture stays exactly as it is.
        seen = (functional.max_pool2d(levels["bins"][16].abs().sum(dim=1, keepdim=True), 3, 1, 1) * 1e4).clamp(max=1)
        field = field * torch.maximum(repeat(seen, 16 // CELL), channel_mask(LOG_ERROR, 2, field))
        return {
            "pair": torch.cat([grey, grey], dim=1),
            "guide": guide,
            "squashed_marks": marks,
            "field": field,
            "unit": unit,
        }

    def draw(self, inputs: Tensors) -> Tensors:
        field, phase = inputs["field"], torch.full_like(inputs["unit"], 0.5)
        reduction, white = inputs["facts"][:, -2:].split(1, dim=1)
        level = inputs["unit"] * white
        figures = torch.cat([phase, reduction, level, white], dim=1)
        mixed = mix(inputs["pair"], inputs["guide"], inputs["squashed_marks"], field, figures)
        (image,) = render(inputs["first"], inputs["first"], field, *mixed, figures)
        error = torch.exp((4 * field[:, LOG_ERROR:ERROR_GROWTH] - 3).clamp(-8, 2)) * level
        return {"image": image, "error": error, "guide": shrink(inputs["guide"], 2) * level}

    def options(self) -> dict[str, Any]:
        return self._options
