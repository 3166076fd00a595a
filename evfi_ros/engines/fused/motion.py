"""`networks.realtime.motion`: one coarse-to-fine step of the flow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from evfi_ros.engines.fused.convolutions import (
    allocate_blocks,
    allocate_scratch,
    as_planes,
    entry,
    pointwise,
    pointwise_weights,
    residual,
    trunk_weights,
)
from evfi_ros.engines.fused.lanes import (
    LANES,
    Lanes,
    columns,
    evens,
    everywhere,
    gather_pairs,
    load,
    odds,
    store,
    whole,
)
from evfi_ros.engines.fused.layers import Layers
from evfi_ros.engines.fused.planes import (
    Planes,
    allocate,
    clamp,
    clamped,
    enlarged,
    inlined,
    local_mean,
    planes_kernel,
    source_rows,
    tanh,
    widen,
)
from evfi_ros.items import Array
from evfi_ros.networks.realtime.constants import BINS, DAMPING, SUMMARY

MAPS = 16  # Planes that a step derives from the motion. The event bins follow them.
_MOMENTS = 7


@dataclass(frozen=True)
class Moment:
    """What all the steps for one target time have in common. `right` and `bottom` are the unpadded shares."""

    phase: float
    summary: Array
    right: float
    bottom: float


class Step:
    """The weights of a `MotionStep`, and its own memory for pictures of `size` (height, width)."""

    def __init__(self, layers: Layers, plan: Sequence[int], inherited: int, size: Sequence[int]) -> None:
        self.scale, stride, count, depth = plan
        self.cell = self.scale * stride
        self._from_summary = (layers / "from_summary").matrix(count, SUMMARY)
        self._bias = (layers / "from_pictures").bias(count)
        self._weights = (
            pointwise_weights((layers / "from_before").matrix(count, inherited)),
            *trunk_weights(layers, (layers / "from_motion").matrix(count, MAPS + BINS), stride, depth),
            pointwise_weights((layers / "head").matrix(6, count)),
            as_planes((layers / "head").bias(6)),
        )
        fine, coarse = ([side // scale for side in size] for scale in (self.scale, self.cell))
        self._pictures = allocate(3, *fine)
        self._measuring = allocate(4, coarse[0], fine[1]), allocate(2, *fine), allocate(2 * _MOMENTS + 4, *coarse)
        self._features = allocate_blocks(count, *coarse), allocate_blocks(count, *coarse)
        self._scratch, self._advice = allocate_scratch(count), allocate_blocks(6, *coarse)

    def __call__(
        self, motion: Planes, before: Planes, pair: Planes, guide: Planes, misfit: Planes, maps: Planes, at: Moment
    ) -> Planes:
        """Improve `motion` in place, and return the features."""
        _measure(motion, pair, guide, at.phase, at.right, at.bottom, self.scale, *self._measuring, self._pictures, maps)
        bias = as_planes(self._from_summary @ at.summary + self._bias)
        memory = self._scratch, *self._features, self._advice
        return self._features[
            _improve(self._pictures, misfit, maps, before, bias, *self._weights, self.scale, *memory, motion)
        ]


@inlined
def _corner(position: Lanes, length: int) -> tuple[Lanes, Lanes]:
    position = clamp(position, 0.0, length - 1)
    corner = min(whole(position), max(length - 2, 0))
    return corner, position - corner


@inlined
def _sample(pictures: Planes, plane: int, across: tuple[Lanes, Lanes], down: tuple[Lanes, Lanes]) -> Lanes:
    a, b = gather_pairs(pictures, plane, 0, down[0], across[0])
    c, d = gather_pairs(pictures, plane, min(pictures.shape[1] - 1, 1), down[0], across[0])
    upper = a + across[1] * (b - a)
    return upper + down[1] * (c + across[1] * (d - c) - upper)


@planes_kernel
def warp_and_compare(
    first: Planes,
    second: Planes,
    guide: Planes,
    wide: Planes,
    phase: float,
    per_pixel: float,
    gain: float,
    share: float,
    guide_gain: float,
    warped: Planes,
    pictures: Planes,
    top: int,
    bottom: int,
) -> None:
    """Warp both keyframes along the widened motion, and write their disagreement, their distance and their mix."""
    colours, height, width = first.shape
    for y in range(top, bottom):
        rows = source_rows(wide, y, height)
        for x in range(0, width, LANES):
            travel_x, travel_y = enlarged(wide, 0, rows, x) * per_pixel, enlarged(wide, 1, rows, x) * per_pixel
            u = columns(x) + enlarged(wide, 2, rows, x) * per_pixel - travel_x * phase
            v = enlarged(wide, 3, rows, x) * per_pixel - travel_y * phase + y
            to_first = _corner(u, width), _corner(v, height)
            to_second = _corner(u + travel_x, width), _corner(v + travel_y, height)
            start = end = everywhere(0.0)
            for colour in range(colours):
                a, b = _sample(first, colour, *to_first) * gain, _sample(second, colour, *to_second) * gain
                store(warped, colour, y, x, a)
                store(warped, colours + colour, y, x, b)
                start, end = start + a, end + b
            start, change = start * (1 / colours), (end - start) * (1 / colours)
            mixed = start + change * share
            store(pictures, 0, y, x, tanh(change * 4.0))
            store(pictures, 1, y, x, tanh((mixed - load(guide, 0, y, x)) * guide_gain))
            store(pictures, 2, y, x, mixed - 1.0)


@inlined
def _products(warped: Planes, guide: Planes, pictures: Planes, y: int, x: int) -> tuple[Lanes, ...]:
    dx = (clamped(pictures, 2, y, x + 1) - clamped(pictures, 2, y, x - 1)) * 0.5
    dy = (clamped(pictures, 2, y + 1, x) - clamped(pictures, 2, y - 1, x)) * 0.5
    disagreement = load(warped, 1, y, x) - load(warped, 0, y, x)
    distance = load(pictures, 2, y, x) + 1.0 - load(guide, 0, y, x)
    return dx * dx, dx * dy, dy * dy, dx * disagreement, dy * disagreement, dx * distance, dy * distance


@planes_kernel
def _multiply(warped: Planes, guide: Planes, pictures: Planes, moments: Planes) -> None:
    """Write the mean of Lucas-Kanade's products over each cell, of one pixel or of 2x2."""
    for y in range(moments.shape[1]):
        for x in range(0, moments.shape[2], LANES):
            if moments.shape[1] == pictures.shape[1]:
                for plane, product in enumerate(_products(warped, guide, pictures, y, x)):
                    store(moments, plane, y, x, product)
                continue
            for row in range(2):
                left = _products(warped, guide, pictures, 2 * y + row, 2 * x)
                right = _products(warped, guide, pictures, 2 * y + row, 2 * x + LANES)
                for plane in range(_MOMENTS):
                    part = (evens(left[plane], right[plane]) + odds(left[plane], right[plane])) * 0.25
                    store(moments, plane, y, x, part + load(moments, plane, y, x) if row else part)


