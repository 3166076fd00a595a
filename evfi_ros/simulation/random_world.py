"""Random scenes and sensors, broad enough that a network trained on them works on real cameras."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from evfi_ros.items import Array, Size
from evfi_ros.simulation.event_camera import EventSensor
from evfi_ros.simulation.frame_camera import FrameSensor
from evfi_ros.simulation.scene import LOOK, POSE, Paths, Scene
from evfi_ros.simulation.textures import TEXTURE_SIDE, outline_bank

_SWINGS = 2


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def random_look(rng: np.random.Generator, textures: int, radius: float | None, *, crisp: bool) -> tuple[object, ...]:
    """Return a row of `LOOK` for an object of about `radius` pixels, or for a backdrop."""
    contrast = rng.choice([1.0, rng.uniform(0.3, 1), rng.uniform(0, 0.3)], p=[0.58, 0.3, 0.12])
    brightness = rng.uniform(0.6, 1.1) if radius is None else log_uniform(rng, 0.35, 2.2)
    base, gain = brightness * (0.04 + (1 - contrast) * rng.uniform(0.1, 0.9)), brightness * contrast
    if rng.random() < 0.2:
        base, gain = base + gain, -gain
    texel = rng.uniform(0.5, 2.3) if crisp else rng.uniform(0.4, 1.6)
    surface = (texel, *rng.uniform(0, TEXTURE_SIDE, 2), base, gain)
    if radius is None:
        return (rng.integers(textures), -1, 1e6, 1e6, 1, 1, *surface)
    stretch = log_uniform(rng, 1, 8) if rng.random() < 0.2 else log_uniform(rng, 1, 1.7)
    softness = log_uniform(rng, 0.5 if crisp else 0.9, 2) if rng.random() < 0.9 else rng.uniform(2, 8)
    opacity = 1 if rng.random() < 0.92 else rng.uniform(0.2, 0.8)
    outline = rng.integers(len(outline_bank()))
    return (rng.integers(textures), outline, radius * stretch, max(radius / stretch, 1), softness, opacity, *surface)


def _random_movement(rng: np.random.Generator, pace: float, reach: float) -> Array:
    """Return speed, jolt and swings for one layer, in pixels and intervals, as (2 + `_SWINGS`) x `POSE`."""
    spin = rng.choice([0, 0.25, 1], p=[0.25, 0.6, 0.15]) / reach
    scale = pace * np.array([0.7, 0.7, spin, spin / 2, 0, 0])
    curved = rng.choice([0, log_uniform(rng, 0.05, 1), 1], p=[0.25, 0.5, 0.25])
    shares = [rng.choice([1, 0.2], p=[0.8, 0.2]), rng.random() < 0.12, curved, curved * rng.uniform(0, 0.4)]
    movement: Array = rng.normal(size=(2 + _SWINGS, POSE)) * scale * np.array(shares)[:, None]
    return movement


def random_scene(rng: np.random.Generator, size: Size, textures: Array, interval: float, *, crisp: bool) -> Scene:
    """Return a scene for keyframes `interval` seconds apart, with its objects in view around the first two.

    A `crisp` one has detail finer than a pixel, as a DAVIS shows it.
    """
    side = max(size)
    objects = int(rng.choice([0, 1, 2, 3, 4, 6, 8], p=[0.1, 0.15, 0.2, 0.2, 0.15, 0.12, 0.08]))
    camera_moves = rng.random() < 0.58 or (objects == 0 and rng.random() < 0.8)
    pace = log_uniform(rng, 2, 64)
    camera = _random_movement(rng, pace * log_uniform(rng, 0.3, 1) * camera_moves, side)
    camera[:, 4:] = rng.normal(size=(len(camera), 2)) * np.abs(camera[:, :2]) * 0.3 / side**2
    radii = sorted((log_uniform(rng, 4, side / 2) for _ in range(objects)), reverse=True)

    layers = 1 + objects
    movement = np.empty((2 + _SWINGS, layers, POSE))
    movement[:, 0] = camera
    timing = rng.random((2 * _SWINGS + 1, layers, POSE))
    timing[:_SWINGS] = timing[:_SWINGS, :, :1] * 0.8 + timing[:_SWINGS] * 0.2
    timing[-1] = timing[-1, :, :1]
    for layer, radius in enumerate(radii, start=1):
        if rng.random() < (0.5 if camera_moves else 0.15):
            # Part of the world, at another depth: it follows the camera, with parallax.
            movement[:, layer] = camera * np.array([*[rng.uniform(0.8, 1.8)] * 2, 1, 1, 0, 0])
            timing[:, layer] = timing[:, 0]
        else:
            movement[:, layer] = _random_movement(rng, pace * log_uniform(rng, 0.3, 1.5), 2 * radius + 15)
    frequency = np.array([0.08, 0.4])[:, None, None] * 7 ** timing[:_SWINGS]  # Cycles an interval.
    swing, swing_phase = movement[2:] / (2 * np.pi * frequency) * 1.5, 2 * np.pi * timing[_SWINGS:-1]

    start = np.zeros((layers, POSE))
    start[:, :2], start[0, :2] = rng.uniform(0, size, (layers, 2)), np.divide(size, 2)
    start[:, 2] = rng.uniform(0, 2 * np.pi, layers) * (rng.random(layers) < 0.7)
    start -= 0.8 * movement[0] + (swing * np.sin(2 * np.pi * frequency * 0.8 + swing_phase)).sum(axis=0)
    paths = Paths(
        start,
        movement[0] / interval,
        swing,
        frequency / interval,
        swing_phase,
        movement[1] / interval,
        2 * interval * timing[-1],
    )
    looks = np.array([random_look(rng, len(textures), radius, crisp=crisp) for radius in [None, *radii]], LOOK)
    tints = 1 + rng.uniform(0.1, 0.9) * rng.uniform(-1, 1, (layers, 3))
    scene = Scene(size, textures, looks, paths, tints, tuple(rng.dirichlet([9, 14, 6])))
    # Expose for the scene, as a camera would.
    return replace(scene, tints=scene.tints / np.percentile(scene.render(np.array([interval])), rng.uniform(90, 99.5)))


def random_event_sensor(rng: np.random.Generator, interval: float, clean_share: float) -> EventSensor:
    lopsided = rng.random() < 0.06
    sensor = EventSensor(
        threshold=log_uniform(rng, 0.1, 0.6) * (1.6 if lopsided else 1),
        imbalance=float(np.exp(rng.normal() * (1.5 if lopsided else 0.2))),
        mismatch=log_uniform(rng, 0.04, 0.3),
        bandwidth=log_uniform(rng, 70, 4000),
        refractory=min(log_uniform(rng, 5e-5, 8e-3), interval / 8),
        noise_rate=min(log_uniform(rng, 0.005, 6), 1.5 / interval),
        noise_brighter=rng.uniform(0.3, 1),
        hot_pixels=log_uniform(rng, 1e-5, 1e-3),
        hot_rate=min(log_uniform(rng, 20, 1000), 100 / interval),
        dark=log_uniform(rng, 0.003, 0.1),
    )
    # A large sensor's pixels are averaged to the working size, which takes most of their faults away.
    clean = {"mismatch": 0.04, "bandwidth": 200 / interval, "refractory": 0.0, "noise_rate": 0.02, "hot_pixels": 0.0}
    return sensor.model_copy(update=clean) if rng.random() < clean_share else sensor


def random_frame_sensor(rng: np.random.Generator, interval: float, *, crisp: bool) -> FrameSensor:
    gains = [rng.uniform(0.5, 1.2), log_uniform(rng, 0.15, 0.5), rng.uniform(1.2, 4), log_uniform(rng, 4, 30)]
    gain = rng.choice(gains, p=[0.53, 0.25, 0.12, 0.1])
    exposure = rng.choice([rng.uniform(0, 0.08), rng.uniform(0.05, 0.5), rng.uniform(0.5, 1)], p=[0.5, 0.44, 0.06])
    clean = rng.random() < 0.04
    return FrameSensor(
        exposure=exposure * interval,
        gain=gain,
        gamma=1 if rng.random() < 0.55 else rng.uniform(1.5, 2.4),
        black=rng.uniform(-0.04, 0.03) * min(gain, 1),
        frame_noise=0 if clean else log_uniform(rng, 0.3, 3),
        fixed_pattern=0 if clean else log_uniform(rng, 0.5 if crisp else 0.1, 2.5) * min(gain, 1),
    )
