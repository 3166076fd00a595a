"""E-VFIA's deformable sampler."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from evfi_ros.networks.layers import pixel_positions

SIDE = 5
TAPS = SIDE * SIDE


def sample(pictures: Tensor, weights: Tensor, down: Tensor, across: Tensor, less: Tensor | None = None) -> Tensor:
    """Return the weighted sum of 5x5 taps, each moved by its own offset, and each `less` that picture.

    Offsets are truncated toward zero, as the authors' checkpoints expect. A negative offset therefore
    extrapolates, which bilinear sampling cannot do.
    """
    colours, height, width = pictures.shape[1:]
    padded = functional.pad(pictures, (1, 1, 1, 1), mode="replicate")
    here, right = padded[..., :-1, :-1], padded[..., :-1, 1:]
    below, diagonal = padded[..., 1:, :-1], padded[..., 1:, 1:]
    # A tap is linear in these four, so one read of the nearest pixel serves it.
    tables = here, below - here, right - here, diagonal - below - right + here

    columns, rows = pixel_positions(pictures)
    tap = torch.arange(TAPS, device=pictures.device)[:, None, None]
    down, across = down.float(), across.float()
    whole_y, whole_x = down.int().float(), across.int().float()
    first = 1 - SIDE // 2  # The tables start at -1.
    y = (rows + (tap // SIDE + first) + whole_y).clamp(0, height).int()
    x = (columns + (tap % SIDE + first) + whole_x).clamp(0, width).int()
    places = (y * (width + 1) + x).long().flatten(1)[:, None].expand(-1, colours, -1)
    value, slope_y, slope_x, twist = (
        table.flatten(2).gather(2, places).unflatten(2, (TAPS, height, width)) for table in tables
    )
    part_y, part_x = (down - whole_y)[:, None], (across - whole_x)[:, None]
    value = value if less is None else value - less[:, :, None]
    return (weights[:, None] * (value + part_y * slope_y + part_x * (slope_x + part_y * twist))).sum(dim=2)