@inlined
def out_of_view(motion: Planes, y: int, x: int, lead: float, cell: int, right: float, bottom: float) -> Lanes:
    """Return how far outside the picture the flow points, to the keyframe that is `lead` intervals ahead."""
    height, width = motion.shape[1:]
    u = (columns(x) + (load(motion, 2, y, x) + load(motion, 0, y, x) * lead) * (1 / cell)) * (1 / max(width - 1, 1))
    v = ((load(motion, 3, y, x) + load(motion, 1, y, x) * lead) * (1 / cell) + y) * (1 / max(height - 1, 1))
    return clamp(max(max(u - right, 0.0 - u), max(v - bottom, 0.0 - v)) * width + 0.5, 0.0, 1.0)


@planes_kernel
def _derive(
    motion: Planes, means: Planes, phase: float, right: float, bottom: float, scale: int, cell: int, maps: Planes
) -> None:
    for y in range(maps.shape[1]):
        for x in range(0, maps.shape[2], LANES):
            xx, xy, yy = load(means, 0, y, x), load(means, 1, y, x), load(means, 2, y, x)
            damping = (xx + yy) * 0.02 + DAMPING
            inverse = 0.5 / ((xx + damping) * (yy + damping) - xy * xy)
            for k in range(2):
                along_x, along_y = load(means, 3 + 2 * k, y, x), load(means, 4 + 2 * k, y, x)
                store(maps, 2 * k, y, x, tanh((xy * along_y - (yy + damping) * along_x) * inverse) * 2.0)
                store(maps, 2 * k + 1, y, x, tanh((xy * along_x - (xx + damping) * along_y) * inverse) * 2.0)
                store(maps, 11 + k, y, x, tanh(load(motion, k, y, x) * (1 / 8 / scale)))
                store(maps, 14 + k, y, x, out_of_view(motion, y, x, k - phase, cell, right, bottom))
            for k in range(3):
                store(maps, 4 + k, y, x, load(means, k, y, x) * (2.0 / (xx + yy + damping * 2.0 + 10 * DAMPING)))
            for k in range(4):
                store(maps, 7 + k, y, x, tanh((load(motion, k, y, x) - load(means, _MOMENTS + k, y, x)) * (1 / scale)))
            store(maps, 13, y, x, tanh((abs(load(motion, 2, y, x)) + abs(load(motion, 3, y, x))) * (1 / 4 / scale)))


