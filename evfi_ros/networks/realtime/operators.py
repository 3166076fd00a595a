"""The network's work on pixels, which has no parameters.

Motion is four maps, in working pixels: the *travel* from the first keyframe to the second (x, y), and the *bend*
(x, y) by which the target time lies off that straight, steady path. A `pair` has the keyframes as its two channels.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from evfi_ros.networks.layers import enlarge, pixel_positions, resize, sampling_grid, shrink
from evfi_ros.networks.operators import pixel_operator
from evfi_ros.networks.realtime.constants import (
    ALIKE,
    CELL,
    DAMPING,
    DARK,
    EVENT_NOISE,
    FIELD,
    LEAN,
    LOG_ERROR,
    MOTION_NOISE,
    SHARES,
)


def flows(motion: Tensor, phase: Tensor) -> Tensor:
    """Return the flow (x, y) to the first keyframe, then that to the second."""
    travel, bend = motion.split(2, dim=1)
    to_first = bend - phase * travel
    return torch.cat([to_first, to_first + travel], dim=1)


def _local_mean(maps: Tensor) -> Tensor:
    return functional.avg_pool2d(maps, 3, 1, 1, count_include_pad=False)


def _warp(pictures: Tensor, flow: Tensor) -> Tensor:
    # Clamping gives the result of border padding, and ONNX Runtime runs it a third faster.
    return functional.grid_sample(pictures, sampling_grid(flow).clamp(-1, 1), align_corners=True)


def _warp_pair(pair: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
    return _warp(pair[:, :1], flow[:, :2]), _warp(pair[:, 1:], flow[:, 2:])


def _neighbours(picture: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return each pixel's left, right, upper and lower neighbour."""
    padded = functional.pad(picture, (1, 1, 1, 1), mode="replicate")
    return padded[:, :, 1:-1, :-2], padded[:, :, 1:-1, 2:], padded[:, :, :-2, 1:-1], padded[:, :, 2:, 1:-1]


@pixel_operator
def halve(maps: Tensor) -> tuple[Tensor]:
    return (shrink(maps, 2),)


@pixel_operator
def squash(bins: Tensor, gain: Tensor) -> tuple[Tensor]:
    return (torch.tanh(bins * gain),)


@pixel_operator
def normalise(grey: Tensor, unit: Tensor) -> tuple[Tensor, Tensor]:
    """Return a pair of keyframes in that `unit` of brightness, and the change in its logarithm."""
    first, second = ((pair := grey / unit) + DARK).split(1, dim=1)
    return pair, torch.log(second / first)


