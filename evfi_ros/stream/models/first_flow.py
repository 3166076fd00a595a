"""A first guess of the travel between two keyframes, by patch search, which reaches further than the network."""

from __future__ import annotations

import cv2
import numpy as np

from evfi_ros.align.geometry import pixel_grid
from evfi_ros.items import Array
from evfi_ros.networks.realtime.constants import CELL

_PATCH = 8  # The one size for which OpenCV has vector code.
# DIS takes its number of scales from the size. A smaller picture is padded, to be searched as far as a DAVIS's.
_LEAST_SIZE = (12 * _PATCH, 4 * _PATCH)
_CLEARLY_STILL = 0.6  # Of the mismatch after warping.
_EXPOSURE_STEP = 1.5  # A greater change of the mean brightness is the camera's, and would make the search random.
_NOISE = 1.0  # Grey levels.


def first_flow(pair: Array, *, predicts: bool) -> Array:
    """Return the travel (x, y) in working pixels for each cell: at the middle, or if it `predicts`, at the end."""
    height, width = pair.shape[1] // CELL, pair.shape[2] // CELL
    small = cv2.resize(pair.reshape(-1, pair.shape[2]), (width, 2 * height), interpolation=cv2.INTER_AREA)
    gain = (small[:height].mean() + 1e-4) / (small[height:].mean() + 1e-4)
    if not 1 / _EXPOSURE_STEP < gain < _EXPOSURE_STEP:
        small[height:] *= gain
    first, second = cv2.convertScaleAbs(small, alpha=255 / max(float(small.max()), 0.01)).reshape(2, height, width)
    source, target = (second, first) if predicts else (first, second)
    flow, grid = _search(source, target), pixel_grid(height, width)

    # Patches drag the still background along with what moves before it.
    moved, still = (
        cv2.blur(cv2.absdiff(source, other).astype(np.float32), (3, 3))
        for other in (_sample(target, grid + flow), target)
    )
    flow[still + _NOISE < _CLEARLY_STILL * moved] = 0
    travel = -CELL * flow if predicts else CELL * _sample(flow, grid - flow / 2)
    return np.ascontiguousarray(travel.transpose(2, 0, 1))


def _search(source: Array, target: Array) -> Array:
    search = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    search.setFinestScale(0)
    search.setPatchSize(_PATCH)
    search.setPatchStride(_PATCH // 2)
    search.setGradientDescentIterations(8)
    height, width = source.shape
    room = 0, max(_LEAST_SIZE[1] - height, 0), 0, max(_LEAST_SIZE[0] - width, 0)
    padded = (cv2.copyMakeBorder(picture, *room, cv2.BORDER_REPLICATE) for picture in (source, target))
    return np.ascontiguousarray(search.calc(*padded, None)[:height, :width])


def _sample(maps: Array, places: Array) -> Array:
    return cv2.remap(maps, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
