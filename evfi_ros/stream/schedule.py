"""Which frames to make, and when everything that they need is there."""

from __future__ import annotations

from dataclasses import dataclass, field

from evfi_ros.errors import EvfiError
from evfi_ros.items import SECOND
from evfi_ros.stream.frame_order import LONGEST_INTERVAL
from evfi_ros.stream.halving import nearest_eighth
from evfi_ros.stream.models.base import Model
from evfi_ros.stream.ordering import Keyframe, Ordering
from evfi_ros.stream.requests import Requests
from evfi_ros.stream.restorer import Restorer

_RATE_SLACK = 0.75  # Frames. More than a half, so that jitter does not make the count flip back and forth.
_FURTHEST_INTERVALS = 2  # Past the newest keyframe; or a second, if that is longer.
_CLOSEST = 0.25  # Of a step, between a prediction and the keyframe after it.


@dataclass(frozen=True)
class Job:
    """Make the frame at `t`, in or after the interval that starts at `keyframes[first]`."""

    keyframes: tuple[Keyframe, ...]
    first: int
    t: int


@dataclass(frozen=True)
class Demand:
    """How many frames are wanted, and the share of them that there is time for."""

    factor: int
    rate: float | None
    effort: float = 1.0


@dataclass(frozen=True)
class Step:
    """What to output next: the frames of some jobs, then perhaps a keyframe. `shed` others are left out."""

    jobs: list[Job] = field(default_factory=list)
    keyframe: Keyframe | None = None
    shed: int = 0


class Schedule:
    """Goes through one run of the ordering's keyframes.

    Attributes:
        planned_until: The stamp of the latest frame to output.
    """

    def __init__(
        self, model: Model, ordering: Ordering, requests: Requests, restorer: Restorer, planned_until: int | None = None
    ) -> None:
        self._model, self._ordering, self._keyframes, self._requests = model, ordering, ordering.keyframes, requests
        self._restorer, self.planned_until = restorer, planned_until
        self._latest: Keyframe | None = None  # The newest keyframe that has had its turn.
        self._owed = 0.0  # Frames by which the output is behind `rate`.

    def take_step(self, demand: Demand, *, ending: bool) -> Step | None:
        """Return the next step if it is ready, and move past it. When `ending`, nothing is waited for."""
        raise NotImplementedError

    @property
    def known_until(self) -> int | None:
        """The time up to which the next frame may depend on the data."""
        return self.planned_until

    @property
    def waiting(self) -> Keyframe | None:
        """The next keyframe to have its turn."""
        index = self._ordering.index_at(self._latest.t) + 1 if self._latest else 0
        return self._keyframes[index] if index < len(self._keyframes) else None

    def needs_from(self, t: int) -> int:
        """Return the stamp of the oldest keyframe for the frames still to come, and for one at `t`."""
        present = self._latest.t if self._latest else self._keyframes[0].t
        return self._keyframes[self._oldest(self._ordering.index_at(min(t, present)))].t

    def _oldest(self, index: int) -> int:
        model = self._model
        return max(index - model.context - model.midpoint_only - (model.mode == "predict"), 0)

    def job_at(self, t: int, *, ending: bool) -> Job | None:
        """Return the job for any time after the oldest keyframe, if its data is in."""
        raise NotImplementedError

    def _has_events_of(self, keyframe: Keyframe, t: int) -> bool:
        """Return whether the events are in for a frame at `t` with the shutter of that keyframe."""
        return self._ordering.has_events_until(t + self._restorer.delay(keyframe))

    def _steps(self, demand: Demand, duration: int) -> int:
        """Return into how many steps to cut an interval."""
        if demand.rate is None:
            return demand.factor
        exact = demand.rate * duration / SECOND
        owed = self._owed + exact - round(exact)
        return max(round(exact) + (round(owed) if abs(owed) > _RATE_SLACK else 0), 1)

    def _account(self, demand: Demand, duration: int, frames: int) -> None:
        owed = self._owed + demand.rate * duration / SECOND - frames if demand.rate else 0
        self._owed = min(max(owed, -2), 2)

    def _pass(self, keyframe: Keyframe, margin: float = 0) -> Keyframe | None:
        """Give a keyframe its turn, and return it if it is more than `margin` after the output so far."""
        self._latest = keyframe
        is_requested = keyframe.t in self._requests.times[:1]
        if self.planned_until is not None and keyframe.t - self.planned_until <= (0 if is_requested else margin):
            return None
        self.planned_until = keyframe.t
        self._requests.meet(keyframe.t)
        return keyframe


