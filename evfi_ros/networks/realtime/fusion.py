"""The last step: two warped keyframes and the event integral become one picture."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from evfi_ros.networks.layers import conv
from evfi_ros.networks.realtime.constants import BINS
from evfi_ros.networks.realtime.motion import halves, neighbours


class Fusion(nn.Module):
    """Works at half size, and gives each full-size pixel its own weights for a handful of candidates."""

    def __init__(self, width: int, depth: int, inherited: int) -> None:
        super().__init__()
        self.from_pictures = nn.Conv2d(5, width, 4, 2, 1)
        self.from_bins = conv(BINS, width, 1, bias=False)
        self.from_motion = conv(inherited, width, 1, bias=False)
        self.from_view = conv(2, width, 1, bias=False)
        self.body = nn.ModuleList(conv(width, width) for _ in range(depth))
        self.head = nn.ConvTranspose2d(width, 8, 2, 2)

    def forward(
        self, warped: Tensor, guide: Tensor, features: Tensor, maps: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return the picture and the logarithm of its expected error.

        Args:
            warped: Both keyframes at the target time, with all their colours.
            guide: The grey picture that event integration gives.
            features: From the last motion step, at quarter size.
            maps: `misfit` at full size, `bins` at half, `unseen` at quarter, and the `phase`.
        """
        first, second = halves(warped)
        colour_change = second - first
        start, change = first.mean(dim=1, keepdim=True), colour_change.mean(dim=1, keepdim=True)
        share = maps["phase"].clamp(0.1, 0.9)
        mixed = start + share * change
        errors = torch.tanh(4 * torch.cat([change, guide - mixed], dim=1))

        coarse = self.from_motion(features) + self.from_view(maps["unseen"])
        hidden = self.from_pictures(torch.cat([errors, mixed - 1, maps["misfit"]], dim=1))
        hidden = hidden + self.from_bins(maps["bins"]) + functional.interpolate(coarse, scale_factor=2.0)
        hidden = functional.leaky_relu(hidden, 0.1)
        for layer in self.body:
            hidden = functional.leaky_relu(layer(hidden) + hidden, 0.1)
        weights = self.head(hidden).float().split(1, dim=1)
        lean, trust, side, shift_x, shift_y, smoothing, offset, log_error = weights

        share = (share + lean).clamp(0, 1)
        grey = start + share * change
        correction = (trust + 0.3) * (guide - grey) + side * maps["misfit"][:, :1] * guide / 2
        # Gradients move the picture by a fraction of a pixel, and the Laplacian blurs or sharpens it, without a warp.
        left, right, up, down = neighbours(grey + correction)
        laplacian = (left + right + up + down) / 4 - grey - correction
        correction = correction + shift_x * (right - left) / 2 + shift_y * (down - up) / 2 + smoothing * laplacian
        # Events carry no colour: it comes from the warped keyframes alone.
        return first + share * colour_change + (correction + offset / 8), 4 * log_error - 3
