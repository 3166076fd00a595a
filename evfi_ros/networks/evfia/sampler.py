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
    extrapolates, which bilinear sampling cannot do.
    """
    colours, height, width = pictures.shape[1:]
    padded = functional.pad(pictures, (1, 1, 1, 1), mode="replicate")
    here, right = padded[..., :-1, :-1], padded[..., :-1, 1:]
    below, diagonal = padded[..., 1:, :-1], padded[..., 1:, 1:]
    # A tap is linear in these four, so one read of the nearest pixel serves it.
    table = torch.cat([here, below - here, right - here, diagonal - below - right + here], dim=1)

    columns, rows = pixel_positions(pictures)
    tap = torch.arange(TAPS, device=pictures.device)[:, None, None]
    down, across = down.float(), across.float()
    whole_y, whole_x = down.int().float(), across.int().float()
    first = 1 - SIDE // 2  # The table starts at -1.
    y = (rows + (tap // SIDE + first) + whole_y) * (2 / height) - 1
    x = (columns + (tap % SIDE + first) + whole_x) * (2 / width) - 1
    read = functional.grid_sample(
        table, torch.stack([x, y], dim=-1).flatten(1, 2).clamp(-1, 1), "nearest", align_corners=True
    )
    value, slope_y, slope_x, twist = read.unflatten(2, (TAPS, height)).split(colours, dim=1)
    part_y, part_x = (down - whole_y)[:, None], (across - whole_x)[:, None]
    return (weights[:, None] * (value + part_y * slope_y + part_x * (slope_x + part_y * twist))).sum(dim=2)
