"""Doing less when the machine cannot keep up, and all of it again when it can. Times are seconds, passed in."""

from __future__ import annotations

from dataclasses import dataclass

_USABLE = 0.8  # Of the time between keyframes; the rest drains the backlog.
_MEMORY = 0.25  # Weight of the newest frame in the cost.
_FORGETTING = 1.0  # Seconds in which the cost halves while no frame is made, so that one is tried again.
_PAUSES = (4, 256)  # After a second frame that missed its deadline, in deadlines. They grow as that recurs,
_RECOVERED = 16  # until this many in a row have met it.
_LONGEST_PAUSE = 10.0
_WATCHED = 0.05  # Seconds over which the share of decoding is measured.
_EVENT_PAUSES = (1.0, 8.0)  # Seconds. They grow likewise.
_RECURRING = 3.0  # Seconds after a pause.
_SETTLING = 0.3  # Seconds in which a smaller working size must show its effect.
_CALM = 0.65  # Share of the time that is spent working, below which the next larger working size is tried.
_PATIENCE = (3.0, 120.0)  # Seconds of calm before it is tried. They double whenever that fails.


@dataclass(frozen=True)
class Deadlines:
    """What follows from `max_latency`, in seconds since a message's arrival.

    Attributes:
        coarsening: With this backlog, the working size is lowered.
        overtaking: With this backlog, keyframes go before events, and no frames are made before them.
        made: A frame is begun only if it should be done by then.
        stale_events: Older packets are dropped, not decoded.
        stale_images: Older images are dropped, if a newer one has come.
    """

    coarsening: float
    overtaking: float
    made: float
    stale_events: float
    stale_images: float

    @classmethod
    def of(cls, max_latency: float, mode: str) -> Deadlines:
        # What is left of the whole goes to pacing and publishing, or in `predict` to the camera's own delay.
        shares = (0.1, 0.05, 0.08, 0.2, 0.08) if mode == "predict" else (0.2, 0.5, 0.5, 0.7, 0.8)
        return cls(*(share * max_latency for share in shares))


class FrameShedder:
    """Sheds nothing while frames meet the `deadline`; then makes as many as their cost allows.

    Attributes:
        cost: Seconds for a frame.
    """

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._made_at = self.paused_until = self._pause = 0.0
        self._in_time = 0  # Frames in a row.
        self.cost, self.overloaded = 0.0, False

    def note_frame(self, seconds: float, now: float, *, is_late: bool = False) -> None:
        """Take the time that a frame took. It `is_late` if it was made in vain."""
        self._in_time += 1
        if is_late or seconds > self._deadline:
            self.note_miss(seconds, now)
        elif self._in_time >= _RECOVERED:
            self._pause = 0
        seconds = min(seconds, 2 * self._deadline)  # One long stall must not be remembered for long.
        self.cost += (seconds - self.cost) * (_MEMORY if self.cost and now - self._made_at < 1 else 1)
        self._made_at = now

    def note_miss(self, seconds: float, now: float) -> None:
        """Work that holds keyframes up is tried ever more rarely."""
        if now >= self.paused_until:
            self.paused_until = now + min(self._pause * max(seconds, self._deadline), _LONGEST_PAUSE)
            self._pause, self._in_time = min(max(4 * self._pause, _PAUSES[0]), _PAUSES[1]), 0

    def try_again(self) -> None:
        """Frames have become cheaper."""
        self.paused_until = self._pause = 0.0

    def effort(self, backlog: float, interval: float, steps: float, now: float) -> float:
        """Return the share of an interval's `steps` to make, when keyframes come every `interval` seconds."""
        cost = self.cost * 0.5 ** ((now - self._made_at) / _FORGETTING)
        if backlog + min(cost, 0.8 * self._deadline) > self._deadline or now < self.paused_until:
            self.overloaded = True
            return 0.0
        if not self.overloaded:
            return 1.0
        affordable = int(_USABLE * interval / max(cost, 1e-6)) + 1
        self.overloaded = affordable < steps or backlog > self._deadline / 4
        return min(affordable / steps, 1.0) if affordable > 1 or steps == 1 else 0.0


class EventShedder:
    """Turns events off for a while if decoding alone is too much. A small part of them would be of no use."""

    def __init__(self) -> None:
        self._since = self._decoding = self._share = self._pause = self.paused_until = 0.0

    def note_packet(self, seconds: float, now: float, *, after_drops: bool) -> None:
        self._decoding += seconds
        if now - self._since > _WATCHED:
            self._share, self._since, self._decoding = self._decoding / (now - self._since), now, 0.0
        if after_drops and self._share > _USABLE:
            is_again = now - self.paused_until < _RECURRING + 2 * seconds
            self._pause = min(4 * self._pause, _EVENT_PAUSES[1]) if is_again else _EVENT_PAUSES[0]
            self.paused_until, self._share = now + self._pause, 0.0


class WorkingSizeControl:
    """Asks for a smaller working size when the backlog passes `limit` or shedding lasts, and a larger after a calm."""

    def __init__(self, limit: float) -> None:
        self._limit, self._patience = limit, _PATIENCE[0]
        self._changed_at = self._watched_since = self._busy = self._backlog = self._kept_up_at = 0.0
        self._has_refined = False

    def note_work(self, seconds: float) -> None:
        self._busy += seconds

    def wanted(self, steps: int, backlog: float, now: float, *, sheds: bool) -> int:
        """Return how many steps below the usual working size to go, from `steps` now."""
        self._backlog = min(self._backlog, backlog + self._limit / 2)
        self._kept_up_at = self._kept_up_at if sheds else now
        is_behind = backlog > max(self._limit, self._backlog) or now - self._kept_up_at > _SETTLING
        if is_behind and now - self._changed_at > _SETTLING:
            return steps + 1
        if now - self._watched_since < self._patience:
            return steps
        is_calm = not sheds and self._busy < _CALM * (now - self._watched_since)
        self._watched_since, self._busy = now, 0.0
        return max(steps - is_calm, 0)

    def note_change(self, by: int, backlog: float, now: float) -> None:
        if by > 0 and self._has_refined and now - self._changed_at < 2 * self._patience:
            self._patience = min(2 * self._patience, _PATIENCE[1])
        self._changed_at = self._watched_since = now
        self._busy, self._backlog, self._has_refined = 0.0, backlog, by < 0
