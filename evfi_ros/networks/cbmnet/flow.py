"""CBMNet's flow from the target time to each keyframe. The two directions share weights and the batch axis."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from evfi_ros.networks.cbmnet.blocks import Pyramid, leaky_conv, residual_stage, warp
from evfi_ros.networks.layers import conv, resize

BINS = 16
FLOW_UNIT = 20  # Pixels, at every level.
_REACH = 4
_COSTS = (2 * _REACH + 1) ** 2

_resize = partial(resize, corners=True)


def standardise(maps: Tensor) -> Tensor:
    # In float32: half precision holds neither 1e-16 nor a whole picture's sum.
    maps = maps.float()
    centred = maps - maps.mean(dim=(2, 3), keepdim=True)
    variance = centred.square().sum(dim=(2, 3), keepdim=True) / (maps.shape[2] * maps.shape[3] - 1)
    return centred / (variance + 1e-16).sqrt()


def cost_volume(anchor: Tensor, other: Tensor) -> Tensor:
    height, width = anchor.shape[2:]
    padded, shifts = functional.pad(other, [_REACH] * 4), range(2 * _REACH + 1)
    costs = [
        (anchor * padded[:, :, y : y + height, x : x + width]).mean(1, keepdim=True) for y in shifts for x in shifts
    ]
    return functional.leaky_relu(torch.cat(costs, dim=1), 0.1)


def _encoder(channels: tuple[int, ...], strides: tuple[int, ...]) -> Pyramid:
    return Pyramid(residual_stage(*stage) for stage in zip(channels, channels[1:], strides, strict=False))


def _anchor(inputs: int, outputs: int) -> nn.Sequential:
    squeeze, spread = conv(inputs, inputs // 4, 1), conv(inputs // 4, inputs // 2)
    return nn.Sequential(squeeze, nn.ReLU(), spread, nn.ReLU(), residual_stage(inputs // 2, outputs))


class Dense(nn.Module):
    def __init__(self, inputs: int, growth: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(leaky_conv(inputs + sum(growth[:i]), added) for i, added in enumerate(growth))
        self.last = conv(inputs + sum(growth), outputs)

    def forward(self, *parts: Tensor) -> Tensor:
        maps = torch.cat(parts, dim=1)
        for layer in self.layers:
            maps = torch.cat([layer(maps), maps], dim=1)
        result: Tensor = self.last(maps).float()
        return result


class FlowNetwork(nn.Module):
    """Estimates flow from events alone, fuses it with the level before, and refines it by correlation."""

    def __init__(self, w: int) -> None:
        """`w` is the width, of which each layer's channels are a multiple."""
        super().__init__()
        self.frame_encoder = _encoder((3, w // 2, w, 2 * w, 3 * w), (1, 2, 2, 2))
        self.anchor_event_encoder = _encoder((BINS, w // 2, w // 2, w, 2 * w), (1, 2, 2, 2))
        self.event_encoder = _encoder((BINS, w // 2, w, 2 * w, 4 * w), (1, 1, 2, 2))
        self.anchors = nn.ModuleList([_anchor(10 * w, 3 * w), _anchor(9 * w, 2 * w), _anchor(5 * w, w)])
        decoders = (4 * w, 4 * w), (6 * w + 2, 2 * w), (3 * w + 2, w)
        self.event_decoders = nn.ModuleList(residual_stage(*sizes) for sizes in decoders)
        self.event_flows = nn.ModuleList(leaky_conv(channels, 2) for _, channels in decoders)
        self.frame_reducers = nn.ModuleList(leaky_conv(channels, w) for channels in (2 * w, w))
        self.anchor_reducers = nn.ModuleList(leaky_conv(channels, w) for channels in (2 * w, w))
        self.fusion_mask = Dense(3 * w + 4, (w, w, w, w // 2, w // 4), 1)
        growth = 4 * w, 4 * w, 3 * w, 2 * w, w
        self.refiners = nn.ModuleList(Dense(_COSTS + channels + 2, growth, 2) for channels in (3 * w, 2 * w, w))

    def forward(self, frame_levels: list[Tensor], forward_voxels: Tensor, outward_voxels: Tensor) -> Tensor:
        """Return both flows at full size, in pixels.

        Args:
            frame_levels: From `frame_encoder`, fine to coarse.
            forward_voxels: The events before and after the target, as they happened.
            outward_voxels: The same, each played away from the target.
        """
        pyramids = frame_levels, self.anchor_event_encoder(forward_voxels), self.event_encoder(outward_voxels)
        anchor = decoded = event_flow = flow = forward_voxels  # Placeholders: level 0 reads none of them.
        for level, (frames, hints, events) in enumerate(reversed(list(zip(*pyramids, strict=True)))):
            inherited = [_resize(anchor, frames)] if level else []
            anchor = self.anchors[level](torch.cat([*inherited, *frames.chunk(2), *hints.chunk(2)], dim=1))
            anchors = torch.cat([anchor, anchor])
            if level == 0:
                decoded = self.event_decoders[0](events)
                fused = event_flow = self.event_flows[0](decoded).float()
            else:
                event_flow = _resize(event_flow, events)
                decoded = self.event_decoders[level](torch.cat([events, _resize(decoded, events), event_flow], dim=1))
                event_flow = event_flow + self.event_flows[level](decoded)
                fused = self._fuse(level - 1, frames, anchors, event_flow, flow)
            fused = _resize(fused, frames)
            costs = cost_volume(standardise(anchors), standardise(warp(frames, FLOW_UNIT * fused, exact=False)))
            flow = _resize(fused + self.refiners[level](costs, anchors, fused), events)
        return FLOW_UNIT * flow

    def _fuse(self, index: int, frames: Tensor, anchors: Tensor, event_flow: Tensor, coarse_flow: Tensor) -> Tensor:
        reduced = self.frame_reducers[index](frames)
        candidates = _resize(event_flow, frames), _resize(coarse_flow, frames)
        warped = [warp(reduced, FLOW_UNIT * candidate, exact=False) for candidate in candidates]
        mask = self.fusion_mask(*warped, self.anchor_reducers[index](anchors), *candidates).sigmoid()
        return torch.lerp(_resize(coarse_flow, event_flow), event_flow, _resize(mask, event_flow))
