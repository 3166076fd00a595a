"""Scoring a calibration: the frames' change is moved to the sensor's pixels, which is cheaper than moving events."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np

from evfi_ros.align.evidence import LIVELY, Evidence
from evfi_ros.align.geometry import Calibration
from evfi_ros.align.local import STEADY_DEPTH, LocalSearch
from evfi_ros.align.search import band
from evfi_ros.align.timing import LAGS, correlations_with, working_cell
from evfi_ros.items import Array, Size

_OTHER_SURFACE = 1.5  # Frame cells.
_PEAK_RADIUS = 0.1  # Of the picture's side.
_RIVAL = 0.7  # Of the peak's height.


class SensorGrid:
    def __init__(self, calibration: Calibration, event_size: Size, frame_size: Size) -> None:
        self.calibration, self._event_size = calibration, event_size
        self._search = LocalSearch(calibration, event_size, frame_size)
        self._cell, self._frame_cell, self._places = self._search.cell, self._search.frame_cell, self._search.places
        self._moves = deque[Array](maxlen=STEADY_DEPTH)

    def follow_depth(self, evidence: Evidence, lag: float) -> None:
        """In one interval a lag looks like another depth. Over several, as the motion turns, it does not."""
        if self._search.has_baseline and evidence.liveliness >= LIVELY:
            move = self._search.main_surface(evidence, lag)
            if self._moves and np.abs(move - self._moves[-1]).mean() > _OTHER_SURFACE:
                self._moves.clear()
            self._moves.append(move)
            self._places = self._search.places + sum(self._moves) / np.float32(len(self._moves))

    def _change(self, evidence: Evidence) -> tuple[Array, Array]:
        change, usable = evidence.change(self._frame_cell)
        usable = cv2.remap(usable.view(np.uint8), self._places, None, cv2.INTER_NEAREST).view(bool)
        change = cv2.remap(change, self._places, None, cv2.INTER_LINEAR) * usable
        return -change if self.calibration.inverted else change, usable

    def correlations(self, evidence: Evidence, lags: Array = LAGS) -> Array:
        """Return, for each lag, how well the sensor's own events match the frames' change: from -1 to 1."""
        return correlations_with(evidence, *self._change(evidence), self._cell, lags)

    def is_only_fit(self, evidence: Sequence[Evidence], lag: float) -> bool:
        """Return whether the events match nowhere else in the picture."""
        pairs = [(*self._change(each), each.sums(lag, self._event_size, self._cell)) for each in evidence]
        return _has_one_peak([(change, sums * usable) for change, usable, sums in pairs])


def is_distinctive(evidence: Evidence) -> bool:
    """Return whether the frames' change could fix a registration. That of stripes or of one edge could not."""
    change = evidence.change(working_cell(evidence.frame_size))[0]
    return _has_one_peak([(change, change)])


def _has_one_peak(pairs: Sequence[tuple[Array, Array]]) -> bool:
    """Return whether the two maps of each pair match as they lie, and clearly less at any shift or sign."""
    height, width = pairs[0][0].shape
    shape = [cv2.getOptimalDFTSize(3 * side // 2) for side in (height, width)]
    spectra = [[np.fft.rfft2(band(each, 0.7), shape) for each in pair] for pair in pairs]
    matches = np.fft.irfft2(sum(a * b.conj() for a, b in spectra), shape)
    rows, columns = (np.arange(-(radius := round(_PEAK_RADIUS * side)), radius + 1) for side in (height, width))
    peak = matches[0, 0]
    matches[np.ix_(rows, columns)] = 0
    return bool(np.abs(matches).max() < _RIVAL * peak)
