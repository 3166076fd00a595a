"""Blocks that CBMNet's flow and synthesis networks share."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from evfi_ros.networks.layers import conv, sampling_grid


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(conv(channels, channels), nn.ReLU(), conv(channels, channels))

    def forward(self, maps: Tensor) -> Tensor:
        result: Tensor = maps + self.branch(maps)
        return result


def residual_stage(inputs: int, outputs: int, stride: int = 1, blocks: int = 1) -> nn.Sequential:
    return nn.Sequential(conv(inputs, outputs, stride=stride), nn.ReLU(), *(Residual(outputs) for _ in range(blocks)))


def leaky_conv(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(conv(inputs, outputs, stride=stride), nn.LeakyReLU(0.1))


class Pyramid(nn.ModuleList):
    """Runs its stages in a chain, and returns the last three results."""

    def forward(self, maps: Tensor) -> list[Tensor]:
        results = []
        for stage in self:
            maps = stage(maps)
            results.append(maps)
        return results[-3:]


def warp(maps: Tensor, flow: Tensor, *, exact: bool) -> Tensor:
    """Sample along `flow`, and blank whatever touches the outside.

    The flow network was trained on a warp that is not `exact`: it zooms slightly and blanks the border.
    """
    grid = sampling_grid(flow)
    inside = functional.grid_sample(torch.ones_like(grid[:, None, :, :, 0]), grid, align_corners=exact)
    return functional.grid_sample(maps.float(), grid, align_corners=exact) * (inside >= (0.999 if exact else 0.9999))
