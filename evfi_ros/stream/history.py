"""The recent keyframes, and frames for times that are asked for late, such as a lidar's stamps."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Callable, Iterator

from evfi_ros.items import SECOND, Frame
from evfi_ros.stream.models.base import Model
from evfi_ros.stream.schedule import LONGEST_INTERVAL, Job, Keyframe

SYNC_HISTORY = 0.5  # Seconds.
_MOST_WANTED = 100_000
_FURTHEST_AHEAD = 10 * SECOND


class History:
    """One run of keyframes, from `span` nanoseconds before the newest.

    Attributes:
        spare: Keyframes to keep before the one at which the span begins.
        frames: The finished frames, until they are taken.
        missed: Times that got no frame.
        missed_by: Nanoseconds from the newest keyframe to the last of those.
    """

    def __init__(self, model: Model, span: float) -> None:
        self._model, self._span = model, round(span * SECOND)
        self.spare = model.context + (model.mode == "predict") if span else 0
        self.keyframes: list[Keyframe] = []
        self.frames: deque[Frame] = deque()
        self.missed = self.missed_by = 0
        self._wanted: list[int] = []

    def want(self, t: int) -> None:
        if self.keyframes and t - self.keyframes[-1].t > _FURTHEST_AHEAD:
            self.miss(t)
        elif bisect_left(self._wanted, t) == bisect_right(self._wanted, t):
            insort(self._wanted, t)
            if len(self._wanted) > _MOST_WANTED:
                self.miss(self._wanted.pop(0))

    def miss(self, t: int) -> None:
        self.missed += 1
        self.missed_by = t - self.keyframes[-1].t if self.keyframes else 0

    def miss_the_rest(self) -> None:
        while self._wanted:
            self.miss(self._wanted.pop())

    def forget(self, planned_until: int) -> None:
        """Drop the keyframes that neither the span nor a wanted time needs."""
        oldest = min(planned_until, self.keyframes[-1].t) - self._span
        del self.keyframes[: max(self._index(min([oldest, *self._wanted[:1]])) - self.spare, 0)]

    def _index(self, t: int) -> int:
        return bisect_right(self.keyframes, t, key=lambda keyframe: keyframe.t) - 1

    def ready(self, complete: Callable[[int], bool], *, ending: bool) -> Iterator[Frame | Job]:
        """Yield, in time order, what to do for each wanted time whose data is in."""
        while self._wanted and self.keyframes:
            t, context, predicts = self._wanted[0], self._model.context, self._model.mode == "predict"
            index = self._index(t)
            first = max(index - context - predicts, 0)
            stop = index + 1 + (0 if predicts else 1 + context)
            if index < 0:
                self.miss(self._wanted.pop(0))
                continue
            step: Frame | Job = self.keyframes[index].shown
            if t > step.t:
                is_within_reach = t - step.t <= LONGEST_INTERVAL if predicts else index + 1 < len(self.keyframes)
                is_in = stop <= len(self.keyframes) and complete(t if predicts else self.keyframes[stop - 1].t)
                if not (is_within_reach and (is_in or (ending and index + 1 < len(self.keyframes)))):
                    return
                step = Job(tuple(self.keyframes[first:stop]), index - first, t)
            del self._wanted[0]
            yield step
