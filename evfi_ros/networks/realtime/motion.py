"""One coarse-to-fine step of the flow from the target time to both keyframes.

Motion is held as four maps, in full-size pixels: the *travel* from the first keyframe to the second (x, y),
and the *bend* (x, y) by which the target time lies off that straight, steady path.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from evfi_ros.networks.layers import conv, enlarge, sampling_grid, shrink
from evfi_ros.networks.realtime.constants import BINS, DAMPING, SUMMARY


def flows(motion: Tensor, phase: Tensor) -> Tensor:
    """Return the flows to the first keyframes, then those to the second, along the batch axis."""
    travel, bend = motion.split(2, dim=1)
    to_first = bend - phase * travel
    return torch.cat([to_first, to_first + travel])


def warp(pictures: Tensor, flow: Tensor) -> Tensor:
    # Clamping gives the result of border padding, and ONNX Runtime runs it a third faster.
    return functional.grid_sample(pictures, sampling_grid(flow).clamp(-1, 1), align_corners=True)


def side_by_side(pair: Tensor) -> Tensor:
    """Move the two keyframes from the batch axis to the channel axis."""
    return torch.cat(halves(pair), dim=1)


def halves(pair: Tensor) -> tuple[Tensor, Tensor]:
    first, second = pair.unflatten(0, (2, -1)).unbind()
    return first, second


def out_of_view(flow: Tensor, extent: Tensor) -> Tensor:
    """Return, for each keyframe, how far outside the picture a flow points. `extent` is the unpadded share."""
    grid = sampling_grid(flow).permute(0, 3, 1, 2)
    edge = 2 * torch.cat([extent, extent]) - 1
    columns = torch.ones_like(flow[:1, :1, :1]).sum()
    beyond = torch.maximum(grid - edge, -1 - grid).amax(dim=1, keepdim=True)
    return side_by_side((beyond * columns / 2 + 0.5).clamp(0, 1))


def neighbours(picture: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return each pixel's left, right, upper and lower neighbour."""
    padded = functional.pad(picture, (1, 1, 1, 1), mode="replicate")
    return padded[:, :, 1:-1, :-2], padded[:, :, 1:-1, 2:], padded[:, :, :-2, 1:-1], padded[:, :, 2:, 1:-1]


def _local_mean(maps: Tensor) -> Tensor:
    return functional.avg_pool2d(maps, 3, 1, 1, count_include_pad=False)


def lucas_kanade(picture: Tensor, errors: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Return the shifts (x, y, x, y) that remove each of two error maps, and the texture that they rest on."""
    left, right, up, down = neighbours(picture)
    dx, dy = (right - left) / 2, (down - up) / 2
    products = torch.cat([dx * dx, dx * dy, dy * dy, dx * errors, dy * errors], dim=1)
    texture, along_x, along_y = _local_mean(shrink(products, stride)).split([3, 2, 2], dim=1)
    xx, xy, yy = texture.split(1, dim=1)
    damping = DAMPING + 0.02 * (xx + yy)
    xx, yy = xx + damping, yy + damping
    determinant = xx * yy - xy * xy
    shift_x = ((xy * along_y - yy * along_x) / determinant).split(1, dim=1)
    shift_y = ((xy * along_x - xx * along_y) / determinant).split(1, dim=1)
    shifts = torch.cat([shift_x[0], shift_y[0], shift_x[1], shift_y[1]], dim=1)
    return 2 * torch.tanh(shifts / 2), texture / (xx + yy + 10 * DAMPING)


class MotionStep(nn.Module):
    """Warps the keyframes, takes a Lucas-Kanade step, and lets convolutions decide how much of it to believe.

    Args:
        scale: How much smaller than full size the pictures are.
        stride: How much smaller than the pictures the motion and the features are.
        width: Feature channels.
        depth: 3x3 convolutions.
        inherited: Feature channels of the step before.
    """

    def __init__(self, scale: int, stride: int, width: int, depth: int, inherited: int) -> None:
        super().__init__()
        self.scale, self.stride, self.cell = scale, stride, scale * stride
        self.from_pictures = nn.Conv2d(5, width, 2 + stride, stride, 1)
        self.from_motion = conv(16 + BINS, width, 1, bias=False)
        self.from_before = conv(inherited, width, 1, bias=False)
        self.from_summary = conv(SUMMARY, width, 1, bias=False)
        self.body = nn.ModuleList(conv(width, width) for _ in range(depth))
        self.head = conv(width, 6, 1)

    def forward(
        self, motion: Tensor, features: Tensor, growth: int, level: dict[str, Tensor], scene: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return better motion and new features.

        Args:
            motion: At this step's cell size.
            features: From the step before, `growth` times smaller.
            growth: See `features`.
            level: At this step's scale, the keyframe `pair`, the `guide` picture from events and the `misfit` of
                events to keyframes; at its cell size, the event `bins`.
            scene: The `phase`, `summary` and `extent`.
        """
        phase = scene["phase"]
        flow = flows(motion, phase)
        first, second = halves(warp(level["pair"], enlarge(flow / self.scale, self.stride)))
        disagreement = second - first
        mixed = first + phase.clamp(max=1) * disagreement
        errors = torch.cat([disagreement, mixed - level["guide"]], dim=1)
        shifts, texture = lucas_kanade(mixed, errors, self.stride)

        pictures = torch.cat([torch.tanh(4 * errors), mixed - 1, level["misfit"]], dim=1)
        relative = motion / self.scale
        maps = [
            shifts,
            2 * texture,
            torch.tanh(relative - _local_mean(relative)),
            torch.tanh(relative[:, :2] / 8),
            torch.tanh(relative[:, 2:].abs().sum(dim=1, keepdim=True) / 4),
            out_of_view(flow / self.cell, scene["extent"]),
            level["bins"],
        ]
        inherited = self.from_before(features) + self.from_summary(scene["summary"])
        if growth > 1:
            inherited = functional.interpolate(inherited, scale_factor=float(growth))
        features = self.from_pictures(pictures) + self.from_motion(torch.cat(maps, dim=1)) + inherited
        features = functional.leaky_relu(features, 0.1)
        for layer in self.body:
            features = functional.leaky_relu(layer(features) + features, 0.1)
        nudge, belief = self.head(features).float().split([4, 2], dim=1)
        for_travel, for_bend = belief.split(1, dim=1)
        belief = torch.cat([for_travel + 0.5, for_travel + 0.5, for_bend, for_bend], dim=1)
        return motion + self.scale * (nudge + belief * shifts), features
