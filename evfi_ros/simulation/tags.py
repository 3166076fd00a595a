"""A board of AprilTags before a shaking camera, and the detector that looks for them."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any

import cv2
import numpy as np

from evfi_ros.errors import EvfiError
from evfi_ros.items import Array, Size
from evfi_ros.simulation.scene import LOOK, Scene
from evfi_ros.simulation.showcase import showcase_scene
from evfi_ros.simulation.textures import TEXTURE_SIDE

TAGS = 4
_TAG_SIDE, _PLACES = 80, (38, 138)  # In the board's texture.
_BOX = 1  # Of the outlines.


@cache
def _family() -> Any:
    if not hasattr(getattr(cv2, "aruco", None), "ArucoDetector"):
        raise EvfiError(f"AprilTags need OpenCV 4.7 or later, and this is {cv2.__version__}")
    return cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_APRILTAG_36h11)


def tag_scene(size: Size, seed: int = 0) -> Scene:
    """Return the demo's backdrop under a fast shake, with a board in front that swings a little on its own."""
    board = np.ones((TEXTURE_SIDE, TEXTURE_SIDE), np.float32)
    for tag in range(TAGS):
        top, left = _PLACES[tag // 2], _PLACES[tag % 2]
        board[top : top + _TAG_SIDE, left : left + _TAG_SIDE] = _family().generateImageMarker(tag, _TAG_SIDE) / 255
    scene = showcase_scene(size, seed, speed=2.5, shake=2, objects=1)
    looks, radius, middle = scene.looks.copy(), 0.24 * min(size), TEXTURE_SIDE / 2
    looks[1] = np.array((len(scene.textures), _BOX, radius, radius, 1, 1, 136 / radius, middle, middle, 0.2, 0.7), LOOK)
    paths = scene.paths
    for values in (paths.frequency, paths.swing_phase):
        values[:, 1] = values[:, 0]
    paths.swing[:, 1], paths.start[1] = 1.2 * paths.swing[:, 0], paths.start[0]
    textures = np.concatenate([scene.textures, cv2.GaussianBlur(board, (0, 0), 0.8)[None]])
    return replace(scene, textures=textures, looks=looks, tints=np.array([scene.tints[0], (1, 1, 1)]))


def find_tags(grey: Array) -> dict[int, Array]:
    """Return the corners of the board's tags that OpenCV's detector finds, with its defaults."""
    corners, numbers, _ = cv2.aruco.ArucoDetector(_family()).detectMarkers(grey)
    return {
        int(n): found[0] for found, n in zip(corners, np.ravel(numbers) if corners else (), strict=True) if n < TAGS
    }
