"""A scene of flat, textured layers that move in front of each other, with known geometry."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.items import Array, Size
from evfi_ros.simulation.textures import OUTLINE_SIDE, outline_bank

POSE = 6  # x and y in pixels, angle, log zoom, and perspective along x and y.
LOOK = np.dtype(
    [
        ("texture", np.int64),
        ("outline", np.int64),  # Negative for a layer with no edge.
        ("half_width", np.float32),
        ("half_height", np.float32),
        ("softness", np.float32),  # Of the edge, in pixels.
        ("opacity", np.float32),
        ("texel", np.float32),  # Texture steps for each pixel.
        ("texture_x", np.float32),
        ("texture_y", np.float32),
        ("base", np.float32),
        ("gain", np.float32),
    ],
    align=True,
)


@dataclass(frozen=True)
class Paths:
    """Every layer's pose over time: a steady drift, swings, and one sudden change of speed.

    Each array is layers x `POSE`; those of the swings have a further leading axis.
    """

    start: Array
    speed: Array
    swing: Array
    frequency: Array
    swing_phase: Array
    jolt: Array
    jolt_time: Array

    def at(self, times: Array) -> Array:
        """Return times x layers x `POSE`."""
        t = times[:, None, None]
        swings = self.swing * np.sin(2 * np.pi * self.frequency * t[:, None] + self.swing_phase)
        poses: Array = self.start + self.speed * t + swings.sum(axis=1) + self.jolt * np.maximum(t - self.jolt_time, 0)
        return poses


@dataclass(frozen=True)
class Scene:
    """Layers from back to front. Times are seconds; brightness is as a display shows it, about 0 to 1."""

    size: Size
    textures: Array
    looks: Array
    paths: Paths
    tints: Array  # Layers x RGB.
    sensitivity: tuple[float, ...] = (1 / 3, 1 / 3, 1 / 3)  # Of a grey sensor, to each colour.
    colours: Array | None = None  # The textures in red, green and blue, if they differ.

    def placements(self, times: Array) -> Array:
        """Return times x layers x 3 x 3: the homographies from pixels to each layer's own plane."""
        x, y, angle, zoom, tilt_x, tilt_y = np.moveaxis(self.paths.at(times), -1, 0)
        cos, sin = np.cos(angle) * np.exp(-zoom), np.sin(angle) * np.exp(-zoom)
        rows = [
            [cos, sin, -cos * x - sin * y],
            [-sin, cos, sin * x - cos * y],
            [tilt_x, tilt_y, 1 - tilt_x * self.size[0] / 2 - tilt_y * self.size[1] / 2],
        ]
        return np.ascontiguousarray(np.moveaxis(np.array(rows), (0, 1), (2, 3)))

    def render(self, times: Array, channel: int | None = None) -> Array:
        """Return times x H x W: grey, or one of the three colours."""
        tint = self.tints @ self.sensitivity if channel is None else self.tints[:, channel]
        textures = self.textures if channel is None or self.colours is None else self.colours[channel]
        return self._paint(times, tint, textures)[0]

    def layers_at(self, points: Array, t: float) -> Array:
        """Return which layer is in front at each of N `points` (x, y)."""
        columns, rows = np.clip(np.rint(points), 0, np.subtract(self.size, 1)).astype(int).T
        return self._paint(np.array([t]), self.tints[:, 0], self.textures)[1][rows, columns]

    def follow(self, points: Array, start: float, times: Array) -> Array:
        """Return times x N x 2: where the surfaces seen at the N `points` (x, y) at `start` then are."""
        carry = np.linalg.inv(self.placements(times)) @ self.placements(np.array([start]))
        moved = np.einsum("tnij,nj->tni", carry[:, self.layers_at(points, start)], np.c_[points, np.ones(len(points))])
        positions: Array = moved[..., :2] / moved[..., 2:]
        return positions

    def travel(self, start: float, end: float) -> float:
        """Return about how many pixels the fastest layer covers."""
        steps = np.abs(np.diff(self.paths.at(np.linspace(start, end, 24)), axis=0)).sum(axis=0)
        reach = np.minimum(np.maximum(self.looks["half_width"], self.looks["half_height"]), max(self.size) / 2)
        return float((np.hypot(steps[:, 0], steps[:, 1]) + (steps[:, 2] + steps[:, 3]) * reach).max())

    def _paint(self, times: Array, tint: Array, textures: Array) -> tuple[Array, Array]:
        pictures = np.zeros((len(times), self.size[1], self.size[0]), np.float32)
        front = np.zeros(pictures.shape[1:], np.uint8)
        placements = self.placements(times).astype(np.float32)
        _paint(pictures, front, placements, self.looks, tint.astype(np.float32), textures, outline_bank())
        return pictures, front


@kernel
def _sample(picture: Array, x: np.float32, y: np.float32, mask: int) -> np.float32:
    floor_x, floor_y = np.floor(x), np.floor(y)
    left, top = np.uint32(np.int32(floor_x) & mask), np.uint32(np.int32(floor_y) & mask)
    right, bottom = np.uint32((left + 1) & mask), np.uint32((top + 1) & mask)
    upper = picture[top, left] + (x - floor_x) * (picture[top, right] - picture[top, left])
    lower = picture[bottom, left] + (x - floor_x) * (picture[bottom, right] - picture[bottom, left])
    return np.float32(upper + (y - floor_y) * (lower - upper))


@kernel
def _paint(
    pictures: Array, front: Array, placements: Array, looks: Array, tint: Array, textures: Array, outlines: Array
) -> None:
    one, half = np.float32(1), np.float32(0.5)
    middle = np.float32((OUTLINE_SIDE - 1) / 2)
    width = pictures.shape[2]
    us, vs = np.empty(width, np.float32), np.empty(width, np.float32)
    for moment in range(len(pictures)):
        for layer in range(len(looks)):
            look, h = looks[layer], placements[moment, layer]
            texture, outline = textures[look["texture"]], outlines[max(look["outline"], 0)]
            half_width, half_height, texel = look["half_width"], look["half_height"], look["texel"]
            sharpness = min(half_width, half_height) / look["softness"]
            base, gain = look["base"] * tint[layer], look["gain"] * tint[layer]
            for y in range(pictures.shape[1]):
                row = pictures[moment, y]
                u0, v0 = h[0, 1] * np.float32(y) + h[0, 2], h[1, 1] * np.float32(y) + h[1, 2]
                w0, du, dv, dw = h[2, 1] * np.float32(y) + h[2, 2], h[0, 0], h[1, 0], h[2, 0]
                for x in range(width):
                    depth = one / (dw * np.float32(x) + w0)
                    us[x], vs[x] = (du * np.float32(x) + u0) * depth, (dv * np.float32(x) + v0) * depth
                for x in range(width):
                    u, v, cover = us[x], vs[x], one
                    if look["outline"] >= 0:
                        if abs(u) >= half_width or abs(v) >= half_height:
                            continue
                        across, down = (u / half_width + one) * middle, (v / half_height + one) * middle
                        inside = _sample(outline, across, down, OUTLINE_SIDE - 1) * sharpness + half
                        if inside <= 0:
                            continue
                        cover = min(inside, one) * look["opacity"]
                    shade = _sample(
                        texture, u * texel + look["texture_x"], v * texel + look["texture_y"], len(texture) - 1
                    )
                    row[x] += cover * (base + gain * shade - row[x])
                    if moment == 0 and cover > half:
                        front[y, x] = layer
