"""What `networks.realtime` does between its convolutions, for one frame and with no batch axis."""

from __future__ import annotations

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.engines.fused.planes import (
    F,
    clamp,
    enlarged_row,
    exp,
    halved,
    local_mean,
    tanh,
    warp,
    widened,
    with_edges,
)
from evfi_ros.items import Array
from evfi_ros.networks.realtime.constants import BINS, DAMPING, DARK


@kernel
def read_bins(bins: Array, retiming: Array, steps: Array) -> tuple[Array, Array]:
    """Return the squashed bins, and their reweighted sum."""
    contrast = steps[1] - steps[0]
    squashed, retimed = np.empty_like(bins), np.zeros_like(bins[:1])
    for k in range(BINS):
        source, target, total = bins[k].reshape(-1), squashed[k].reshape(-1), retimed.reshape(-1)
        gain, weight = F(0.02 + contrast / 4), F(retiming[k] * contrast / 8)
        for i in range(len(source)):
            target[i] = tanh(gain * source[i])
            total[i] += weight * source[i]
    return squashed, retimed


@kernel
def integrate(
    since: Array, retimed: Array, steps: Array, origin: Array, bridge: Array, phase: F, white: F, guide: Array
) -> None:
    """`RealtimeMode._integrate`. `bridge` is the gap for each event, or empty when predicting."""
    wide, change = widened(retimed, 2), np.empty(guide.shape[1], np.float32)
    darker_step, brighter_step = steps[0], steps[1]
    for y in range(len(guide)):
        enlarged_row(wide[0], y, 2, change)
        darker, brighter, start, row = since[0, y], since[1, y], origin[y], guide[y]
        if len(bridge):
            gap = bridge[y]
            for x in range(len(row)):
                change[x] += (darker[x] + brighter[x] + F(0.5) * phase) * gap[x]
        for x in range(len(row)):
            total = change[x] + darker[x] * darker_step + brighter[x] * brighter_step
            row[x] = min(start[x] * exp(clamp(total, -4, 4)) - F(DARK), white)


@kernel
def flows(motion: Array, phase: F, unit: int) -> Array:
    """Return the flows to both keyframes, in steps of `unit` pixels."""
    result = np.empty((2, 2, motion.shape[1], motion.shape[2]), np.float32)
    for side in range(2):
        for axis in range(2):
            travel, bend, flow = motion[axis].reshape(-1), motion[2 + axis].reshape(-1), result[side, axis].reshape(-1)
            for i in range(len(flow)):
                flow[i] = (bend[i] + (F(side) - phase) * travel[i]) * F(1 / unit)
    return result


@kernel
def out_of_view(flow: Array, extent: Array, unseen: Array) -> None:
    height, width = flow.shape[2:]
    per_column, per_row = F(2 / max(width - 1, 1)), F(2 / max(height - 1, 1))
    right, bottom = F(2) * extent[0], F(2) * extent[1]
    for side in range(2):
        for y in range(height):
            across, down, row = flow[side, 0, y], flow[side, 1, y], unseen[side, y]
            for x in range(width):
                u, v = (F(x) + across[x]) * per_column, (F(y) + down[x]) * per_row
                row[x] = clamp(max(max(u - right, -u), max(v - bottom, -v)) * F(width / 2) + F(0.5), 0, 1)


@kernel
def _compare(first: Array, second: Array, guide: Array, share: F, errors: Array) -> None:
    """Write the keyframes' disagreement, their mix's distance from the guide, and the mix."""
    a, b, g = first.reshape(-1), second.reshape(-1), guide.reshape(-1)
    disagreement, distance, mixed = errors[0].reshape(-1), errors[1].reshape(-1), errors[2].reshape(-1)
    for i in range(len(a)):
        disagreement[i] = b[i] - a[i]
        mixed[i] = a[i] + share * (b[i] - a[i])
    for i in range(len(a)):
        distance[i] = mixed[i] - g[i]


@kernel
def _squash(pictures: Array, sign: F) -> None:
    """Turn the result of `_compare` into a convolution's inputs, in place."""
    for plane in range(2):
        values, gain = pictures[plane].reshape(-1), F(4) * (sign if plane else F(1))
        for i in range(len(values)):
            values[i] = tanh(gain * values[i])
    values = pictures[2].reshape(-1)
    for i in range(len(values)):
        values[i] -= F(1)


