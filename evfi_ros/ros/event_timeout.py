"""Giving up on events that have not come: a still scene sends none."""

from __future__ import annotations

from collections import deque

from evfi_ros.items import SECOND
from evfi_ros.ros.pacer import KeyframeRate
from evfi_ros.stream.frame_order import LONGEST_INTERVAL

_IN_PREDICT = 0.03
_MOST_KEYFRAMES = 1000


class EventTimeout:
    """Turns the wall clock into the stamp before which no more events are waited for."""

    def __init__(self, seconds: float, rate: KeyframeRate, *, predicts: bool) -> None:
        self.seconds = min(seconds, _IN_PREDICT) if predicts else seconds
        self._rate, self._predicts = rate, predicts
        self._events_at = 0.0
        self._keyframes = deque[tuple[int, float]](maxlen=_MOST_KEYFRAMES)  # Stamps and arrivals.

    def note_events(self, arrival: float) -> None:
        self._events_at = arrival

    def note_keyframe(self, t: int, arrival: float) -> None:
        if self._keyframes and t < self._keyframes[-1][0]:
            self._keyframes.clear()
        self._keyframes.append((t, arrival))

    def has_camera_stopped(self, now: float) -> bool:
        newest = self._rate.newest
        return newest is not None and now - newest[1] > LONGEST_INTERVAL / SECOND * max(self._rate.slowness, 1)

    def silent_until(self, now: float, *, at_once: bool) -> int | None:
        """Return that stamp, if the events have been silent for long enough, or `at_once`."""
        keyframes, rate, wait = self._keyframes, self._rate, 0 if at_once else self.seconds
        if now - self._events_at < wait or not keyframes or now - keyframes[0][1] < wait:
            return None
        while len(keyframes) > 1 and now - keyframes[1][1] >= wait:
            keyframes.popleft()
        t, arrival = keyframes[0]
        # No further than the next keyframe is due: if that fails to come, a bag has been paused.
        elapsed = min((now - arrival - wait) / rate.slowness, 0.95 * rate.stamp_interval)
        return t + round(elapsed * SECOND) * self._predicts