@pixel_operator
def account(log_change: Tensor, counts: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log change that an interval's events miss with their number, and those two squashed."""
    (darker, brighter), (darker_step, brighter_step) = counts.split(1, dim=1), steps.split(1, dim=1)
    missed, activity = log_change - darker * darker_step - brighter * brighter_step, darker + brighter
    return torch.cat([missed, activity], dim=1), torch.tanh(torch.cat([missed, activity / 4], dim=1))


@pixel_operator
def integrate(
    pair: Tensor, balance: Tensor, since: Tensor, bins: Tensor, retime: Tensor, figures: Tensor
) -> tuple[Tensor]:
    """Return the grey picture that events lead to, from the keyframe before the target.

    Args:
        pair: The keyframes.
        balance: The first result of `account`.
        since: The darker and the brighter events from that keyframe to the target.
        bins: Signed events at half size, in stretches of time.
        retime: More log change for each of those, which makes up for late events and for blur.
        figures: The log step of a darker and of a brighter event, the phase, the brightness of white, and whether
            this is a prediction.
    """
    (missed, activity), (darker, brighter) = balance.split(1, dim=1), since.split(1, dim=1)
    darker_step, brighter_step, phase, white, predicts = figures.split(1, dim=1)
    # Errors come with events, so what they miss of the second keyframe is shared out by their count.
    progress = (darker + brighter + 0.5 * phase) / (activity + 0.5) * (1 - predicts)
    retimed = enlarge((bins * retime).sum(dim=1, keepdim=True), 2)
    change = darker * darker_step + brighter * brighter_step + retimed + progress * missed
    origin = torch.lerp(pair[:, :1], pair[:, 1:], predicts)
    return (torch.minimum((origin + DARK) * torch.exp(change.clamp(-4, 4)) - DARK, white),)


@pixel_operator
def compare(
    pair: Tensor, guide: Tensor, misfit: Tensor, motion: Tensor, phase: Tensor, share: Tensor
) -> tuple[Tensor, Tensor]:
    """Warp both keyframes by a `motion` of their size or half that, and mix in that `share` of the second.

    Returns how they differ from each other, how their mix differs from the `guide`, and the mix. The second result
    is the same in the range that layers take, with the `misfit`.
    """
    first, second = _warp_pair(pair, resize(flows(motion, phase), pair))
    mixed = first + share * (second - first)
    errors = torch.cat([second - first, mixed - guide], dim=1)
    return torch.cat([errors, mixed], dim=1), torch.cat([torch.tanh(4 * errors), mixed - 1, misfit], dim=1)


def _lucas_kanade(compared: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return the shifts (x, y, x, y) that remove each difference from `compare`, and the texture that they rest on."""
    errors, picture = compared.split([2, 1], dim=1)
    left, right, up, down = _neighbours(picture)
    dx, dy = (right - left) / 2, (down - up) / 2
    products = torch.cat([dx * dx, dx * dy, dy * dy, dx * errors, dy * errors], dim=1)
    texture, along_x, along_y = _local_mean(resize(products, like)).split([3, 2, 2], dim=1)
    xx, xy, yy = texture.split(1, dim=1)
    damping = DAMPING + 0.02 * (xx + yy)
    xx, yy = xx + damping, yy + damping
    determinant = xx * yy - xy * xy
    shift_x = ((xy * along_y - yy * along_x) / determinant).split(1, dim=1)
    shift_y = ((xy * along_x - xx * along_y) / determinant).split(1, dim=1)
    return torch.cat([shift_x[0], shift_y[0], shift_x[1], shift_y[1]], dim=1), texture / (xx + yy + 10 * DAMPING)


@pixel_operator
def describe(compared: Tensor, motion: Tensor) -> tuple[Tensor, Tensor]:
    """Return a limited Lucas-Kanade step, and what layers need to judge it and the `motion` so far.

    They have the size of `motion`, which is that of `compared` or half.
    """
    shifts, texture = _lucas_kanade(compared, motion)
    shifts = 2 * torch.tanh(shifts / 2)
    cues = [motion - _local_mean(motion), motion[:, :2] / 8, (motion[:, 2:3].abs() + motion[:, 3:].abs()) / 4]
    return shifts, torch.cat([2 * texture, torch.tanh(torch.cat(cues, dim=1))], dim=1)


@pixel_operator
def smoothed(motion: Tensor) -> tuple[Tensor]:
    """Average out the motion's noise, and leave its edges."""
    step = _local_mean(_local_mean(motion)) - motion
    return (motion + step / (1 + step.square().sum(dim=1, keepdim=True) / MOTION_NOISE**2),)


@pixel_operator
def out_of_view(motion: Tensor, phase: Tensor, extent: Tensor) -> tuple[Tensor]:
    """Return, for each keyframe, how far outside it a `motion` in its own cells points. `extent` is not padding."""
    flow = flows(motion, phase)
    columns, rows = pixel_positions(flow)
    width, height = extent.split(1, dim=1)
    half_x, half_y = columns[-1] * width / 2, rows[-1] * height / 2
    beyond_x = (flow[:, 0::2] + (columns - half_x)).abs() - (half_x - 0.5)
    beyond_y = (flow[:, 1::2] + (rows - half_y)).abs() - (half_y - 0.5)
    return (torch.maximum(beyond_x, beyond_y).clamp(0, 1),)


def _carried(field: Tensor, figures: Tensor) -> Tensor:
    elapsed, bending, weight = figures.split(1, dim=1)
    travel, bend = field[:, :LEAN].split(2, dim=1)
    moved = _warp(field, (((bending - 1) * bend - elapsed * travel) / CELL).detach())
    travel, bend, rest = moved.split([2, 2, FIELD - LEAN], dim=1)
    return weight * torch.cat([travel, bending * bend, rest[:, :-1], elapsed.abs() * rest[:, -1:]], dim=1)


@pixel_operator
def carry(field: Tensor, figures: Tensor, other: Tensor, other_figures: Tensor) -> tuple[Tensor]:
    """Return the sum of two instants' fields as they are at another time, having moved with the scene.

    The `figures` are the phase since that instant, the ratio of the two times' bends, and a weight for the result.
    """
    return (_carried(field, figures) + _carried(other, other_figures),)


@pixel_operator
def mix(pair: Tensor, guide: Tensor, misfit: Tensor, field: Tensor, figures: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the second keyframe's share in each working pixel, what to add to that mix, and the grey result.

    The `figures` are those of `render`.
    """
    phase, reduction = figures[:, :2].split(1, dim=1)
    motion, weights = enlarge(field[:, :LOG_ERROR], CELL).split([LEAN, LOG_ERROR - LEAN], dim=1)
    lean, trust, side, shift_x, shift_y, smoothing, offset = weights[:, :7].split(1, dim=1)
    choice, sharpening, outlier_trust, denoising = weights[:, 7:].split(1, dim=1)
    flow = flows(motion, phase)
    first, second = _warp_pair(pair, flow)
    change = second - first
    share = (phase.clamp(*SHARES) + lean).clamp(0, 1)
    # Where one keyframe hides a surface, events tell at each pixel which. That keeps colours from bleeding.
    share = (share + choice * (guide - first - share * change) * change / (change * change + ALIKE)).clamp(0, 1)
    mixed = first + share * change
    residual = guide - mixed
    # A residual far above the events' own noise means that the warp is wrong.
    outlier = residual.square() / (residual.square() + (EVENT_NOISE * (mixed + DARK)).square())
    correction = (trust + outlier_trust * outlier) * residual + side * misfit[:, :1] * guide / 2
    correction = correction + denoising * (sum(_neighbours(correction)) / 4 - correction)
    grey = mixed + correction

    # Gradients move the picture by a fraction of a pixel, and curvatures blur or sharpen it, without a warp.
    left, right, up, down = _neighbours(grey)
    fraction = (flow - flow.floor()).detach()
    spread = fraction * (1 - fraction) / reduction.square()  # The variance of the blur that `render`'s warp adds.
    blur_x, blur_y = torch.lerp(spread[:, :2], spread[:, 2:], share.detach()).split(1, dim=1)
    along_x = shift_x * (right - left) / 2 + (smoothing / 4 - sharpening * blur_x / 2) * (left + right - 2 * grey)
    along_y = shift_y * (down - up) / 2 + (smoothing / 4 - sharpening * blur_y / 2) * (up + down - 2 * grey)
    grey = grey + along_x + along_y + offset / 8
    return share, grey - mixed, grey


def at_full_size(maps: Tensor, like: Tensor, cell: Tensor) -> Tensor:
    """Enlarge maps whose pixels are `cell` of those of `like` on a side."""
    columns, rows = pixel_positions(like)
    cell = cell[:, 0]
    x, y = (columns + 0.5) / cell * (2 / maps.shape[3]) - 1, (rows + 0.5) / cell * (2 / maps.shape[2]) - 1
    grid = torch.stack(torch.broadcast_tensors(x, y), dim=-1)
    return functional.grid_sample(maps, grid, padding_mode="border", align_corners=False)


@pixel_operator
def render(
    first: Tensor, second: Tensor, field: Tensor, share: Tensor, correction: Tensor, grey: Tensor, figures: Tensor
) -> tuple[Tensor]:
    """Return the frame: the keyframes warped and mixed at full size, with the events' correction.

    Args:
        first: A keyframe in the camera's own levels.
        second: Likewise.
        field: Of which only the motion is used.
        share: From `mix`.
        correction: From `mix`.
        grey: From `mix`. It equals the result if the keyframes are grey and of the working size.
        figures: The phase, the pixels on a side of a working pixel, and the levels of a working brightness of 1 and
            of white, to which a kernel clips.
    """
    phase, reduction, level, _ = figures.split(1, dim=1)
    flow = at_full_size(flows(field[:, :LEAN], phase) * reduction, first, CELL * reduction)
    share, correction = at_full_size(torch.cat([share, correction * level], dim=1), first, reduction).split(1, dim=1)
    start, end = _warp(first, flow[:, :2]), _warp(second, flow[:, 2:])
    # Events carry no colour: it comes from the warped keyframes alone.
    return (start + share * (end - start) + correction,)
