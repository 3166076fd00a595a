"""Times at which a frame has been asked for, by `request` or by `sync`."""

from __future__ import annotations

from bisect import bisect_left, bisect_right

SYNC_HISTORY = 0.5  # Seconds.
_MOST = 1_000_000


class Requests:
    """A sorted set of times.

    Attributes:
        missed: Times that got no frame.
        missed_by: Nanoseconds from the newest keyframe to the last of those.
    """

    def __init__(self) -> None:
        self.times: list[int] = []
        self.missed = self.missed_by = 0

    def add(self, t: int) -> None:
        index = bisect_left(self.times, t)
        if self.times[index : index + 1] != [t]:
            self.times.insert(index, t)
            if len(self.times) > _MOST:
                self.miss(self.times.pop(0))

    def before(self, t: int) -> list[int]:
        return self.times[: bisect_left(self.times, t)]

    def meet(self, t: int) -> None:
        """Note that `t` has got its frame. Any earlier time can get none now."""
        self.missed += bisect_left(self.times, t)
        del self.times[: bisect_right(self.times, t)]

    def miss(self, t: int, newest: int | None = None) -> None:
        self.missed += 1
        self.missed_by = 0 if newest is None else t - newest

    def miss_all(self, newest: int | None = None) -> None:
        while self.times:
            self.miss(self.times.pop(), newest)
