"""Scoring a calibration: the frames' change is moved to the sensor's pixels, which is cheaper than moving events."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from evfi_ros.align.evidence import Evidence
from evfi_ros.align.geometry import Calibration, pixel_centres, transform
from evfi_ros.align.search import band, cell_matrix
from evfi_ros.align.timing import LAGS, correlations_with, working_cell
from evfi_ros.items import Array, Size

_PEAK_RADIUS = 0.1  # Of the picture's side.
_RIVAL = 0.7  # Of the peak's height.


class SensorGrid:
    def __init__(self, calibration: Calibration, event_size: Size, frame_size: Size) -> None:
        self.calibration, self._event_size = calibration, event_size
        self._cell, self._frame_cell = working_cell(event_size), working_cell(frame_size)
        width, height = (max(side // self._cell, 1) for side in event_size)
        in_frame = calibration.frame_pixels(transform(cell_matrix(self._cell), pixel_centres((width, height))))
        places = transform(np.linalg.inv(cell_matrix(self._frame_cell)), in_frame)
        self._places = places.clip(-2, 2**14).reshape(height, width, 2).astype(np.float32)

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
