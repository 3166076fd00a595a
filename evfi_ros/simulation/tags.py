"""A board of AprilTags before a shaking camera, and the detector that looks for them."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from evfi_ros.items import Array, Size
from evfi_ros.simulation.scene import LOOK, Scene
from evfi_ros.simulation.showcase import showcase_scene
from evfi_ros.simulation.textures import TEXTURE_SIDE

TAGS = 4
_FAMILY = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_APRILTAG_36h11)
_TAG_SIDE, _PLACES = 80, (38, 138)  # In the board's texture.
BOX = 1  # Of the outlines.


def tag_board() -> Array:
    """Return a texture with the first `TAGS` tags."""
    board = np.ones((TEXTURE_SIDE, TEXTURE_SIDE), np.float32)
    for tag in range(TAGS):
        top, left = _PLACES[tag // 2], _PLACES[tag % 2]
        board[top : top + _TAG_SIDE, left : left + _TAG_SIDE] = _FAMILY.generateImageMarker(tag, _TAG_SIDE) / 255
    return cv2.GaussianBlur(board, (0, 0), 0.8)


def tag_scene(size: Size, seed: int = 0) -> Scene:
    """Return the showcase's backdrop under a fast shake, with a board in front that swings a little on its own."""
    scene = showcase_scene(size, seed, speed=2.5, shake=2, objects=1)
    looks, radius, middle = scene.looks.copy(), 0.24 * min(size), TEXTURE_SIDE / 2
    looks[1] = np.array((len(scene.textures), BOX, radius, radius, 1, 1, 136 / radius, middle, middle, 0.2, 0.7), LOOK)
    paths = scene.paths
    for values in (paths.frequency, paths.swing_phase):
        values[:, 1] = values[:, 0]
    paths.swing[:, 1], paths.start[1] = 1.2 * paths.swing[:, 0], paths.start[0]
    textures = np.concatenate([scene.textures, tag_board()[None]])
    return replace(scene, textures=textures, looks=looks, tints=np.array([scene.tints[0], (1, 1, 1)]))


def find_tags(grey: Array, count: int | None = TAGS) -> dict[int, Array]:
    """Return the corners of the tags that OpenCV's detector finds with its defaults: of the first `count`, or all."""
    corners, numbers, _ = cv2.aruco.ArucoDetector(_FAMILY).detectMarkers(grey)
    found = zip(np.ravel(numbers).tolist() if corners else (), corners, strict=True)
    return {number: each[0] for number, each in found if count is None or number < count}