@planes_kernel
def _measure(
    motion: Planes,
    pair: Planes,
    guide: Planes,
    phase: float,
    right: float,
    bottom: float,
    scale: int,
    wide: Planes,
    warped: Planes,
    moments: Planes,
    pictures: Planes,
    maps: Planes,
) -> None:
    """`MotionStep.forward` up to its convolutions, which read `pictures` and `maps`."""
    stride, means = pair.shape[1] // motion.shape[1], moments[_MOMENTS:]
    if stride > 1:
        widen(motion, wide)
    along, share = wide if stride > 1 else motion, min(phase, 1.0)
    warp_and_compare(pair[:1], pair[1:], guide, along, phase, 1 / scale, 1, share, 4, warped, pictures, 0, len(pair[0]))
    _multiply(warped, guide, pictures, moments)
    local_mean(moments[:_MOMENTS], means)
    local_mean(motion, means[_MOMENTS:])
    _derive(motion, means, phase, right, bottom, scale, scale * stride, maps)


@planes_kernel
def _improve(
    pictures: Planes,
    misfit: Planes,
    maps: Planes,
    before: Planes,
    bias: Planes,
    from_before: Planes,
    from_pictures: Planes,
    from_maps: Planes,
    body: Planes,
    biases: Planes,
    head: Planes,
    head_bias: Planes,
    scale: int,
    scratch: Planes,
    features: Planes,
    spare: Planes,
    advice: Planes,
    motion: Planes,
) -> int:
    """The rest of `MotionStep.forward`. Return 1 if the features have ended up in `spare`."""
    height, inherited = motion.shape[1], spare[:, : before.shape[1], : before.shape[2]]
    pointwise(before, from_before, bias, inherited)
    entry(pictures, misfit, from_pictures, maps, from_maps, inherited, scratch, features, 0, height)
    for layer in range(len(biases)):
        residual(features, body, biases, layer, scratch, spare, 0, height)
        features, spare = spare, features
    pointwise(features, head, head_bias, advice)
    for k in range(4):
        for y in range(height):
            for x in range(0, motion.shape[2], LANES):
                belief = load(advice, 4 + k // 2, y, x) + 0.5 * (k < 2)
                change = load(advice, k, y, x) + belief * load(maps, k, y, x)
                store(motion, k, y, x, load(motion, k, y, x) + change * scale)
    return len(biases) % 2
