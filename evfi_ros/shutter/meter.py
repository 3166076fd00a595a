"""Measuring the exposure, the readout and the camera's response from one pair of frames after another."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from evfi_ros.items import Array
from evfi_ros.shutter.integral import LEAST_MATCH, Response
from evfi_ros.shutter.patches import Patches
from evfi_ros.shutter.response_fit import ResponseFit
from evfi_ros.shutter.search import EXPOSURES, LAGS, READOUTS, fits
from evfi_ros.shutter.timing import Shutter

_QUICK, _SLOW = 0.55, 0.9  # The memory for each pair: of the exposure, which a camera may change, and of the rest.
_CLEAR_GAIN = 0.08  # In log likelihood for each pair, of a rolling shutter over a global one.
_SLIGHT_GAIN = 0.015  # Likewise of an exposure over none, which matters less if it is wrong.
_TELLING = 0.1  # Likewise, between the best exposure and the worst.
_LIVELY = 0.1  # A change in the log of the levels that no noise makes.
_ODD_INTERVAL = 1.3  # Times the usual one: a frame was dropped, or the rate has changed.
_SEARCH_BIAS = 0.25  # Of the exposure: the most by which the search's lag can be off.


def _peak(scores: Array, candidates: Array) -> float:
    best = int(scores.argmax())
    if not 0 < best < len(scores) - 1:
        return float(candidates[best])
    before, at, after = scores[best - 1 : best + 2]
    return float(
        candidates[best] + (candidates[1] - candidates[0]) * (after - before) / (2 * (2 * at - before - after) + 1e-12)
    )


def _nearest(candidates: Array, value: float) -> int:
    return int(np.abs(candidates - value).argmin())


class ShutterMeter:
    """Gathers the evidence.

    Attributes:
        shutter: As measured.
        response: As measured.
        pairs: How many had enough motion, and events that fit it.
        responses: How many of those the response is fitted to.
    """

    def __init__(self) -> None:
        self.shutter, self.response, self.pairs, self.responses = Shutter(), Response(), 0, 0
        self._fit, self._interval, self._odd = ResponseFit(), 0, 0
        self._explained = self._changed = self._rough_lag = 0.0
        self._begin()

    def _begin(self) -> None:
        self._by_exposure, self._by_readout = np.zeros((len(READOUTS), len(EXPOSURES))), np.zeros(len(READOUTS))
        self._weight = self._lag_weight = 0.0

    def shift(self, step: int) -> None:
        """Take note that the alignment's own lag has grown by `step`."""
        if self.pairs:
            self._fit.shift(step)
            self._rough_lag -= step
            self.shutter = replace(self.shutter, lag=self.shutter.lag - step)

    def rules_out(self, exposure: int) -> bool:
        """Return whether the frames clearly show another exposure."""
        if not self._weight:
            return False
        scores = self._by_exposure[_nearest(READOUTS, self.shutter.readout / self._interval)]
        return bool(scores.max() - np.interp(exposure / self._interval, EXPOSURES, scores) > 2 * _TELLING)

    def add(
        self, patches: Patches, exposures: tuple[int | None, int | None], readout: int | None, *, responds: bool = True
    ) -> None:
        """Take a pair of frames, with what is known of their shutter. Fitting the response is the slower half."""
        interval = patches.times[1] - patches.times[0]
        self._odd = 0 if 1 / _ODD_INTERVAL < interval / max(self._interval, 1) < _ODD_INTERVAL else self._odd + 1
        if self._odd > 2 * bool(self._weight):
            self._interval, self._odd = interval, 0
            self._begin()
        matches = np.clip(fits(patches), 0, 0.995)
        changed = float(np.square(patches.change(Response.dark)).mean())
        # A still scene says nothing against the events.
        weight = (1 - _QUICK) * changed**2 / (changed**2 + _LIVELY**4)
        self._changed += weight * (1 - self._changed)
        self._explained += weight * (matches.max() ** 2 - self._explained)
        if matches.max() >= LEAST_MATCH and not self._odd:
            self.pairs += 1
            self._time(-np.log1p(-(matches**2)), exposures[1], readout)
            if responds:
                self._fit.add(
                    patches, [self.shutter if x is None else replace(self.shutter, exposure=x) for x in exposures]
                )
                self.responses += 1
                self._settle_lag()
        self.response = replace(self._fit.response, match=float(np.sqrt(self._explained / (self._changed + 1e-30))))

    def _time(self, scores: Array, exposure: int | None, readout: int | None) -> None:
        interval, at_best_lag = self._interval, scores.max(axis=1)
        known = slice(None) if exposure is None else [_nearest(EXPOSURES, exposure / interval)]
        self._by_readout = _SLOW * self._by_readout + at_best_lag[:, known].max(axis=1)
        # Slow motion shows no exposure, and must not wipe out the one that is known.
        telling = min(float(np.ptp(at_best_lag[self._by_readout.argmax()])) / _TELLING, 1)
        self._by_exposure = min(_QUICK**telling, _SLOW) * self._by_exposure + at_best_lag
        self._weight = _SLOW * self._weight + 1
        if readout is None:
            gain = self._by_readout.max() - self._by_readout[len(READOUTS) // 2]
            is_rolling = gain > _CLEAR_GAIN * (self._weight + 3) * (0.5 if self.shutter.readout else 1)
            readout = round(_peak(self._by_readout, READOUTS) * interval) if is_rolling else 0
        row = _nearest(READOUTS, readout / interval)
        if exposure is None:
            by_exposure = self._by_exposure[row]
            is_blurred = by_exposure.max() - by_exposure[0] > _SLIGHT_GAIN / (1 - _QUICK)
            exposure = round(_peak(by_exposure, EXPOSURES) * interval) if is_blurred else 0
        by_lag = scores[row, :, _nearest(EXPOSURES, exposure / interval)]
        sharpness = float(np.ptp(by_lag)) ** 2 + 1e-6
        self._lag_weight = _SLOW * self._lag_weight + sharpness
        self._rough_lag += (_peak(by_lag, LAGS) * interval - self._rough_lag) * sharpness / self._lag_weight
        self.shutter = Shutter(exposure, readout, round(self._rough_lag))
        if self.responses:
            self._settle_lag()

    def _settle_lag(self) -> None:
        room = _SEARCH_BIAS * self.shutter.exposure
        lag = np.clip(self._fit.lag, self._rough_lag - room, self._rough_lag + room)
        self.shutter = replace(self.shutter, lag=round(lag))
