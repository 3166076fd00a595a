"""Clocks of 32 bits, which start again after 71 minutes."""

from __future__ import annotations

import numpy as np

from evfi_ros.items import Array


class Unwrapper:
    """Adds the periods that have passed to consecutive batches of times, in place."""

    def __init__(self, period: int) -> None:
        self._period, self._passed, self._last = period, 0, 0

    def __call__(self, t: Array) -> None:
        if not len(t):
            return
        last, half = int(t[-1]), self._period // 2
        if min(int(t[0]) - self._last, last - int(t[0])) < -half:
            t += self._passed + self._period * np.cumsum(np.diff(t, prepend=self._last) < -half)
            self._passed = int(t[-1]) - last
        elif self._passed:
            t += self._passed
        self._last = last
