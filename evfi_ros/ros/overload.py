"""Making fewer frames when the machine cannot keep up, and all of them again when it can."""

from __future__ import annotations

_USABLE = 0.8  # Of the time between keyframes; the rest drains the backlog.
_MEMORY = 0.25  # Weight of the newest frame in the cost.
_FORGETTING = 5.0  # Seconds in which the cost halves while no frame is made, so that one is tried again.


class Governor:
    """Sheds nothing until the backlog passes `limit` seconds; then makes as many frames as their cost allows."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._made_at = 0.0
        self.cost = 0.0  # Seconds for a frame.
        self.overloaded = False

    def note_frame(self, seconds: float, now: float) -> None:
        self.cost += (seconds - self.cost) * (_MEMORY if self.cost and now - self._made_at < 1 else 1)
        self._made_at = now

    def effort(self, backlog: float, interval: float, steps: float, now: float) -> float:
        """Return the share of an interval's `steps` to make, when keyframes come every `interval` seconds."""
        if backlog > self._limit:
            self.overloaded = True
            return 0.0
        if not self.overloaded:
            return 1.0
        cost = self.cost * 0.5 ** ((now - self._made_at) / _FORGETTING)
        affordable = int(_USABLE * interval / max(cost, 1e-6)) + 1
        self.overloaded = affordable < steps or backlog > self._limit / 4
        return min(affordable / steps, 1.0)