class InterpolateSchedule(Schedule):
    @property
    def known_until(self) -> int | None:
        return waiting.t if (waiting := self.waiting) else self.planned_until

    def job_at(self, t: int, *, ending: bool) -> Job | None:
        index = self._ordering.index_at(t)
        return self._job(index, t, self._model.context, ending=ending) if index + 1 < len(self._keyframes) else None

    def _job(self, index: int, t: int, context: int, *, ending: bool) -> Job | None:
        keyframes, oldest, last = self._keyframes, self._oldest(index), index + 1 + context
        if ending or (last < len(keyframes) and self._has_events_of(keyframes[last], keyframes[last].t)):
            return Job(tuple(keyframes[oldest : last + 1]), index - oldest, t)
        return None

    def take_step(self, demand: Demand, *, ending: bool) -> Step | None:
        if (keyframe := self.waiting) is None or not (ending or not demand.effort or self._restorer.is_ready(keyframe)):
            return None
        if self._latest is None:
            return Step(keyframe=self._pass(keyframe))
        start, end = self._latest.t, keyframe.t
        wanted = self._steps(demand, end - start)
        steps = max(round(wanted * demand.effort), 1)
        steps = 1 << steps.bit_length() - 1 if self._model.midpoint_only else steps
        regular = {start + (end - start) * step // steps for step in range(steps)}
        times, jobs = sorted(regular.union(self._requests.before(end)) - {start}), []
        if times:
            job = self._job(self._ordering.index_at(start), times[0], self._context(start, end, times), ending=ending)
            if job is None:
                return None
            jobs = [Job(job.keyframes, job.first, t) for t in times]
        for t in times:
            self._requests.meet(t)
        self._account(demand, end - start, wanted)
        return Step(jobs, self._pass(keyframe), wanted - steps)

    def _context(self, start: int, end: int, times: list[int]) -> int:
        """Return how many keyframes after the interval the frames at `times` need."""
        if not self._model.midpoint_only:
            return self._model.context
        eighths = {t: nearest_eighth(start, end, t) for t in times}
        if refused := [t for t, eighth in eighths.items() if eighth is None]:
            self._requests.times[:] = [t for t in self._requests.times if t not in refused]
            raise EvfiError(
                f"cannot make a frame at {refused[0]}: these E-VFIA weights know only the midpoint, so they reach "
                "the halves, quarters and eighths of an interval"
            )
        return self._model.context + (set(eighths.values()) != {4})


class PredictSchedule(Schedule):
    """Expects each interval to be as long as the last, and cuts it evenly, so that frames fall between keyframes."""

    _interval: int | None = None
    _passed: int | None = None  # The latest time on the grid that has been made or shed.
    _counted_until = _frames = 0  # Up to when the rate has been accounted for, and the grid's times since.
    _are_prompt = True  # Whether keyframes come before the events that follow them.

    def job_at(self, t: int, *, ending: bool) -> Job | None:
        index = self._ordering.index_at(t)
        if t - self._keyframes[index].t > LONGEST_INTERVAL:
            return None
        is_in = self._can_predict(t) or (ending and index + 1 < len(self._keyframes))
        return self._job(index, t) if is_in else None

    def _job(self, index: int, t: int) -> Job:
        return Job(tuple(self._keyframes[self._oldest(index) : index + 1]), 0, t)

    def _can_predict(self, t: int) -> bool:
        """A restored keyframe needs the rest of its own exposure, and a rolling shutter's last row is late."""
        keyframe = self._keyframes[max(self._ordering.index_at(t), 0)]
        if self._restorer.is_on:
            return self._ordering.has_events_until(t) and self._restorer.is_ready(keyframe)
        return self._has_events_of(keyframe, t)

    def _grid(self, demand: Demand) -> tuple[float, int] | None:
        """Return the nanoseconds in a step, and the steps in an interval."""
        if self._interval is None:
            return (SECOND / demand.rate, max(round(demand.rate), 1)) if demand.rate else None
        steps = self._steps(demand, self._interval)
        return (max(self._interval / steps, 1), steps) if demand.rate or steps > 1 else None

    def take_step(self, demand: Demand, *, ending: bool) -> Step | None:
        latest, waiting, grid = self._latest, self.waiting, self._grid(demand)
        ready = waiting if waiting and (ending or not demand.effort or self._restorer.is_ready(waiting)) else None
        if latest is None or self.planned_until is None:
            return self._take_keyframe(ready, demand, 0) if ready else None
        furthest = latest.t + max(_FURTHEST_INTERVALS * (self._interval or 0), SECOND)
        end = min(furthest + 1, waiting.t) if waiting else furthest + 1
        requested, margin = self._requests.before(end)[:1], _CLOSEST * grid[0] if grid else 0
        if grid:
            period, steps = grid
            passed = max(self.planned_until, self._passed or self.planned_until)
            step = max(round((passed - latest.t) / period), 0) + 1
            t = latest.t + round(step * period)
            if t < (min(end, waiting.t - period / 2) if waiting else end) and t <= min(requested, default=t):
                is_keyframes_turn = step % steps == 0 or self._interval is None
                # There the keyframe itself may be about to come.
                needed = t + round(margin) * (is_keyframes_turn and self._are_prompt and not waiting)
                is_made = t in requested or _is_afforded(step, steps, demand.effort)
                if not (self._can_predict(needed) or (waiting and (ending or not demand.effort))):
                    return self._predict(t) if ending and t in requested else None
                self._passed, self._frames = t, self._frames + 1
                return self._predict(t) if is_made else Step(shed=not is_keyframes_turn)
        if requested:
            return self._predict(requested[0]) if ending or self._can_predict(requested[0]) else None
        return self._take_keyframe(ready, demand, margin) if ready else None

    def _predict(self, t: int) -> Step:
        assert self._latest is not None
        self.planned_until = t
        self._requests.meet(t)
        return Step([self._job(self._ordering.index_at(self._latest.t), t)])

    def _take_keyframe(self, keyframe: Keyframe, demand: Demand, margin: float) -> Step:
        before, follows_grid = self._latest, self.planned_until == self._passed
        output, reached = self._pass(keyframe, margin * follows_grid), max(keyframe.t, self._passed or keyframe.t)
        if before is not None:
            self._interval = keyframe.t - before.t
            is_counted = self._passed is not None and keyframe.t - self._passed <= margin
            self._account(demand, reached - self._counted_until, self._frames + (not is_counted))
        self._frames, self._counted_until = 0, reached
        self._are_prompt = not self._ordering.has_events_until(keyframe.t + round(margin) + 1)
        return Step(keyframe=output)


def _is_afforded(step: int, steps: int, effort: float) -> bool:
    """Spread that share of the steps evenly. The one at the next keyframe's time is the first to go."""
    return effort >= 1 or (step % steps > 0 and int(step * effort + 1e-9) > int((step - 1) * effort + 1e-9))
