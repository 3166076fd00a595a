"""Doing less when the machine cannot keep up, and all of it again when it can."""

from __future__ import annotations

_USABLE = 0.8  # Of the time between keyframes; the rest drains the backlog.
_MEMORY = 0.25  # Weight of the newest frame in the cost.
_FORGETTING = 5.0  # Seconds in which the cost halves while no frame is made, so that one is tried again.
_SETTLING = 0.3  # Seconds in which a smaller working size must show its effect.
_CALM = 0.45  # Share of the time that is spent working, below which the next larger working size fits.
_PATIENCE = (3.0, 120.0)  # Seconds of calm before it is tried. They double whenever that fails.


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


class Coarsening:
    """Asks for a smaller working size when the backlog passes `limit` seconds, and for a larger one after a calm."""

    def __init__(self, limit: float) -> None:
        self._limit, self._patience = limit, _PATIENCE[0]
        self._changed_at = self._watched_since = self._busy = self._backlog = 0.0
        self._has_refined = False

    def note_work(self, seconds: float) -> None:
        self._busy += seconds

    def wanted(self, steps: int, backlog: float, now: float, *, sheds: bool) -> int:
        """Return how many steps below the usual working size to go, from `steps` now."""
        self._backlog = min(self._backlog, backlog + self._limit / 2)
        if backlog > max(self._limit, self._backlog) and now - self._changed_at > _SETTLING:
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