@kernel
def _moments(errors: Array) -> Array:
    _, height, width = errors.shape
    products, padded = np.empty((7, height, width), np.float32), np.empty(width + 2, np.float32)
    dx, dy = np.empty(width, np.float32), np.empty(width, np.float32)
    for y in range(height):
        with_edges(errors[2, y], padded)
        up, down, first, second = (
            errors[2, max(y - 1, 0)],
            errors[2, min(y + 1, height - 1)],
            errors[0, y],
            errors[1, y],
        )
        for x in range(width):
            dx[x], dy[x] = F(0.5) * (padded[x + 2] - padded[x]), F(0.5) * (down[x] - up[x])
        for k, (a, b) in enumerate(
            ((dx, dx), (dx, dy), (dy, dy), (dx, first), (dx, second), (dy, first), (dy, second))
        ):
            row = products[k, y]
            for x in range(width):
                row[x] = a[x] * b[x]
    return products


@kernel
def _lucas_kanade(moments: Array, maps: Array) -> None:
    moments, maps = moments.reshape(7, -1), maps.reshape(len(maps), -1)
    xx, xy, yy = moments[0], moments[1], moments[2]
    for k in range(4):
        # By symmetry, the shift along y is that along x with the two axes swapped.
        across, own, other = (
            (yy, moments[3 + k // 2], moments[5 + k // 2])
            if k % 2 == 0
            else (xx, moments[5 + k // 2], moments[3 + k // 2])
        )
        shift = maps[k]
        for i in range(len(xx)):
            damping = F(DAMPING) + F(0.02) * (xx[i] + yy[i])
            determinant = (xx[i] + damping) * (yy[i] + damping) - xy[i] * xy[i]
            shift[i] = F(2) * tanh((xy[i] * other[i] - (across[i] + damping) * own[i]) / (F(2) * determinant))
    for k in range(3):
        texture, moment = maps[4 + k], moments[k]
        for i in range(len(xx)):
            texture[i] = F(2) * moment[i] / (F(1.04) * (xx[i] + yy[i]) + F(12 * DAMPING))


@kernel
def step_inputs(
    motion: Array, pair: Array, guide: Array, phase: F, extent: Array, scale: int, pictures: Array, maps: Array
) -> None:
    """`MotionStep.forward` up to its convolutions, for a stride of 2: 3 planes of `pictures` and 16 of `maps`."""
    flow, warped = flows(motion, phase, scale), np.empty_like(pair)
    for side in range(2):
        warp(pair[side], flow[side], 2, warped[side])
    _compare(warped[0], warped[1], guide, min(phase, F(1)), pictures)
    _lucas_kanade(local_mean(halved(_moments(pictures))), maps)
    _squash(pictures, F(1))

    out_of_view(flows(motion, phase, 2 * scale), extent, maps[14:16])
    smooth, motion, maps = local_mean(motion).reshape(4, -1), motion.reshape(4, -1), maps.reshape(len(maps), -1)
    per_pixel = F(1 / scale)
    for k in range(4):
        for i in range(motion.shape[1]):
            maps[7 + k, i] = tanh((motion[k, i] - smooth[k, i]) * per_pixel)
    for k in range(2):
        for i in range(motion.shape[1]):
            maps[11 + k, i] = tanh(motion[k, i] * per_pixel / F(8))
    for i in range(motion.shape[1]):
        maps[13, i] = tanh((abs(motion[2, i]) + abs(motion[3, i])) * per_pixel / F(4))


@kernel
def step_result(motion: Array, head: Array, maps: Array, scale: int) -> Array:
    result = np.empty_like(motion)
    for k in range(4):
        before, after, shift = motion[k].reshape(-1), result[k].reshape(-1), maps[k].reshape(-1)
        nudge, belief, least = head[k].reshape(-1), head[4 + k // 2].reshape(-1), F(0.5 * (k < 2))
        for i in range(len(before)):
            after[i] = before[i] + F(scale) * (nudge[i] + (belief[i] + least) * shift[i])
    return result


@kernel
def _grey(colours: Array) -> Array:
    if len(colours) == 1:
        return colours[0]
    grey = np.empty_like(colours[0])
    red, green, blue, values = colours[0].reshape(-1), colours[1].reshape(-1), colours[2].reshape(-1), grey.reshape(-1)
    for i in range(len(values)):
        values[i] = F(1 / 3) * (red[i] + green[i] + blue[i])
    return grey


@kernel
def fusion_inputs(motion: Array, colour: Array, guide: Array, phase: F, warped: Array, pictures: Array) -> None:
    """`Fusion.forward` up to its convolutions: `warped`, and 3 planes of `pictures`."""
    flow = flows(motion, phase, 1)
    for side in range(2):
        warp(colour[side], flow[side], 4, warped[side])
    _compare(_grey(warped[0]), _grey(warped[1]), guide, clamp(phase, 0.1, 0.9), pictures)
    _squash(pictures, F(-1))


@kernel
def compose(
    warped: Array, guide: Array, misfit: Array, head: Array, phase: F, unit: F, image: Array, error: Array
) -> None:
    """The rest of `Fusion.forward`, in the picture's own brightness."""
    height, width = guide.shape
    first, second, start = _grey(warped[0]), _grey(warped[1]), clamp(phase, 0.1, 0.9)
    # Three rows are enough to take gradients from; row y is kept at y % 3.
    shares, plain, corrected = (
        np.empty((3, width), np.float32),
        np.empty((3, width), np.float32),
        np.empty((3, width), np.float32),
    )
    padded, correction = np.empty(width + 2, np.float32), np.empty(width, np.float32)
    for y in range(-1, height):
        if y + 1 < height:
            share, grey, here = shares[(y + 1) % 3], plain[(y + 1) % 3], corrected[(y + 1) % 3]
            a, b, g, unexplained = first[y + 1], second[y + 1], guide[y + 1], misfit[y + 1]
            lean, trust, side = head[0, y + 1], head[1, y + 1], head[2, y + 1]
            for x in range(width):
                share[x] = clamp(start + lean[x], 0, 1)
                grey[x] = a[x] + share[x] * (b[x] - a[x])
            for x in range(width):
                here[x] = grey[x] + (trust[x] + F(0.3)) * (g[x] - grey[x]) + F(0.5) * side[x] * unexplained[x] * g[x]
        if y < 0:
            continue
        up, down, share, grey = (
            corrected[max(y - 1, 0) % 3],
            corrected[min(y + 1, height - 1) % 3],
            shares[y % 3],
            plain[y % 3],
        )
        with_edges(corrected[y % 3], padded)
        shift_x, shift_y, smoothing, offset, log_error = head[3, y], head[4, y], head[5, y], head[6, y], head[7, y]
        for x in range(width):
            laplacian = F(0.25) * (padded[x] + padded[x + 2] + up[x] + down[x]) - padded[x + 1]
            shifted = F(0.5) * (shift_x[x] * (padded[x + 2] - padded[x]) + shift_y[x] * (down[x] - up[x]))
            correction[x] = padded[x + 1] - grey[x] + shifted + smoothing[x] * laplacian + F(1 / 8) * offset[x]
        for channel in range(len(image)):
            a, b, row = warped[0, channel, y], warped[1, channel, y], image[channel, y]
            for x in range(width):
                row[x] = unit * (a[x] + share[x] * (b[x] - a[x]) + correction[x])
        row = error[y]
        for x in range(width):
            row[x] = unit * exp(clamp(F(4) * log_error[x] - F(3), -8, 2))


@kernel
def keep_still(changed: Array, since: Array, second: Array, image: Array) -> None:
    """Where nothing at all has changed, put the keyframe back."""
    if changed.min() * 256 >= 1:
        return
    changed = changed + halved(halved(halved(halved(since)))).sum(axis=0)
    for row in range(changed.shape[0]):
        for column in range(changed.shape[1]):
            moving = F(256 * changed[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2].max())
            if moving < 1:
                for channel in range(len(image)):
                    for y in range(16 * row, 16 * row + 16):
                        for x in range(16 * column, 16 * column + 16):
                            kept = second[channel, y, x]
                            image[channel, y, x] = kept + moving * (image[channel, y, x] - kept)
