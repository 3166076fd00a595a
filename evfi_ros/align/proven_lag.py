"""The lag and polarity to use: those that intervals have borne out after others suggested them."""

from __future__ import annotations

from collections import deque

import numpy as np

from evfi_ros.align.timing import (
    CLEAR_GAIN,
    LAGS,
    LEAST_MATCH,
    SLIGHT_GAIN,
    LagEstimate,
    is_only_answer,
    is_usual,
    lag_index,
    likelihood_at,
    likelihoods,
)
from evfi_ros.items import MILLISECOND, Array

_USUAL_DELAY = 5 * MILLISECOND
_LEAST_DELAY, _STEADY = 3 * MILLISECOND, 6 * MILLISECOND
_FEWEST_VOTES, _MOST_VOTES = 2, 6  # One more is needed for a lag that may vary.
_EXPLAINED = 0.75  # Of what each interval's own best lag would gain.
_MOST_DISTRUST = 16


class ProvenLag:
    """Goes back to no lag whenever that is clearly better, and then wants more proof.

    A sensor with no delay seems late too, by the time that a pixel takes to reach its threshold, which varies with
    the motion. Waiting that long helps a prediction. Between keyframes only a `steady` delay is worth taking out.

    Attributes:
        match: The latest interval's correlation at the lag in use.
    """

    def __init__(self, lag: int = 0, *, steady: bool) -> None:
        self.lag, self.inverted, self.match = lag, False, 0.0
        self.estimate = LagEstimate(lag=lag)
        self._wants_steady, self._distrust = steady, 1
        self._votes: deque[Array] = deque(maxlen=_MOST_VOTES)  # The latest intervals' likelihoods.
        self._for_change = self._for_none = 0.0  # Log likelihoods, summed since they were last zero.

    @property
    def is_in_doubt(self) -> bool:
        estimate = self.estimate
        differs = abs(estimate.lag - self.lag) > 2 * MILLISECOND or estimate.inverted != self.inverted
        return (differs and self._is_eligible(estimate.lag, estimate.inverted)) or self._for_none > SLIGHT_GAIN

    def try_usual_delay(self, correlation: Array) -> None:
        """Take the delay that most sensors have, which needs no interval to suggest it, if this one bears it out."""
        fresh = likelihoods(correlation)
        gain = likelihood_at(fresh, _USUAL_DELAY, False) - likelihood_at(fresh, 0, False)
        if gain > CLEAR_GAIN / 2 and is_usual(LAGS[fresh[0].argmax()]) and correlation.max() > 2 * LEAST_MATCH:
            self.lag = self.estimate.lag = _USUAL_DELAY

    def add(self, correlation: Array) -> None:
        fresh, lag, inverted = likelihoods(correlation), self.estimate.lag, self.estimate.inverted
        if correlation.max() >= LEAST_MATCH:
            self._votes.append(fresh[0])
        self.estimate.add(correlation)
        present, is_slight = likelihood_at(fresh, self.lag, self.inverted), self._is_slight(lag, inverted)
        self._for_none = max(self._for_none + likelihood_at(fresh, 0, False) - present, 0)
        gain = likelihood_at(fresh, lag, inverted) - present
        if gain < 0 or is_slight or is_only_answer(fresh, int(inverted), lag_index(lag)):
            self._for_change = max(self._for_change + gain, 0)
        is_proven = self._for_change > (SLIGHT_GAIN if is_slight else CLEAR_GAIN) * self._distrust
        if is_proven and self.estimate.is_unique and self._is_eligible(lag, inverted):
            self.lag, self.inverted, self._for_change = lag, inverted, 0.0
            self._for_none = max(likelihood_at(fresh, 0, False) - likelihood_at(fresh, lag, inverted), 0)
        if self._for_none > CLEAR_GAIN:
            self.lag, self.inverted, self._for_change, self._for_none = 0, False, 0.0, 0.0
            self.estimate, self._distrust = LagEstimate(), min(2 * self._distrust, _MOST_DISTRUST)
            self.estimate.add(correlation)
        self.match = float(np.interp(self.lag, LAGS, -correlation if self.inverted else correlation))

    def _is_slight(self, lag: int, inverted: bool) -> bool:
        return inverted == self.inverted and is_usual(lag) and is_usual(self.lag)

    def _is_eligible(self, lag: int, inverted: bool) -> bool:
        """Return whether the intervals agree well enough on a first slight lag."""
        if self.lag or not self._is_slight(lag, inverted):
            return True
        if len(self._votes) < _FEWEST_VOTES + (not self._wants_steady):
            return False
        gains = np.array([vote - vote[lag_index(0)] for vote in self._votes])
        if self._wants_steady:
            best = LAGS[gains.argmax(axis=1)]
            return bool(best.min() >= max(_LEAST_DELAY, best.max() - _STEADY))
        return bool(gains[:, lag_index(lag)].sum() > _EXPLAINED * gains.max(axis=1).sum())
