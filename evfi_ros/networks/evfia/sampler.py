"""E-VFIA's deformable sampler."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from evfi_ros.networks.layers import pixel_positions

SIDE = 5
TAPS = SIDE * SIDE


def sample(pictures: Tensor, weights: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Return the weighted sum of 5x5 taps, each moved by its own offset.

    Offsets are truncated toward zero, as the authors' checkpoints expect. A negative offset therefore
    extrapolates, which `grid_sample` cannot do.
    """
    count, colours, height, width = pictures.shape
    padded = functional.pad(pictures, (1, 1, 1, 1), mode="replicate").transpose(0, 1)
    here, right = padded[..., :-1, :-1], padded[..., :-1, 1:]
    below, diagonal = padded[..., 1:, :-1], padded[..., 1:, 1:]
    # A tap is linear in these four, so one read serves it.
    table = torch.cat([here, below - here, right - here, diagonal - below - right + here]).flatten(1)

    columns, rows = pixel_positions(pictures)
    offsets = torch.arange(SIDE, device=pictures.device).float() - SIDE // 2
    starts = torch.arange(count, device=pictures.device).view(-1, 1, 1, 1) * ((height + 1) * (width + 1))
    total = torch.zeros_like(pictures)
    parts = (maps.float().split(SIDE, dim=1) for maps in (weights, down, across))
    for tap_row, (weight, dy, dx) in enumerate(zip(*parts, strict=True)):
        whole_y, whole_x = dy.int().float(), dx.int().float()
        row = (rows + offsets[tap_row] + whole_y).clamp(-1, height - 1).long() + 1
        column = (columns + offsets[:, None, None] + whole_x).clamp(-1, width - 1).long() + 1
        read = table.index_select(1, (starts + row * (width + 1) + column).flatten())
        value, slope_y, slope_x, twist = read.view(4, colours, *weight.shape).unbind()
        part_y, part_x = dy - whole_y, dx - whole_x
        taps = value + part_y * slope_y + part_x * (slope_x + part_y * twist)
        total = total + (weight * taps).sum(dim=2).transpose(0, 1)
    return total
