"""The scene of benchmarks and tests: fast, curved motion that frames alone cannot follow."""

from __future__ import annotations

import numpy as np

from evfi_ros.items import Size
from evfi_ros.simulation.event_camera import EventSensor
from evfi_ros.simulation.frame_camera import FrameSensor
from evfi_ros.simulation.rig import Rig
from evfi_ros.simulation.scene import LOOK, POSE, Paths, Scene
from evfi_ros.simulation.textures import TEXTURE_SIDE, texture_bank

_PERIOD = 4  # Seconds after which the scene repeats, at a speed of 1.
_TEXTURES = 20
_TINTS = np.array([(0.8, 0.9, 1), (1.35, 0.75, 0.45), (0.55, 1.2, 0.7), (1.3, 1.15, 0.45), (0.6, 0.85, 1.4)])


def showcase_scene(size: Size, seed: int = 0, *, speed: float = 1.0, shake: float = 1.0, objects: int = 4) -> Scene:
    """Return objects that swing and spin before a shaking camera, and stay in view for ever.

    Args:
        size: In pixels.
        seed: Decides the surfaces and the paths.
        speed: Scales all frequencies; at 1, objects swing about once a second.
        shake: Scales the camera's movement.
        objects: Up to four.
    """
    rng, layers, unit = np.random.default_rng(seed), 1 + objects, min(size) / 260
    textures = texture_bank(_TEXTURES, photographs=False)
    detail = np.abs(np.diff(textures)).mean(axis=(1, 2)) * (textures.max(axis=(1, 2)) < 1.1)
    chosen = rng.permutation(np.argsort(detail)[-len(_TINTS) :])
    looks = [(chosen[0], -1, 1e6, 1e6, 1, 1, 0.7 / unit, *rng.uniform(0, TEXTURE_SIDE, 2), 0.2, 0.65)]
    for layer in range(1, layers):
        radius, outline = unit * rng.uniform(28, 42), layer % 2  # Discs and boxes.
        looks.append((chosen[layer], outline, radius, radius, 1.2, 1, 0.8 / unit, 0, 0, 0.2, 0.6))

    start, swing = np.zeros((layers, POSE)), np.zeros((2, layers, POSE))
    start[:, :2] = np.divide(size, 2)
    start[1:, 0] = np.linspace(0.28, 0.72, objects) * size[0]
    swing[0, 1:, :3] = (0.17 * size[0], 0.28 * size[1], 1.2)
    swing[1, 1:, :2] = 3 * unit
    swing[:, 0, :4] = shake * np.array([[16 * unit, 12 * unit, 0.04, 0.03], [2.5 * unit, 2.5 * unit, 0.005, 0]])
    cycles = np.rint(_PERIOD * np.array([1, 5])[:, None, None] * rng.uniform(0.6, 1.3, swing.shape))
    frequency = speed * cycles / _PERIOD
    still = np.zeros_like(start)
    paths = Paths(start, still, swing, frequency, rng.uniform(0, 2 * np.pi, swing.shape), still, still)
    return Scene(size, textures, np.array(looks, LOOK), paths, _TINTS[:layers])


def showcase(
    size: Size = (346, 260), seed: int = 0, *, speed: float = 1.0, shake: float = 1.0, objects: int = 4
) -> Rig:
    """Return ordinary cameras that film `showcase_scene`."""
    scene = showcase_scene(size, seed, speed=speed, shake=shake, objects=objects)
    return Rig(scene, EventSensor(), FrameSensor(), np.random.default_rng(seed))
