"""Hardware triggers, matched to frames by time, so that a lost trigger or frame does no harm."""

from __future__ import annotations

from collections import deque
from statistics import median_low

import numpy as np

from evfi_ros.items import MILLISECOND, SECOND, TRIGGER, Array

_MOST_EDGES = 100_000
_MEMORY = 15  # Frames.
_EARLY = 2 * MILLISECOND  # By how much a stamp may seem to come before its own trigger.
_RATE_TOLERANCE = 0.2


class Triggers:
    """Finds the pulse that belongs to each frame.

    Args:
        channel: The input to listen to, or None for the one that fires at the frames' rate.
        edge: `rising`, `falling`, or `both` for the middle of the pulse.

    Attributes:
        width: Of the pulse that `match` has just found, if both its edges are known.
    """

    def __init__(self, channel: int | None, edge: str) -> None:
        self._channel, self._edge = channel, edge
        self.restart()

    def restart(self) -> None:
        self._edges: deque[tuple[int, int, int]] = deque(maxlen=_MOST_EDGES)
        self._frames: deque[int] = deque(maxlen=_MEMORY)
        self._latencies: deque[int] = deque(maxlen=_MEMORY)
        self.in_use, self.width = False, 0

    @property
    def patience(self) -> int:
        return _EARLY if self._edges else 0

    def observe(self, triggers: Array) -> None:
        self._edges.extend(edge for edge in triggers.tolist() if self._channel in (None, edge[2]))

    def match(self, estimate: int, *, forced: bool) -> int:
        """Return the sensor time of the frame whose stamp lies at about `estimate`.

        Unless `forced`, pulses at another rate than the frames', such as an IMU's, are ignored.
        """
        self._frames.append(estimate)
        self.width = 0
        while self._edges and self._edges[0][0] < self._frames[0] - SECOND:
            self._edges.popleft()
        if not self._edges or len(self._frames) < 2:
            self.in_use = False
            return estimate
        period = float(np.median(np.diff(self._frames)))
        edges = np.sort(np.array([edge for edge in self._edges if edge[0] <= estimate + _EARLY], TRIGGER))
        trains = [
            pulses(edges[edges["channel"] == each], self._edge, estimate + _EARLY)
            for each in np.unique(edges["channel"])
        ]
        misfits = [abs(np.median(np.diff(train)) - period) if len(train) > 1 else np.inf for train, _ in trains]
        if not trains or (min(misfits) > _RATE_TOLERANCE * period and not forced):
            self.in_use = False
            return estimate
        train, widths = trains[int(np.argmin(misfits))]
        if not len(train):
            return estimate
        # A stamp follows its exposure, by about the same time as before.
        expected = estimate - median_low(self._latencies) if self._latencies else int(train[-1])
        nearest = int(train[np.abs(train - expected).argmin()])
        if abs(nearest - expected) > period / 2 or (not self._latencies and estimate - nearest > period):
            return expected if self._latencies else estimate
        self._latencies.append(estimate - nearest)
        self.in_use, self.width = True, int(widths[np.searchsorted(train, nearest)])
        return nearest


def pulses(edges: Array, edge: str, now: int | None = None) -> tuple[Array, Array]:
    """Return the times of one channel's pulses, and their widths, which are 0 unless both edges are used.

    A pulse that has yet to end counts too, if by `now` it is half as long as the one before.
    """
    t, rising = edges["t"], edges["edge"] == 1
    high, low = (np.flatnonzero((rising[:-1] == level) & (rising[1:] != level)) for level in (True, False))
    if edge != "both" or not (len(high) or len(low)):
        t = t if edge == "both" else t[rising == (edge == "rising")]
        return t, np.zeros_like(t)
    # The strobe may be active high or low: the pulse is the shorter phase.
    widths = np.diff(t)
    starts = min((phase for phase in (high, low) if len(phase)), key=lambda phase: float(np.median(widths[phase])))
    starts = starts[widths[starts] <= 2 * np.median(widths[starts]) + _EARLY]  # Longer ones have lost two edges.
    begun, widths = t[starts], widths[starts]
    if now is not None and rising[-1] == rising[starts[-1]] and t[-1] + widths[-1] // 2 <= now:
        begun, widths = np.r_[begun, t[-1]], np.r_[widths, widths[-1]]
    return begun + widths // 2, widths
