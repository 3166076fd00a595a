"""Small patches of events, and where each matches the frames' change: points to fit a rig to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from evfi_ros.align.evidence import Evidence
from evfi_ros.align.geometry import transform
from evfi_ros.align.local import LocalSearch
from evfi_ros.align.search import band, cell_matrix
from evfi_ros.items import Array
from evfi_ros.shutter.timing import Shutter

_HALF = 9  # Cells from a patch's middle to its edge.
_LEAST_MATCH = 0.55
_RIVAL = 0.85  # Of a patch's best match, two cells or more away from it. Along a straight edge there is always one.
_FAINT = 0.3  # Of the sums' deviation.


class Matches(NamedTuple):
    """N x 2 points each, in pixels, and the number of patches that had events."""

    in_events: Array
    in_frame: Array
    tried: int


def _peak(scores: Array) -> Array | None:
    _, best, _, (x, y) = cv2.minMaxLoc(scores)
    if best < _LEAST_MATCH or not (0 < x < scores.shape[1] - 1 and 0 < y < scores.shape[0] - 1):
        return None
    lines = np.array([scores[y, x - 1 : x + 2], scores[y - 1 : y + 2, x]])
    scores[y - 1 : y + 2, x - 1 : x + 2] = 0
    if scores.max() > _RIVAL * best:
        return None
    return np.asarray((x, y) + (lines[:, 2] - lines[:, 0]) / (2 * (2 * best - lines[:, 0] - lines[:, 2]) + 1e-9))


def find_matches(
    search: LocalSearch, evidence: Sequence[Evidence], lag: float, shutter: Shutter, reach: int
) -> Matches:
    """Look that many cells around where the search's calibration puts each patch."""
    found, tried, side = [], 0, 2 * _HALF + 1
    for number, each in enumerate(evidence):
        change = each.change(search.frame_cell)[0]
        in_view = cv2.remap(np.ones_like(change), search.places, None, cv2.INTER_NEAREST)
        seen = band(cv2.remap(change, search.places, None, cv2.INTER_LINEAR), 0.7)
        seen, sums = np.pad(seen, reach), band(search.sums(each, lag, shutter), 0.7)
        faint, first = _FAINT * sums.std(), (number * 5 % _HALF, number * 7 % _HALF)
        for top in range(first[0], len(sums) - side + 1, 3 * _HALF // 2):
            for left in range(first[1], sums.shape[1] - side + 1, 3 * _HALF // 2):
                patch = sums[top : top + side, left : left + side]
                if in_view[top + _HALF, left + _HALF] and patch.std() > faint:
                    around, tried = seen[top : top + side + 2 * reach, left : left + side + 2 * reach], tried + 1
                    if (peak := _peak(cv2.matchTemplate(around, patch, cv2.TM_CCOEFF_NORMED))) is not None:
                        found.append([left + _HALF, top + _HALF, *np.add(peak, (left, top)) + _HALF - reach])
    if not found:
        return Matches(np.zeros((0, 2)), np.zeros((0, 2)), tried)
    own, moved = (transform(cell_matrix(search.cell), points) for points in np.split(np.array(found), 2, axis=1))
    return Matches(own, search.calibration.frame_pixels(moved), tried)
