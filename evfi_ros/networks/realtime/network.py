"""The `realtime` network: one graph, with a set of weights for each mode."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from evfi_ros.networks.base import Network, Tensors
from evfi_ros.networks.layers import conv, repeat, shrink
from evfi_ros.networks.realtime.constants import (
    BINS,
    CELL,
    ERROR_GROWTH,
    FIELD,
    LOG_ERROR,
    SUMMARY,
    TRUST,
)
from evfi_ros.networks.realtime.contrast import ContrastFit, perceptron
from evfi_ros.networks.realtime.fusion import Fusion
from evfi_ros.networks.realtime.motion import COARSEST, MotionStep, MotionSteps, Plan
from evfi_ros.networks.realtime.operators import (
    account,
    carry,
    flows,
    halve,
    integrate,
    mix,
    normalise,
    render,
    smoothed,
    squash,
)

_SHARED_STEPS = ((16, 1, 48, 1), (8, 2, 64, 2), (4, 2, 48, 1))
_FRAME_STEPS = ((8, 2, 48, 2), (4, 2, 32, 2), (2, 2, 16, 2))
_FUSION = (16, 1)


def pyramid(maps: Tensor) -> dict[int, Tensor]:
    """Return `maps`, and those at a half to a sixteenth of their size. An engine drops those that are not used."""
    levels = {1: maps, 2: halve(maps)[0]}
    for scale in (4, 8, COARSEST):
        levels[scale] = shrink(levels[scale // 2], 2)
    return levels


def squashed_bins(bins: Tensor, steps: Tensor) -> dict[int, Tensor]:
    """Scale sums over 2x2 pixels by the fitted contrast, so that every sensor looks alike."""
    darker, brighter = steps.split(1, dim=1)
    (squashed,) = squash(bins, 0.02 + (brighter - darker) / 4)
    levels = {2: squashed, 4: halve(squashed)[0]}
    levels[8] = shrink(levels[4], 2)
    return levels | {16: shrink(levels[8], 2)}


def channel_mask(index: int, count: int, like: Tensor) -> Tensor:
    """Return 1 for `count` of the field's channels from `index`, and 0 for the others."""
    channels = torch.arange(FIELD, device=like.device).view(1, -1, 1, 1)
    return ((channels >= index) & (channels < index + count)).float()


