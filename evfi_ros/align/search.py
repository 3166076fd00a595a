"""A first guess at where the event sensor's picture lies in the frames: any mirroring, scale and shift."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import cv2
import numpy as np

from evfi_ros.align.evidence import Evidence
from evfi_ros.items import Array, Size

_WORKING_WIDTH = 64  # Of the longer side.
_COVERAGES = np.geomspace(0.3, 2.4, 33)  # The event sensor's field of view, with the frames' as 1.


def cell_matrix(cell: float) -> Array:
    """Return the homography from cells of that many pixels to pixels."""
    return np.array([[cell, 0, (cell - 1) / 2], [0, cell, (cell - 1) / 2], [0, 0, 1]])


def band(maps: Array, fine: float) -> Array:
    """Keep the detail that both cameras see alike: neither noise nor slow changes of lighting."""
    return np.asarray(cv2.GaussianBlur(maps, (0, 0), fine) - 0.9 * cv2.GaussianBlur(maps, (0, 0), 5 * fine))


def _levelled(maps: Array) -> Array:
    """Let every moving edge count about the same."""
    passed = band(maps, 0.7)
    return np.asarray(np.tanh(passed / (1.5 * passed.std() + 1e-9)))


def guesses(evidence: Sequence[Evidence], event_size: Size, lag: float, count: int) -> list[tuple[float, Array]]:
    """Return the best few homographies from event pixels to frame pixels, each with its significance."""
    cell = max(round(max(evidence[0].frame_size) / _WORKING_WIDTH), 1)
    changes = np.array([_levelled(each.change(cell)[0]) for each in evidence])
    event_cell = max(max(event_size) // (3 * _WORKING_WIDTH), 1)
    sums = [each.sums(lag, event_size, event_cell) for each in evidence]
    height, width = changes.shape[1:]
    found = []
    for coverage in _COVERAGES:
        across = max(round(coverage * width), 1)
        down = max(round(across * sums[0].shape[0] / sums[0].shape[1]), 1)
        seen = np.array([_levelled(cv2.resize(each, (across, down), interpolation=cv2.INTER_AREA)) for each in sums])
        shape = [cv2.getOptimalDFTSize(a + b) for a, b in ((height, down), (width, across))]
        spectrum, energy = np.fft.rfft2(changes, shape), np.fft.rfft2((changes**2).mean(axis=0), shape)
        scaled = np.diag([across / sums[0].shape[1], down / sums[0].shape[0], 1])
        scaled[:2, 2] = (scaled.diagonal()[:2] - 1) / 2
        for flip_x, flip_y in itertools.product((1, -1), repeat=2):
            view = seen[:, ::flip_y, ::flip_x]
            product = np.fft.irfft2((spectrum * np.fft.rfft2(view, shape).conj()).sum(axis=0), shape)
            spread = np.fft.irfft2(energy * np.fft.rfft2((view**2).sum(axis=0), shape).conj(), shape)
            significance = np.abs(product) / np.sqrt(np.maximum(spread, 0) + 0.02 * spread.max() + 1e-6)
            y, x = divmod(int(significance.argmax()), shape[1])
            shift_x = (x if x < width else x - shape[1]) + (across - 1) * (flip_x < 0)
            shift_y = (y if y < height else y - shape[0]) + (down - 1) * (flip_y < 0)
            placed = np.array([[flip_x, 0, shift_x], [0, flip_y, shift_y], [0, 0, 1]])
            homography = cell_matrix(cell) @ placed @ scaled @ np.linalg.inv(cell_matrix(event_cell))
            found.append((float(significance.max()), homography))
    return sorted(found, key=lambda guess: -guess[0])[:count]
