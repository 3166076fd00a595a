"""The `realtime` network: one graph, with a set of weights for each mode."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

from evfi_ros.networks.base import Network, Tensors
from evfi_ros.networks.layers import conv, enlarge, shrink
from evfi_ros.networks.realtime.constants import BINS, DARK, FRAME_STEPS, SHARED_STEPS, SUMMARY
from evfi_ros.networks.realtime.contrast import ContrastFit, perceptron
from evfi_ros.networks.realtime.fusion import Fusion
from evfi_ros.networks.realtime.motion import MotionStep, flows, halves, out_of_view, warp

Plan: TypeAlias = Sequence[Sequence[int]]  # For each motion step: scale, stride, width, depth.

_FUSION = (16, 1)
_SCALES = (2, 4, 8, 16)


def _pyramid(half_size: Tensor) -> dict[int, Tensor]:
    levels = {2: half_size}
    for scale in _SCALES[1:]:
        levels[scale] = shrink(levels[scale // 2], 2)
    return levels


def _squash_bins(bins: Tensor, steps: Tensor) -> Tensor:
    """Scale sums over 2x2 pixels by the fitted contrast, so that every sensor looks alike."""
    darker, brighter = steps.split(1, dim=1)
    return torch.tanh(bins * (0.02 + (brighter - darker) / 4))


class _Steps(nn.ModuleList):
    """Motion steps from coarse to fine, which end at quarter size."""

    def __init__(self, plan: Plan, inherited: int) -> None:
        widths = [inherited, *(step[2] for step in plan)]
        super().__init__(MotionStep(*step, before) for step, before in zip(plan, widths, strict=False))  # type: ignore[call-arg]
        self.width = widths[-1]

    def forward(
        self, motion: Tensor, features: Tensor, levels: dict[str, dict[int, Tensor]], scene: Tensors
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return the motion and the features after each step.

        `motion` is at quarter size. Coarse steps only add to it, so its detail survives them.
        """
        cell, added = _SCALES[-1], None
        start = {4: motion, 8: shrink(motion, 2), 16: shrink(motion, 4)}
        motions, all_features = [], []
        for step in self:
            assert isinstance(step, MotionStep)
            growth, cell = cell // step.cell, step.cell
            motion = start[cell] if added is None else start[cell] + enlarge(added, growth)
            level = {name: maps[cell if name == "bins" else step.scale] for name, maps in levels.items()}
            motion, features = step(motion, features, growth, level, scene)
            added = motion - start[cell]
            motions.append(motion)
            all_features.append(features)
        if cell > 4 and added is not None:
            motions.append(start[4] + enlarge(added, cell // 4))
            all_features.append(functional.interpolate(features, scale_factor=cell / 4))
        return motions, all_features


class RealtimeMode(Network):
    """Makes the frame at `phase`: 0 is the first keyframe, 1 the second, and beyond 1 is a prediction."""

    def __init__(self, *, predicts: bool, shared_steps: Plan, frame_steps: Plan, fusion: Sequence[int]) -> None:
        super().__init__()
        self.predicts = predicts
        self.contrast = ContrastFit()
        self.shared_steps = _Steps(shared_steps, BINS)
        self.frame_steps = _Steps(frame_steps, shared_steps[1][2])
        self.timing = perceptron(SUMMARY + 3, SUMMARY)
        self.retime = conv(SUMMARY, BINS, 1)
        self.fusion = Fusion(fusion[0], fusion[1], self.frame_steps.width)
        # Training starts from the closed-form estimate alone.
        heads = [module.head for module in self.modules() if isinstance(module, MotionStep | Fusion)]
        for head in (*heads, self.retime, self.contrast.correct):
            for parameter in head.parameters():
                parameter.data.mul_(0.02)

    def _integrate(self, inputs: Tensors, counts: Tensor, phase: Tensor, extra: Tensor) -> Tensor:
        """Return the grey picture that events lead to, from the keyframe before the target."""
        darker, brighter = counts.split(1, dim=1)
        darker_step, brighter_step = inputs["steps"].split(1, dim=1)
        change = darker * darker_step + brighter * brighter_step + extra
        if not self.predicts:
            # Errors come with events, so what they miss of the second keyframe is shared out by their count.
            progress = (darker + brighter + 0.5 * phase) / inputs["activity"]
            change = change + progress * inputs["gap"]
        return torch.minimum(inputs["origin"] * torch.exp(change.clamp(-4, 4)) - DARK, inputs["unit"].reciprocal())

    def share(self, inputs: Tensors) -> Tensors:
        colour = torch.cat([inputs["first"], inputs["second"]])
        counts, (duration, extent) = inputs["counts"], inputs["facts"].split([1, 2], dim=1)
        unit = (inputs["first"] + inputs["second"]).mean(dim=(1, 2, 3), keepdim=True) / 2 + 0.002
        colour = colour / torch.cat([unit, unit])
        grey = colour.mean(dim=1, keepdim=True)
        first, second = halves(grey + DARK)
        log_change = torch.log(second / first)

        facts = torch.cat([torch.log(duration / 0.08) / 3, torch.log(unit / 0.2).clamp(min=-3) / 2], dim=1)
        bins = inputs["interval_bins"]
        steps, summary = self.contrast(shrink(log_change, 4), shrink(counts, 4), shrink(bins, 2) / 4, facts)
        gap = log_change - (counts * steps).sum(dim=1, keepdim=True)
        total = counts.sum(dim=1, keepdim=True)
        misfit = torch.cat([torch.tanh(gap), torch.tanh(total / 4)], dim=1)

        pairs, misfits = _pyramid(shrink(grey, 2)), _pyramid(shrink(misfit, 2))
        levels: dict[str, dict[int, Tensor]] = {
            "pair": pairs,
            "guide": {scale: torch.add(*halves(pair)) / 2 for scale, pair in pairs.items()},
            "misfit": misfits,
            "bins": _pyramid(_squash_bins(bins, steps)),
        }
        scene = {"phase": torch.full_like(unit, 1.0 if self.predicts else 0.5), "summary": summary, "extent": extent}
        still = torch.zeros_like(misfits[4]).repeat(1, 2, 1, 1)
        motions, features = self.shared_steps(still, levels["bins"][16], levels, scene)

        return {
            "colour": colour,
            "unit": unit,
            "extent": extent,
            "steps": steps,
            "summary": summary,
            "origin": second if self.predicts else first,
            "misfit": misfit,
            "changed": shrink(log_change.abs() * 1e5 + total, 16),
            "motion": motions[-1],
            "context": features[1].float(),
            **({} if self.predicts else {"gap": gap, "activity": total + 0.5}),
            **{f"pair_{scale}": pairs[scale] for scale in _SCALES[:-1]},
            **{f"misfit_{scale}": misfits[scale] for scale in _SCALES[:-1]},
        }

    def draw(self, inputs: Tensors) -> Tensors:
        phase, bins, since, steps = inputs["phase"], inputs["bins"], inputs["since"], inputs["steps"]
        phases = torch.cat([2 * phase - 1, 4 * phase * (1 - phase).abs() - 1, torch.tanh(4 * (phase - 1).abs())], dim=1)
        summary = self.timing(torch.cat([inputs["summary"], phases], dim=1))
        weights = self.retime(summary).float()
        # Reweighting the bins makes up for late events and for blur.
        darker, brighter = steps.split(1, dim=1)
        retimed = (bins * (weights * (brighter - darker) / 8)).sum(dim=1, keepdim=True)
        guide = self._integrate(inputs, since, phase, enlarge(retimed, 2))

        levels = {name: {scale: inputs[f"{name}_{scale}"] for scale in _SCALES[:-1]} for name in ("pair", "misfit")}
        levels |= {"guide": _pyramid(shrink(guide, 2)), "bins": _pyramid(_squash_bins(bins, steps))}
        scene = {"phase": phase, "summary": summary, "extent": inputs["extent"]}
        motions, features = self.frame_steps(inputs["motion"], inputs["context"], levels, scene)

        flow = flows(motions[-1], phase)
        maps = {
            "phase": phase,
            "misfit": inputs["misfit"],
            "bins": levels["bins"][2],
            "unseen": out_of_view(flow / 4, inputs["extent"]),
        }
        picture, log_error = self.fusion(warp(inputs["colour"], enlarge(flow, 4)), guide, features[-1], maps)

        # Where nothing at all has changed, the picture stays exactly as it is.
        changed = functional.max_pool2d(inputs["changed"] + shrink(since, 16).sum(dim=1, keepdim=True), 3, 1, 1)
        moving = functional.interpolate((changed * 256).clamp(max=1), scale_factor=16.0)
        image = torch.lerp(inputs["second"], picture * inputs["unit"], moving)
        results = {"image": image, "error": torch.exp(log_error.clamp(-8, 2)) * inputs["unit"]}
        if self.training:
            results |= {f"flow_{i}": flows(motion, phase) for i, motion in enumerate([inputs["motion"], *motions])}
            results["guide"] = guide * inputs["unit"]
        return results


class Realtime(Network):
    """Holds a `RealtimeMode` for `interpolate` and one for `predict`."""

    def __init__(
        self, shared_steps: Plan = SHARED_STEPS, frame_steps: Plan = FRAME_STEPS, fusion: Sequence[int] = _FUSION
    ) -> None:
        super().__init__()
        self._options: dict[str, Any] = {"shared_steps": shared_steps, "frame_steps": frame_steps, "fusion": fusion}
        self.interpolate = RealtimeMode(predicts=False, **self._options)
        self.predict = RealtimeMode(predicts=True, **self._options)

    def for_mode(self, mode: str) -> Network:
        return self.predict if mode == "predict" else self.interpolate

    def options(self) -> dict[str, Any]:
        return self._options
