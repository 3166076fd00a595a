"""CBMNet: flow from events and frames together, then synthesis by attention."""

from __future__ import annotations

import torch
from torch import Tensor

from evfi_ros.networks.base import Network, Tensors
from evfi_ros.networks.cbmnet.flow import FlowNetwork
from evfi_ros.networks.cbmnet.synthesis import SynthesisNetwork


def _keyframes(inputs: Tensors) -> Tensor:
    return torch.cat([inputs["first"], inputs["second"]])


def _levels(inputs: Tensors, name: str) -> list[Tensor]:
    return [inputs[f"{name}_{level}"] for level in range(3)]


class Cbmnet(Network):
    def __init__(self, *, large: bool = False) -> None:
        super().__init__()
        self.flow = FlowNetwork()
        self.synthesis = SynthesisNetwork(44 if large else 32)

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
