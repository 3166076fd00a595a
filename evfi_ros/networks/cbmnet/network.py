"""CBMNet: flow from events and frames together, then synthesis by attention."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from evfi_ros.networks.base import Network, Tensors
from evfi_ros.networks.cbmnet.flow import FlowNetwork
from evfi_ros.networks.cbmnet.synthesis import SynthesisNetwork
from evfi_ros.networks.layers import check_width

_PAPER_WIDTH = 32


def _keyframes(inputs: Tensors) -> Tensor:
    return torch.cat([inputs["first"], inputs["second"]])


def _levels(inputs: Tensors, name: str) -> list[Tensor]:
    return [inputs[f"{name}_{level}"] for level in range(3)]


class Cbmnet(Network):
    """CBMNet.

    Args:
        large: Widen the synthesis network by 11/8.
        width: The layers' channels grow with it; the paper has 32.
    """

    def __init__(self, *, large: bool = False, width: int = _PAPER_WIDTH) -> None:
        super().__init__()
        check_width(width, 8)
        self._width = width
        self.flow = FlowNetwork(width)
        self.synthesis = SynthesisNetwork(4 * math.ceil(11 * width / 32) if large else width)

    def share(self, inputs: Tensors) -> Tensors:
        encoders = {"flow_features": self.flow.frame_encoder, "synthesis_features": self.synthesis.frame_encoder}
        keyframes = _keyframes(inputs)
        return {f"{name}_{i}": maps for name, encoder in encoders.items() for i, maps in enumerate(encoder(keyframes))}

    def flows(self, inputs: Tensors) -> Tensor:
        """Return the flows to the first keyframes, then those to the second, along the batch axis."""
        forward = torch.cat([inputs["voxels_before"], inputs["voxels_after"]])
        outward = torch.cat([inputs["voxels_back"], inputs["voxels_after"]])
        flows: Tensor = self.flow(_levels(inputs, "flow_features"), forward, outward)
        return flows

    def draw(self, inputs: Tensors) -> Tensors:
        voxels = torch.cat([inputs["voxels_before"], inputs["voxels_after"]])
        images = self.synthesis(_keyframes(inputs), _levels(inputs, "synthesis_features"), voxels, self.flows(inputs))
        quarter, half, full = (image.clamp(0, 1) for image in images)
        return {"image": full, "half": half, "quarter": quarter} if self.training else {"image": full}

    def options(self) -> dict[str, Any]:
        return {} if self._width == _PAPER_WIDTH else {"width": self._width}
