"""The scene of the demo: photographs and AprilTags, before a colour camera that sways and then vibrates."""

from __future__ import annotations

from math import comb
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from evfi_ros.items import Array
from evfi_ros.simulation.event_camera import EventSensor
from evfi_ros.simulation.frame_camera import FrameSensor
from evfi_ros.simulation.rig import Rig
from evfi_ros.simulation.scene import LOOK, POSE, Paths, Scene
from evfi_ros.simulation.tags import BOX, tag_board

RATE = 25
PERIOD = 2  # Seconds after which the scene repeats.
_SIZE = (346, 260)
EXPOSURE = 0.02  # As indoors.
_SIDE = 512  # Of the textures.
_PHOTOGRAPHS = Path(__file__).with_name("photographs")
# From back to front: the wall, a poster and the board. Nearer things move further.
_PLACES, _RADII, _REACHES = ((173, 130), (292, 70), (205, 150)), (215, 62, 66), (1.0, 1.1, 1.2)


class _Shake(NamedTuple):
    """Across and down in pixels, and rolling in radians. The greater its `brevity`, the sooner it fades."""

    sizes: tuple[float, float, float]
    hertz: tuple[float, float, float]
    peak_time: float
    brevity: int


# A second of smooth sway, which suits optical flow, and one of vibration, which does not.
_SHAKES = _Shake((35, 21, 0.045), (2.5, 2, 1.5), 0.5, 1), _Shake((5, 4, 0.005), (11, 9, 7), 1.5, 4)


def _colours() -> Array:
    """Return RGB x layers x `_SIDE` x `_SIDE`."""
    files = (np.fromfile(_PHOTOGRAPHS / name, np.uint8) for name in ("pagoda.jpg", "flower.jpg"))
    pictures = [cv2.imdecode(file, cv2.IMREAD_COLOR)[..., ::-1] / 255 for file in files]
    textures = []
    for picture, radius in zip([*pictures, np.dstack([tag_board()] * 3)], _RADII, strict=True):
        # Detail finer than the cameras' pixels would shimmer.
        shrunk = cv2.resize(picture, (2 * radius,) * 2, interpolation=cv2.INTER_AREA)
        textures.append(cv2.resize(shrunk, (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC).clip(0, 1))
    return np.ascontiguousarray(np.moveaxis(np.array(textures), -1, 0), np.float32)


def _swelling(shake: _Shake) -> Array:
    """Return the sizes, frequencies and phases of steady swings, whose sum swells and fades once a period."""
    sizes, hertz, peak, brevity = shake
    shares = [comb(2 * brevity, count) / 4**brevity for count in range(2 * brevity + 1)]
    swings, beats = np.zeros((3, len(shares), len(_PLACES), POSE)), np.arange(-brevity, brevity + 1) / PERIOD
    swings[0, ..., :3] = np.multiply.outer(shares, np.outer(_REACHES, sizes))
    swings[1, ..., :3] = np.add.outer(beats, hertz)[:, None]
    swings[2, ..., :3] = np.add.outer(-2 * np.pi * beats * peak, (0, 1, 2))[:, None]
    return swings


def _paths() -> Paths:
    start, still = np.zeros((2, len(_PLACES), POSE))
    start[:, :2] = _PLACES
    swing, frequency, phase = np.concatenate(list(map(_swelling, _SHAKES)), axis=1)
    return Paths(start, still, swing, frequency, phase, still, still)


def gallery() -> Rig:
    """Return the demo's cameras, which share their pixels."""
    middle, colours = (_SIDE - 1) / 2, _colours()
    looks = [
        (layer, BOX if layer else -1, radius, radius, 1, 1, middle / radius, middle, middle, 0.1, 0.85)
        for layer, radius in enumerate(_RADII)
    ]
    tints = np.ones((len(looks), 3))
    scene = Scene(_SIZE, colours.mean(axis=0), np.array(looks, LOOK), _paths(), tints, colours=colours)
    return Rig(scene, EventSensor(threshold=0.3), FrameSensor(exposure=EXPOSURE), np.random.default_rng(0))
