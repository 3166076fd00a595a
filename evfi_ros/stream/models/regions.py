"""The parts of a `pair` of grey keyframes in which events say something about the frames between them."""

from __future__ import annotations

import cv2
import numpy as np

from evfi_ros.items import Array

_NEAR = (33, 33)  # Working pixels.
_WHITE = 0.98
_MOSTLY = 0.75
_MUCH = 0.25


def changed(pair: Array) -> Array:
    """Return the pixels near which the keyframes differ by more than noise."""
    change = cv2.absdiff(*(cv2.blur(picture, (5, 5)) for picture in pair))
    return cv2.dilate((change > 2 / 255 + 0.02 * pair.mean()).view(np.uint8), np.ones(_NEAR, np.uint8))


def hides_detail(pair: Array, counts: Array) -> bool:
    """Return whether much of the change that events count lies where both keyframes are overexposed.

    Something dark that crosses a white sky does not count, because its darker and brighter events cancel.
    """
    darker, brighter = counts[:, ::4, ::4]
    change = np.abs(brighter - darker)
    return bool(change[pair[:, ::4, ::4].min(axis=0) > _WHITE].sum() > _MUCH * change.sum())


def well_exposed(pair: Array) -> Array:
    """Return the pixels whose surroundings are not mostly overexposed."""
    return cv2.blur((pair.max(axis=0) > _WHITE).astype(np.float32), _NEAR) < _MOSTLY
