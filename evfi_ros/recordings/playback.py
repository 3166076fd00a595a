"""Times at which to play frames that have only their stamps."""

from __future__ import annotations

from evfi_ros.items import MILLISECOND, SECOND

_LONGEST_PAUSE = 3600 * SECOND


class Playback:
    """Follows the stamps, but takes one usual step where they go back or leap, as at a loop or a wrong stamp."""

    def __init__(self) -> None:
        self._stamp: int | None = None
        self._time, self._step, self._went_back = 0, 40 * MILLISECOND, False

    def time_of(self, stamp: int) -> int:
        if self._stamp is None:
            self._time = max(stamp, 0)
        else:
            step = stamp - self._stamp
            # After one stamp that was too old, the next leaps forward by as much.
            if 0 < step <= (2 * self._step if self._went_back else _LONGEST_PAUSE):
                self._step = step
            self._time, self._went_back = self._time + self._step, step <= 0
        self._stamp = stamp
        return self._time
