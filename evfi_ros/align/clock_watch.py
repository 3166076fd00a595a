"""Noticing clocks that no offset can line up."""

from __future__ import annotations

from collections import deque

from evfi_ros.items import SECOND

_SPAN = 2 * SECOND
_FAR = 2 * SECOND
_TOLERANCE = 0.25  # Only gross faults: topics also jitter against each other.


class ClockWatch:
    """Compares each keyframe's time with how far the events have got, both on the frames' clock."""

    def __init__(self) -> None:
        self._pairs: deque[tuple[int, int]] = deque()
        self.problem: str | None = None

    def forget(self) -> None:
        self._pairs.clear()
        self.problem = None

    def note(self, frame_t: int, event_t: int | None, arrival_speed: float | None) -> None:
        pairs = self._pairs
        if event_t is None or (pairs and event_t == pairs[-1][1]):
            return
        if pairs and not (0 < frame_t - pairs[-1][0] < _SPAN and event_t > pairs[-1][1]):
            pairs.clear()
        pairs.append((frame_t, event_t))
        while len(pairs) > 2 and frame_t - pairs[1][0] > _SPAN:
            pairs.popleft()
        frames_ran, events_ran = frame_t - pairs[0][0], event_t - pairs[0][1]
        speed = frames_ran / events_ran if frames_ran > _SPAN else 1
        self.problem = None
        if arrival_speed and abs(arrival_speed - 1) > _TOLERANCE:
            self.problem = (
                f"event packets' stamps run at {arrival_speed:.2f} times the sensor's clock, so no offset fits them: "
                "a RAW file must be played at real speed"
            )
        elif abs(speed - 1) > _TOLERANCE:
            self.problem = f"frame stamps run at {speed:.2f} times the speed of event times"
            if abs(speed - 2) < _TOLERANCE:
                self.problem += ": libcaer_driver does that before version 1.5.4, so upgrade it"
            else:
                self.problem += ": check the unit of each driver's stamps, and that both use the same use_sim_time"
        elif abs(frame_t - event_t) > _FAR and len(pairs) > 2:
            self.problem = (
                f"frames and events do not overlap in time; if they were recorded together, set "
                f"time_offset to about {(frame_t - event_t) / SECOND:+.2f} more, or clock to fitted"
            )