class RealtimeMode(Network):
    """A `phase` of 0 is the first keyframe, 1 the second, and beyond 1 is a prediction."""

    def __init__(
        self, *, shared_steps: Plan, frame_steps: Plan, fusion: Sequence[int], fusion_scale: int, from_flow: bool
    ) -> None:
        super().__init__()
        self._from_flow = from_flow
        # The frame steps go on from the last shared step that is as coarse as their first.
        self._context = max(index for index, step in enumerate(shared_steps) if step[0] * step[1] == COARSEST)
        self._scales = sorted({fusion_scale, *(step[0] for step in frame_steps)})  # At which an estimate looks.
        self.contrast = ContrastFit()
        self.shared_steps = MotionSteps(shared_steps, BINS)
        self.frame_steps = MotionSteps(frame_steps, shared_steps[self._context][2])
        self.timing = perceptron(SUMMARY + 6, SUMMARY)
        self.retime = conv(SUMMARY, BINS, 1)
        self.fusion = Fusion(fusion[0], fusion[1], fusion_scale, frame_steps[-1][2])
        # Training starts from the closed-form estimate alone.
        heads = [module.head for module in self.modules() if isinstance(module, MotionStep | Fusion)]
        for head in (*heads, self.retime, self.contrast.correct):
            for parameter in head.parameters():
                parameter.data.mul_(0.02)

    def share(self, inputs: Tensors) -> Tensors:
        counts, bins = inputs["counts"], inputs["interval_bins"]
        duration, extent, faults, predicts, _ = inputs["facts"].split([1, 2, 2, 1, 2], dim=1)
        greys, few_counts, few_bins = pyramid(inputs["grey"]), pyramid(counts)[4], halve(bins)[0] / 4
        unit = greys[4].mean(dim=(1, 2, 3), keepdim=True) + 0.002
        pair, log_change = normalise(greys[1], unit)
        pairs = {scale: grey / unit if scale > 1 else pair for scale, grey in greys.items()}
        brightest = torch.maximum(*greys[self.fusion.scale].split(1, dim=1))
        clipped = {self.fusion.scale: (brightest * 20 - 18.6).clamp(0, 1)}
        while max(clipped) < COARSEST:
            clipped[2 * max(clipped)] = shrink(clipped[max(clipped)], 2)

        exposure = [torch.log(unit / 0.2).clamp(min=-3) / 2, faults, clipped[COARSEST].mean((2, 3), keepdim=True)]
        facts = torch.cat([torch.log(duration / 0.08) / 3, *exposure], dim=1)
        steps, summary = self.contrast(pyramid(log_change)[4], few_counts, few_bins, facts)
        balance, misfit = account(log_change, counts, steps)
        misfits = pyramid(misfit)

        levels = {
            "pair": pairs,
            "guide": {scale: torch.add(*pair.split(1, dim=1)) / 2 for scale, pair in pairs.items()},
            "misfit": {scale: torch.cat([misfits[scale], each], dim=1) for scale, each in clipped.items()},
            "bins": squashed_bins(bins, steps),
        }
        scene = {"phase": (1 + predicts) / 2, "summary": summary, "extent": extent}
        still = torch.zeros_like(inputs["flow"])
        motion = torch.cat([inputs["flow"] if self._from_flow else still, still], dim=1)
        motions, features = self.shared_steps(motion, levels["bins"][16], levels, scene)
        return {
            "balance": balance,
            "misfit": misfit,
            "unit": unit,
            "steps": steps,
            "summary": summary,
            "changed": shrink(torch.sub(*pairs[2].split(1, dim=1)).abs(), 8) * 1e5 + misfits[16][:, 1:] * 4,
            "motion": motions[-1],
            "context": features[self._context].float(),
            **{f"pair_{scale}": pairs[scale] for scale in sorted({1, *self._scales})},
            **{f"misfit_{scale}": levels["misfit"][scale] for scale in self._scales},
        }

    def _guide(self, inputs: Tensors, since: Tensor, bins: Tensor, phase: Tensor, retime: Tensor) -> Tensor:
        figures = torch.cat([inputs["steps"], phase, inputs["unit"].reciprocal(), inputs["facts"][:, 5:6]], dim=1)
        return integrate(inputs["pair_1"], inputs["balance"], since, bins, retime, figures)[0]

    def estimate(self, inputs: Tensors) -> Tensors:
        phase, faults = inputs["instant"].split([1, 3], dim=1)
        bins, steps = inputs["instant_bins"], inputs["steps"]
        phases = [2 * phase - 1, 4 * phase * (1 - phase).abs() - 1, torch.tanh(4 * (phase - 1).abs())]
        summary = self.timing(torch.cat([inputs["summary"], *phases, faults], dim=1))
        darker, brighter = steps.split(1, dim=1)
        retime = self.retime(summary).float() * (brighter - darker) / 8
        guide = self._guide(inputs, inputs["instant_since"], bins, phase, retime)

        levels = {name: {scale: inputs[f"{name}_{scale}"] for scale in self._scales} for name in ("pair", "misfit")}
        levels |= {"guide": pyramid(guide), "bins": squashed_bins(bins, steps)}
        scene = {"phase": phase, "summary": summary, "extent": inputs["facts"][:, 1:3]}
        motions, features = self.frame_steps(inputs["motion"], inputs["context"], levels, scene)
        motions[-1] = smoothed(motions[-1])[0]
        field = torch.cat([motions[-1], self.fusion(motions[-1], features[-1], levels, scene)], dim=1)

        # Where nothing at all has changed, the picture stays exactly as it is.
        changed = inputs["changed"] + levels["bins"][16].abs().sum(dim=1, keepdim=True) * 100
        moving = repeat((functional.max_pool2d(changed, 3, 1, 1) * 256).clamp(max=1), COARSEST // CELL)
        field = (field + 0.3 * channel_mask(TRUST, 1, field)) * torch.maximum(moving, channel_mask(LOG_ERROR, 2, field))
        results = {"field": field, "retime": retime}
        if self.training:
            results |= {f"flow_{i}": flows(motion, phase) for i, motion in enumerate([inputs["motion"], *motions])}
        return results

    def draw(self, inputs: Tensors) -> Tensors:
        """Make the frame at `phase` from one estimate, or from the two around it."""
        phase, one = inputs["phase"], (inputs["field"], inputs["carry"])
        (field,) = carry(*one, inputs.get("other_field", one[0]), inputs.get("other_carry", 0 * one[1]))
        reduction, white = inputs["facts"][:, 6:].split(1, dim=1)
        guide = self._guide(inputs, inputs["since"], inputs["bins"], phase, inputs["retime"])
        level = inputs["unit"] * white
        figures = torch.cat([phase, reduction, level, white], dim=1)
        mixed = mix(inputs["pair_1"], guide, inputs["misfit"], field, figures)
        (image,) = render(inputs["first"], inputs["second"], field, *mixed, figures)
        log_error = 4 * field[:, LOG_ERROR:ERROR_GROWTH] + 4 * field[:, ERROR_GROWTH:] - 3
        return {"image": image, "error": torch.exp(log_error.clamp(-8, 2)) * level, "guide": shrink(guide, 2) * level}


class Realtime(Network):
    """Holds a `RealtimeMode` for `interpolate` and one for `predict`.

    Args:
        shared_steps: For each motion step of an interval: scale, stride, width, depth.
        frame_steps: The same for an instant.
        fusion: Width, depth.
        fusion_scale: How much smaller than the working size the fusion sees the pictures: 1 or 2.
        from_flow: The steps start from a patch search's flow, and not from rest.
        every_frame: The weights need an estimate for each frame, at full size.
    """

    def __init__(
        self,
        shared_steps: Plan = _SHARED_STEPS,
        frame_steps: Plan = _FRAME_STEPS,
        fusion: Sequence[int] = _FUSION,
        fusion_scale: int = 2,
        from_flow: bool = True,
        every_frame: bool = False,
    ) -> None:
        super().__init__()
        layers: dict[str, Any] = {
            "shared_steps": shared_steps,
            "frame_steps": frame_steps,
            "fusion": fusion,
            "fusion_scale": fusion_scale,
            "from_flow": from_flow,
        }
        self.interpolate = RealtimeMode(**layers)
        self.predict = RealtimeMode(**layers)
        self._options = layers | {"every_frame": every_frame}

    def for_mode(self, mode: str) -> Network:
        return self.predict if mode == "predict" else self.interpolate

    def options(self) -> dict[str, Any]:
        return self._options
