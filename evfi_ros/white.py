"""The value of full brightness. Many cameras put 10, 12 or 14 bits in 16, and no message says so."""

from __future__ import annotations

import logging
from collections.abc import Iterable

import cv2
import numpy as np

from evfi_ros.items import Array, Frame, Item

_log = logging.getLogger(__name__)
_WHITES = tuple((1 << bits) - 1 for bits in (10, 12, 14, 16))


class White:
    """Unless it is `given`, the least that holds every picture so far. It never falls, so nothing flickers."""

    def __init__(self, given: int | None = None) -> None:
        self._given, self._found, self._warned = given, _WHITES[0], False

    def of(self, image: Array) -> int:
        most = int(np.iinfo(image.dtype).max)
        if self._given:
            if self._given < most and not self._warned and (brightest := int(image.max())) > self._given:
                self._warned = True
                _log.warning("the pictures reach %d, so made frames are clipped at white=%d", brightest, self._given)
            return min(self._given, most)
        if self._found < most:
            brightest = max(int(image.max()), self._found)
            self._found = next(white for white in _WHITES if white >= brightest)
        return min(self._found, most)


def white_throughout(items: Iterable[Item]) -> int | None:
    """Return one white for a whole 16-bit recording, whose start may be dark. Reads no further than it must."""
    white, found = White(), None
    for image in (item.image for item in items if isinstance(item, Frame)):
        if image.dtype == np.uint8:
            return None
        if (found := white.of(image)) == _WHITES[-1]:
            break
    return found


def eight_bits(image: Array, white: int) -> Array:
    return image if white == 255 and image.dtype == np.uint8 else cv2.convertScaleAbs(image, alpha=255 / white)
