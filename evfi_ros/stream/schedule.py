"""Which frames to make, and when everything that they need is there."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from evfi_ros.errors import EvfiError
from evfi_ros.items import SECOND, Frame
from evfi_ros.stream.halving import nearest_eighth
from evfi_ros.stream.models.base import Model

LONGEST_INTERVAL = 3 * SECOND  # Nothing is made up across a longer gap.
_RATE_SLACK = 0.75  # Frames. More than a half, so that jitter does not make the count flip back and forth.
_FURTHEST_INTERVALS = 2  # Past the newest keyframe; or a second, if that is longer.


@dataclass(eq=False)
class Keyframe:
    """A camera's frame, what is output for it, and its time on the event sensor's clock once that is known."""

    original: Frame
    shown: Frame
    sensor_t: int | None = None

    @property
    def t(self) -> int:
        return self.original.t


@dataclass(frozen=True)
class Job:
    """Make the frame at `t`, in or after the interval that starts at `keyframes[first]`."""

    keyframes: tuple[Keyframe, ...]
    first: int
    t: int


@dataclass
class Pace:
    """How many frames are wanted.

    Attributes:
        effort: The share of them that there is time for. Below 1, the rest are counted as `shed`.
        coarsening: Steps below the usual working size, to save time.
        requests: Further times, sorted.
        unreachable: Requests that no keyframes were near.
    """

    factor: int
    rate: float | None
    effort: float = 1.0
    shed: int = 0
    coarsening: int = 0
    requests: list[int] = field(default_factory=list)
    unreachable: int = 0

    def drop_requests(self, up_to: int) -> None:
        """Forget the requests that are too early to be met. A keyframe meets the one at its own time."""
        self.unreachable += bisect_left(self.requests, up_to)
        del self.requests[: bisect_right(self.requests, up_to)]


class Schedule:
    """Holds a run of keyframes, and fills `queue` with the frames to pass on and the jobs to do, in time order.

    Args:
        model: Says how many keyframes a frame needs.
        pace: Says how many frames to make.
        complete: Says whether all events before a time are in.
    """

    def __init__(self, model: Model, pace: Pace, complete: Callable[[int], bool]) -> None:
        self._model, self._pace, self._complete = model, pace, complete
        self.keyframes: list[Keyframe] = []
        self.queue: deque[Frame | Job] = deque()
        self.planned_until: int | None = None
        self._taken = 0  # Keyframes that have been queued.

    def plan(self, *, ending: bool) -> bool:
        """Queue the next step if it is ready, and return whether it was. When `ending`, nothing is waited for."""
        raise NotImplementedError

    @property
    def waiting(self) -> list[Keyframe]:
        return self.keyframes[self._taken :]

    @property
    def oldest_needed(self) -> int:
        """The index of the oldest keyframe that frames still to come are made from."""
        raise NotImplementedError

    @property
    def known_until(self) -> int | None:
        """The time up to which the next frame may depend on the data."""
        return self.planned_until

    def resume_from(self, keyframes: list[Keyframe], t: int | None) -> None:
        """Go on after `t`, with keyframes that have been output already."""
        self.keyframes, self._taken = keyframes, len(keyframes)
        self.planned_until = max(keyframes[-1].t, t or keyframes[-1].t)

    def take_jobs(self, threads: int) -> list[Job]:
        """Take jobs from the front of the queue: one for each thread, or all if fewer than that would be left."""
        jobs = [step for step in islice(self.queue, 2 * threads) if isinstance(step, Job)]
        if not jobs or jobs[0] is not self.queue[0]:
            return []
        jobs = jobs if len(jobs) < 2 * threads else jobs[:threads]
        for _ in jobs:
            self.queue.popleft()
        return jobs

    def forget(self, count: int) -> None:
        del self.keyframes[:count]
        self._taken -= count

    def _take_keyframe(self) -> None:
        keyframe = self.keyframes[self._taken]
        self._taken += 1
        if self.planned_until is None or keyframe.t > self.planned_until:
            self.queue.append(keyframe.shown)
            self.planned_until = keyframe.t
            self._pace.drop_requests(keyframe.t)


class InterpolateSchedule(Schedule):
    _owed = 0.0  # Frames by which the output is behind `rate`.

    @property
    def oldest_needed(self) -> int:
        return max(self._taken - 1 - self._model.context - self._model.midpoint_only, 0)

    @property
    def known_until(self) -> int | None:
        return self.keyframes[self._taken].t if self.waiting else self.planned_until

    def plan(self, *, ending: bool) -> bool:
        if self._taken == len(self.keyframes):
            return False
        if self._taken:
            start, end = self.keyframes[self._taken - 1].t, self.keyframes[self._taken].t
            wanted, owed = self._steps(end - start)
            steps = max(round(wanted * self._pace.effort), 1)
            steps = 1 << steps.bit_length() - 1 if self._model.midpoint_only else steps
            requested = self._pace.requests[: bisect_left(self._pace.requests, end)]
            times = sorted({start + (end - start) * step // steps for step in range(steps)}.union(requested) - {start})
            if times:
                stop = self._taken + 1 + self._context(start, end, times)
                if not (ending or (stop <= len(self.keyframes) and self._complete(self.keyframes[stop - 1].t))):
                    return False
                around = tuple(self.keyframes[self.oldest_needed : stop])
                self.queue.extend(Job(around, self._taken - 1 - self.oldest_needed, t) for t in times)
            del self._pace.requests[: len(requested)]
            self._owed = owed
            self._pace.shed += wanted - steps
        self._take_keyframe()
        return True

    def _steps(self, duration: int) -> tuple[int, float]:
        """Return into how many steps to cut an interval, and the frames then owed."""
        if self._pace.rate is None:
            return self._pace.factor, 0.0
        exact = self._pace.rate * duration / SECOND
        owed = self._owed + exact - round(exact)
        steps = max(round(exact) + (round(owed) if abs(owed) > _RATE_SLACK else 0), 1)
        return steps, max(self._owed + exact - steps, -1)

    def _context(self, start: int, end: int, times: list[int]) -> int:
        """Return how many keyframes after the interval the frames at `times` need."""
        if not self._model.midpoint_only:
            return self._model.context
        eighths = {t: nearest_eighth(start, end, t) for t in times}
        if refused := [t for t, eighth in eighths.items() if eighth is None]:
            self._pace.requests[:] = [t for t in self._pace.requests if t not in refused]
            raise EvfiError(
                f"cannot make a frame at {refused[0]}: these E-VFIA weights know only the midpoint, so they reach "
                "the halves, quarters and eighths of an interval"
            )
        return self._model.context + (set(eighths.values()) != {4})


class PredictSchedule(Schedule):
    @property
    def oldest_needed(self) -> int:
        return max(self._taken - 2, 0)

    @property
    def next_target(self) -> int | None:
        """The time of the next frame to make, whether or not its events are in."""
        if self.planned_until is None or not self._taken:
            return None
        newest, period = self.keyframes[self._taken - 1].t, self._period()
        targets = self._pace.requests[:1]
        if period:
            # On the keyframes' own grid, so that frames fall evenly between them.
            steps = max(round((self.planned_until - newest) / period), 0) + 1
            regular = self.planned_until + round(period) if self._pace.rate else newest + round(steps * period)
            if not self.waiting or regular < self.waiting[0].t - period / 2:
                targets.append(regular)
        furthest = newest + max(_FURTHEST_INTERVALS * (newest - self.keyframes[self.oldest_needed].t), SECOND)
        return min(targets) if targets and min(targets) <= furthest else None

    def _period(self) -> float | None:
        if self._pace.effort == 0:
            return None
        if self._pace.rate:
            return SECOND / self._pace.rate / self._pace.effort
        if self._taken < 2 or self._pace.factor == 1:
            return None
        interval = self.keyframes[self._taken - 1].t - self.keyframes[self._taken - 2].t
        return max(interval / self._pace.factor / self._pace.effort, 1)

    def plan(self, *, ending: bool) -> bool:
        target, waiting = self.next_target, self.waiting
        if waiting and (target is None or waiting[0].t <= target):
            self._take_keyframe()
            return True
        asked_for = target in self._pace.requests[:1]
        if target is None or not (self._complete(target) or (ending and (waiting or asked_for))):
            return False
        self.queue.append(Job(tuple(self.keyframes[self.oldest_needed : self._taken]), 0, target))
        self.planned_until = target
        self._pace.drop_requests(target)
        self._pace.shed += round(1 / self._pace.effort) - 1 if self._pace.effort else 0
        return True
