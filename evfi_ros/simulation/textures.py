"""Surfaces and outlines for generated scenes."""

from __future__ import annotations

from functools import cache

import cv2
import numpy as np

from evfi_ros.errors import require
from evfi_ros.items import Array

TEXTURE_SIDE = 256  # A power of two, so that coordinates wrap with a mask.
OUTLINE_SIDE = 64
# Public domain or CC0, and part of scikit-image's wheel; docs/models.md has the credits.
_PHOTOGRAPHS = ("astronaut", "brick", "camera", "chelsea", "coffee", "grass", "gravel", "rocket", "text")


def _clouds(rng: np.random.Generator, side: int, roughness: float) -> Array:
    """Return noise in [0, 1] that tiles, with a power-law spectrum."""
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)) + 1 / side
    noise = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(side, side))) / frequency**roughness)
    return (noise - noise.min()) / np.ptp(noise)


def _leaves(rng: np.random.Generator) -> Array:
    """Return overlapping discs, boxes and lines of all sizes, which have the statistics of real scenes."""
    canvas = np.full((2 * TEXTURE_SIDE, 2 * TEXTURE_SIDE), rng.integers(256), np.uint8)
    kinds = rng.dirichlet([0.7, 0.7, 0.4, 0.2])
    smallest = rng.uniform(3, 14)
    radii = np.minimum(smallest / rng.uniform(0.002, 1, int(np.exp(rng.uniform(3.5, 7.2)))) ** 0.7, 200)
    for radius in np.sort(radii)[::-1].astype(int).tolist():
        (x, y), shade, kind = rng.integers(len(canvas), size=2).tolist(), int(rng.integers(256)), rng.choice(4, p=kinds)
        dx, dy = (rng.normal(size=2) * radius * 2).astype(int).tolist()
        if kind == 0:
            cv2.circle(canvas, (x, y), radius, shade, -1, cv2.LINE_AA)
        elif kind == 1:
            cv2.rectangle(canvas, (x, y), (x + dx, y + dy), shade, -1)
        elif kind == 2:
            cv2.line(canvas, (x, y), (x + 4 * dx, y + 4 * dy), shade, int(rng.integers(1, 6)), cv2.LINE_AA)
        else:
            cv2.ellipse(canvas, (x, y), (abs(dx), abs(dy)), radius, 0, 270, shade, int(rng.integers(2, 7)), cv2.LINE_AA)
    leaves = cv2.resize(canvas, (TEXTURE_SIDE, TEXTURE_SIDE), interpolation=cv2.INTER_AREA) / 255
    shading = rng.uniform(0, 0.6)
    return leaves * (1 - shading) + shading * _clouds(rng, TEXTURE_SIDE, rng.uniform(1, 2.2))


def _pattern(rng: np.random.Generator) -> Array:
    """Return stripes or a chequerboard, on which flow alone is ambiguous."""
    across, down = (np.arange(TEXTURE_SIDE) // rng.integers(5, 40) % 2 for _ in range(2))
    return 0.1 + 0.8 * (across ^ (down[:, None] * rng.integers(2)))


def _photograph(rng: np.random.Generator, photographs: list[Array]) -> Array:
    photograph = photographs[rng.integers(len(photographs))]
    side = int(min(photograph.shape) * rng.uniform(0.5, 1))
    top, left = (rng.integers(length - side + 1) for length in photograph.shape)
    crop = photograph[top : top + side, left : left + side]
    return cv2.resize(crop, (TEXTURE_SIDE, TEXTURE_SIDE), interpolation=cv2.INTER_AREA) / 255


def _with_highlights(rng: np.random.Generator, texture: Array) -> Array:
    """Return a darker texture with small spots far above white, as lamps and shiny things make."""
    spots = _clouds(rng, TEXTURE_SIDE, rng.uniform(1, 1.8)) + 0.3 * texture
    lit = spots > np.percentile(spots, rng.uniform(88, 99.7))
    return np.asarray(texture ** rng.uniform(1, 2) + lit * rng.uniform(0.5, 2))


@cache
def texture_bank(count: int, *, photographs: bool) -> Array:
    """Return `count` textures, from 0 to about 1, the same at every call."""
    rng = np.random.default_rng(1)
    pictures = []
    if photographs:
        data = require("skimage.data", "train", "training on photographs")
        pictures = [np.atleast_3d(getattr(data, name)()).mean(axis=2) for name in _PHOTOGRAPHS]
    bank = np.empty((count, TEXTURE_SIDE, TEXTURE_SIDE), np.float32)
    for texture in bank:
        kind = rng.random()
        if pictures and kind < 0.45:
            sharp = _photograph(rng, pictures)
        elif kind < 0.86:
            sharp = _leaves(rng)
        else:
            sharp = _clouds(rng, TEXTURE_SIDE, rng.uniform(1, 2.5)) if kind < 0.95 else _pattern(rng)
        darkest, brightest = np.percentile(sharp, (1, 99))
        sharp = np.clip((sharp - darkest) / (brightest - darkest + 1e-3), 0, 1)
        sharp = _with_highlights(rng, sharp) if rng.random() < 0.4 else sharp
        texture[:] = cv2.GaussianBlur(sharp.astype(np.float32), (0, 0), rng.uniform(0.2, 0.7))
    return bank


@cache
def outline_bank() -> Array:
    """Return shapes over [-1, 1] squared, as the distance to their edge: positive inside."""
    rng = np.random.default_rng(2)
    y, x = np.meshgrid(*[np.linspace(-1, 1, OUTLINE_SIDE)] * 2, indexing="ij")
    disc, box = 0.85 - np.hypot(x, y), 0.85 - np.maximum(abs(x), abs(y))
    shapes = [disc, box] * 8
    for _ in range(32):
        blob = disc + rng.uniform(0.8, 2.2) * (_clouds(rng, OUTLINE_SIDE, rng.uniform(2.3, 4)) - 0.6)
        shapes.append(np.minimum(blob / np.hypot(*np.gradient(blob, 2 / OUTLINE_SIDE)).mean(), box))
    return np.array(shapes, np.float32)
