"""Operations that several networks use."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from evfi_ros.errors import EvfiError

_WIDEST = 256


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1, *, bias: bool = True, groups: int = 1) -> nn.Conv2d:
    """Return a convolution that keeps the picture's size, or divides it by `stride`."""
    return nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=bias, groups=groups)


def check_width(width: int, multiple: int) -> None:
    if type(width) is not int or not 0 < width <= _WIDEST or width % multiple:
        raise EvfiError(f"width must be a multiple of {multiple}, up to {_WIDEST}")


def enlarge(maps: Tensor, factor: int) -> Tensor:
    return maps if factor == 1 else functional.interpolate(maps, scale_factor=float(factor), mode="bilinear")


def repeat(maps: Tensor, factor: int) -> Tensor:
    return maps if factor == 1 else functional.interpolate(maps, scale_factor=float(factor))


def resize(maps: Tensor, like: Tensor, *, corners: bool = False) -> Tensor:
    """Return `maps` at the height and width of `like`."""
    if maps.shape[-2:] == like.shape[-2:]:
        return maps
    return functional.interpolate(maps, like.shape[-2:], mode="bilinear", align_corners=corners)


def shrink(maps: Tensor, factor: int) -> Tensor:
    return maps if factor == 1 else functional.avg_pool2d(maps, factor)


def pixel_positions(like: Tensor) -> tuple[Tensor, Tensor]:
    """Return the columns (W) and rows (H x 1) of a picture, in float32: half precision cannot count pixels."""
    height, width = like.shape[-2:]
    columns = torch.arange(width, device=like.device).float()
    return columns, torch.arange(height, device=like.device).float()[:, None]


def sampling_grid(flow: Tensor) -> Tensor:
    """Turn a flow in pixels into `grid_sample` coordinates, with -1 and 1 at the outermost pixels' centres."""
    columns, rows = pixel_positions(flow)
    x = (columns + flow[:, 0].float()) * (2 / columns[-1].clamp(min=1)) - 1
    y = (rows + flow[:, 1].float()) * (2 / rows[-1].clamp(min=1)) - 1
    return torch.stack([x, y], dim=-1)
