"""CBMNet's synthesis network. Scale 0 is full size; the two keyframes share the batch axis."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from evfi_ros.networks.cbmnet.attention import CrossBlock, SelfBlock
from evfi_ros.networks.cbmnet.blocks import Pyramid, leaky_conv, residual_stage, warp
from evfi_ros.networks.cbmnet.flow import BINS
from evfi_ros.networks.layers import conv, resize

_WARPED_COLOURS = 6


def _encoder(inputs: int, width: int) -> Pyramid:
    stages = ((width, width, 1), (width, 2 * width, 2), (2 * width, 4 * width, 2))
    return Pyramid([leaky_conv(inputs, width), *(residual_stage(*stage, blocks=2) for stage in stages)])


def _frame_width(unit: int) -> int:
    """With fewer than four channels, a layer's ReLUs can all be dead from the start."""
    return max(unit // 4, 4)


def _join(*pairs: Tensor) -> Tensor:
    """Lay out both keyframes' halves of each tensor along the channels."""
    return torch.cat([half for pair in pairs for half in pair.chunk(2)], dim=1)


class _Decoder(nn.Module):
    def __init__(self, unit: int, scale: int) -> None:
        super().__init__()
        width, sources = 2 * unit << scale, (2 * _frame_width(unit) + unit) << scale
        if scale < 2:
            self.upsample = nn.ConvTranspose2d(2 * width, width, 2, 2)
            self.merge = residual_stage(2 * width, width)
        self.from_frames = leaky_conv(sources, width)
        self.from_warped = leaky_conv(sources + _WARPED_COLOURS, width)
        self.cross_blocks = nn.ModuleList(CrossBlock(width, 4) for _ in range(2))
        self.self_blocks = nn.ModuleList(SelfBlock(width, 1 << scale) for _ in range(2))
        self.to_image = conv(width, 3)

    def forward(self, maps: Tensor, coarser: Tensor | None, frames: Tensor, warped: Tensor, events: Tensor) -> Tensor:
        if coarser is not None:
            maps = self.merge(torch.cat([maps, self.upsample(coarser)], dim=1))
        sources = self.from_frames(_join(frames, events)), self.from_warped(_join(warped, events))
        for block in self.cross_blocks:
            maps = block(maps, sources)
        del sources
        for block in self.self_blocks:
            maps = block(maps)
        return maps


class SynthesisNetwork(nn.Module):
    def __init__(self, unit: int) -> None:
        super().__init__()
        self.frame_encoder = _encoder(3, _frame_width(unit))
        self.event_encoder = _encoder(BINS, unit // 2)
        first = leaky_conv(unit + 4 * _frame_width(unit) + _WARPED_COLOURS, 2 * unit)
        self.queries = Pyramid([first, leaky_conv(2 * unit, 4 * unit, 2), leaky_conv(4 * unit, 8 * unit, 2)])
        self.decoders = nn.ModuleList(_Decoder(unit, scale) for scale in (2, 1, 0))

    def forward(self, keyframes: Tensor, frames: list[Tensor], voxels: Tensor, flows: Tensor) -> list[Tensor]:
        """Return the picture at quarter, half and full size, unclamped. `frames` come from `frame_encoder`."""
        events = self.event_encoder(voxels)
        warped = [
            warp(torch.cat([maps, resize(keyframes, maps)], dim=1), resize(flows, maps) / 2**scale, exact=True)
            for scale, maps in enumerate(frames)
        ]
        queries = self.queries(_join(events[0], frames[0], warped[0]))
        images, decoded = [], None
        for scale, decoder in zip((2, 1, 0), self.decoders, strict=True):
            assert isinstance(decoder, _Decoder)
            decoded = decoder(queries.pop(), decoded, frames[scale], warped.pop(), events.pop())
            images.append(decoder.to_image(decoded).float())
        return images
