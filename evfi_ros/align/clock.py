"""From the frames' clock to the event sensor's."""

from __future__ import annotations

from bisect import bisect_left, bisect_right

from evfi_ros.align.triggers import Triggers
from evfi_ros.items import MILLISECOND, SECOND, Events

_WINDOW = 2 * SECOND  # At 200 ppm a clock drifts 0.4 ms in it.
_FEWEST_PACKETS = 8
_MOST_PACKETS = 200_000
_SAME_CLOCK = 20 * MILLISECOND  # A delay this small is transport, not an offset.
_STEP_BACK = 100 * MILLISECOND
_RATE_SPAN = SECOND


class Clock:
    """Recognises a shared clock, or fits the offset of a separate one and refines it with triggers.

    Args:
        choice: `auto`, `shared`, `fitted` or `trigger`.
        triggers: Matches hardware triggers to frames.
    """

    def __init__(self, choice: str, triggers: Triggers) -> None:
        self._choice, self._triggers = choice, triggers
        self._shared = None if choice == "auto" else choice == "shared"
        self._stamps: list[int] = []
        self._delays: list[int] = []
        self.offset = 0  # Frame time minus sensor time, at the last keyframe.

    @property
    def kind(self) -> str:
        if self._triggers.in_use:
            return "trigger"
        return "fitted" if self._shared is False or (self._stamps and not self._shared) else "shared"

    @property
    def pulse(self) -> int:
        """The nanoseconds for which the trigger of the last keyframe lasted, or 0."""
        return self._triggers.width

    @property
    def speed(self) -> float | None:
        """Return how fast the arrival stamps have lately run, with the sensor's clock as 1."""
        if not self._stamps:
            return None
        first = max(bisect_left(self._stamps, self._stamps[-1] - 5 * _RATE_SPAN) - 1, 0)
        elapsed = self._stamps[-1] - self._stamps[first]
        sensor_elapsed = elapsed - self._delays[-1] + self._delays[first]
        return elapsed / sensor_elapsed if sensor_elapsed > 0 and max(elapsed, sensor_elapsed) > _RATE_SPAN else None

    def restart(self) -> None:
        self._stamps, self._delays = [], []
        self._triggers.restart()

    def observe(self, events: Events) -> None:
        """Take note of a packet, sorted by time."""
        if events.triggers is not None and len(events.triggers) and self._choice in ("auto", "trigger"):
            self._triggers.observe(events.triggers)
        if events.stamp is None or not len(events):
            return
        if self._stamps and events.stamp < self._stamps[-1] - _STEP_BACK:
            self._stamps, self._delays = [], []
        self._stamps.append(max(events.stamp, self._stamps[-1]) if self._stamps else events.stamp)
        self._delays.append(events.stamp - int(events.t[0]))
        if len(self._stamps) > _MOST_PACKETS:
            self._forget(_MOST_PACKETS // 2)

    def recognise(self, frame_t: int, *, same_grid: bool) -> None:
        """Decide, once, whether frames are stamped by the event sensor's clock, as a DAVIS's are."""
        if self._shared is None and self._stamps:
            stamp, delay = self._stamps[-1], self._delays[-1]
            follows_events = abs(frame_t - (stamp - delay)) < abs(frame_t - stamp)
            self._shared = same_grid and (abs(delay) < _SAME_CLOCK or follows_events)

    def estimate(self, t: int) -> int:
        """Return the sensor time of `t`, by arrival times alone.

        Delay only ever adds, so the least is the best. Later packets are left out: the result then does not
        depend on which topic was ahead.
        """
        if self._shared or not self._stamps:
            return t
        start, end = self._window(t)
        return t - min(self._delays[start:end])

    def horizon(self, t: int) -> int:
        """Return the sensor time up to which events and triggers must be in, before `t` can be placed."""
        return self.estimate(t) + self._triggers.patience

    def place(self, t: int) -> int:
        """Return the sensor time of the keyframe at `t`. Call it once for each, in order."""
        placed = self._triggers.match(self.estimate(t), forced=self._choice == "trigger")
        self.offset = t - placed
        if (start := self._window(t - 5 * _RATE_SPAN)[0]) > len(self._stamps) // 2:
            self._forget(start)
        return placed

    def _window(self, t: int) -> tuple[int, int]:
        end = max(bisect_right(self._stamps, t), 1)
        return max(min(bisect_left(self._stamps, t - _WINDOW), end - _FEWEST_PACKETS), 0), end

    def _forget(self, count: int) -> None:
        del self._stamps[:count], self._delays[:count]
