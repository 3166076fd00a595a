"""Frames and events in, more frames out. No threads and no wall clock."""

from __future__ import annotations

import logging
import operator
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from evfi_ros.align.clock_watch import ClockWatch
from evfi_ros.errors import EvfiError, explained
from evfi_ros.items import SECOND, Events, Frame, Item, Size, SyncedFrame
from evfi_ros.stream.auto_align import AutoAlign
from evfi_ros.stream.disorder import CERTAIN_RESTART, OldEvents, OldFrames, alike
from evfi_ros.stream.history import History
from evfi_ros.stream.maker import Maker
from evfi_ros.stream.painter import Painter
from evfi_ros.stream.schedule import (
    LONGEST_INTERVAL,
    InterpolateSchedule,
    Job,
    Keyframe,
    Pace,
    PredictSchedule,
    Schedule,
)
from evfi_ros.stream.settings import DEFAULT_FACTOR, LIVE, OF_THE_PAINTER, Settings
from evfi_ros.stream.supply import EventSupply

_log = logging.getLogger(__name__)

_SPARE_EVENTS = SECOND // 10  # Kept before the oldest keyframe, in case the alignment moves.


def _fitting(painter: Painter, given: dict[str, Any]) -> Settings:
    """Return the settings for a stream that uses `painter`, or say which of them it cannot honour."""
    own = {name: getattr(painter.settings, name) for name in OF_THE_PAINTER}
    chosen = {"model": painter.weights.label.model, "weights": painter.weights.path, "backend": painter.route.backend}
    settings = Settings(**own | given)
    for name, value in own.items():
        if (wanted := getattr(settings, name)) not in (None, "auto", value, actual := chosen.get(name, value)):
            raise EvfiError(f"{name}={wanted}: the painter was made with {name}={actual}; make one for each")
    return settings


class Interpolator:
    """Turns a slow camera's frames and an event stream into a fast camera's frames.

    Keyword arguments are the fields of `Settings`. Use one object from one thread at a time. To go through
    many recordings with one engine, give each new stream the `painter` of the first: the stream takes its model,
    mode and backend, and refuses others.

    Attributes:
        counts: `keyframes`, `made`, `events`, `late_keyframes` and `restarts` so far.
    """

    def __init__(self, painter: Painter | None = None, /, **settings: Any) -> None:
        with explained():
            self.settings = _fitting(painter, settings) if painter else Settings(**settings)
        self.painter = painter or Painter(self.settings)
        self.supply = EventSupply(self.settings)
        self.aligner: AutoAlign | None = None
        if self.settings.auto_align:
            predicts, registers = self.settings.mode == "predict", self.settings.calibration is None
            self.aligner = AutoAlign(self.supply, predicts=predicts, registers=registers)
        self.pace = Pace(DEFAULT_FACTOR, None)
        self.history = History(self.painter.model, self.settings.history)
        self.clock_watch = ClockWatch()
        self.counts: Counter[str] = Counter()
        self._maker = Maker(self.painter, self.supply, syncs=self.settings.history > 0)
        self._old_events, self._old_frames = OldEvents(self.supply, self._add_events), OldFrames()
        self._advanced: int | None = None
        self._begin_run()
        self.update()

    def push(self, item: Item) -> list[Frame]:
        """Take a frame or a batch of events, and return the frames that it completed, in time order."""
        return list(self.process(item))

    def process(self, item: Item) -> Iterator[Frame]:
        """Like `push`, but yield each frame as soon as it is made."""
        if isinstance(item, Events):
            yield from self._take_events(item.in_time_order())
        elif isinstance(item, Frame):
            yield from self._take_frame(item)
        else:
            raise EvfiError(f"push takes a Frame or Events, not {type(item).__name__}")
        yield from self.finished()

    def run(self, items: Iterable[Item]) -> Iterator[Frame]:
        """Yield all the frames of a whole recording, and among them any for `sync`."""
        for item in items:
            yield from self.process(item)
            yield from self.synced()
        yield from self.flush()
        yield from self.synced()

    def request(self, t: int) -> None:
        """Ask for one more frame, at exactly `t`, before the data around `t` arrives."""
        t, requests, done = operator.index(t), self.pace.requests, self.schedule.planned_until
        if done is not None and t < done:
            raise EvfiError(f"request({t}) comes too late: the frames up to {done} have been made")
        index = bisect_left(requests, t)
        if t != done and requests[index : index + 1] != [t]:
            requests.insert(index, t)

    def sync(self, t: int) -> None:
        """Ask for a frame at exactly `t`, apart from the others, up to `history` seconds late. `synced` returns it."""
        self.history.want(operator.index(t))

    def synced(self) -> list[Frame]:
        """Return the frames for `sync` that can be made by now."""
        self._make_synced(ending=False)
        return [SyncedFrame(**vars(self.history.frames.popleft())) for _ in range(len(self.history.frames))]

    def advance(self, t: int) -> list[Frame]:
        """Say that no more events before `t` will come, and return the frames that were waiting for them."""
        self.expect_no_events_before(t)
        return list(self.finished())

    def expect_no_events_before(self, t: int) -> None:
        self._advanced = operator.index(t) if self._advanced is None else max(self._advanced, operator.index(t))

    def flush(self) -> list[Frame]:
        """End the input, and return the remaining frames."""
        self._old_events.merge()
        frames = list(self.finished(ending=True))
        self.history.miss_the_rest()
        self.discard()
        self.pace.unreachable += len(self.pace.requests)
        self.pace.requests.clear()
        if self.pace.unreachable:
            _log.warning("%d requested times lay outside the keyframes and got no frame", self.pace.unreachable)
        self.pace.unreachable = 0
        return frames

    def update(self, **changes: Any) -> None:
        """Change `factor`, `rate`, `time_offset` or `confidence` while the stream runs. `factor` ends a `rate`."""
        self.settings = settings = self.changed(**changes)
        self.pace.factor = settings.factor or (2 if self.painter.model.midpoint_only else DEFAULT_FACTOR)
        self.pace.rate, self.supply.time_offset = settings.rate, settings.time_offset

    def changed(self, **changes: Any) -> Settings:
        """Return the settings with `changes`, or say why they cannot be made. Any thread may call this."""
        if fixed := changes.keys() - LIVE:
            raise EvfiError(f"{min(fixed)} cannot change while the stream runs")
        with explained():
            settings = Settings(**vars(self.settings) | ({"rate": None} if changes.get("factor") else {}) | changes)
        if self.painter.model.midpoint_only and (settings.rate or settings.factor not in (None, 1, 2, 4, 8)):
            raise EvfiError("these E-VFIA weights know only the midpoint: use factor 1, 2, 4 or 8, and no rate")
        if self.painter.model.midpoint_only and settings.history:
            raise EvfiError("these E-VFIA weights know only the midpoint, so they cannot sync to other times")
        if settings.confidence and not self.painter.model.has_confidence:
            raise EvfiError(f"{self.painter.weights.label.model} gives no confidence; use model=realtime")
        return settings

    def finished(self, *, ending: bool = False) -> Iterator[Frame]:
        """Yield whatever is ready. After an error, calling this again goes on with the next frame."""
        schedule = self.schedule
        while schedule.queue or self._plan(ending=ending):
            if jobs := schedule.take_jobs(self.painter.draws_at_once):
                schedule.queue.extendleft(reversed(self._make(jobs)))
            if schedule.queue:
                yield self._finish(cast("Frame", schedule.queue.popleft()))
        if ending:
            self._make_synced(ending=True)

    @property
    def working_size(self) -> Size | None:
        """The size at which the network sees the newest keyframe."""
        for frame in (keyframe.shown for keyframe in self.schedule.keyframes[-1:]):
            reduction = self.painter.reduction(frame, self.pace.coarsening)
            return frame.size[0] // reduction, frame.size[1] // reduction
        return None

    def _make(self, jobs: list[Job]) -> list[Frame]:
        return self._maker.make(jobs, confidence=self.settings.confidence, coarsening=self.pace.coarsening)

    def _make_synced(self, *, ending: bool) -> None:
        for step in self.history.ready(self.has_events_until, ending=ending):
            if not isinstance(step, Job):
                self.history.frames.append(self._copy(step))
            elif self.pace.effort:
                self.history.frames += self._make([step])
            else:
                self.pace.shed += 1

    def discard(self) -> None:
        """Forget all frames and events that are held. The engine and the alignment stay."""
        self._begin_run()
        self._old_events.suspect = None
        self.supply.restart()

    def abandon_jobs(self) -> None:
        """Forget the frames that were about to be made, but not the keyframes among them."""
        self.schedule.queue = deque(step for step in self.schedule.queue if isinstance(step, Frame))

    def _plan(self, *, ending: bool) -> bool:
        schedule, supply = self.schedule, self.supply
        if self.aligner and schedule.known_until is not None and self.makes_frames:
            self.aligner.observe(schedule.keyframes, schedule.known_until)
        if schedule.oldest_needed:
            schedule.forget(schedule.oldest_needed)
            self.history.forget(schedule.planned_until or 0)
            needed = min(supply.event_time(each.keyframes[0]) for each in (schedule, self.history))
            needed = int(min(needed, self.aligner.needs_events_from)) if self.aligner else needed
            # A time beyond the newest event is from before a restart, and must not cost the new events.
            if supply.ring.newest is not None and needed <= supply.ring.newest:
                supply.ring.discard_before(needed - _SPARE_EVENTS)
        return schedule.plan(ending=ending)

    @property
    def makes_frames(self) -> bool:
        return bool(
            self.pace.factor > 1 or self.pace.rate or self.pace.requests or self.counts["made"] or self.settings.history
        )

    def _finish(self, frame: Frame) -> Frame:
        self.counts["made" if frame.synthesized else "keyframes"] += 1
        return frame if frame.synthesized else self._copy(frame)

    def _copy(self, frame: Frame) -> Frame:
        confidence = np.zeros(frame.image.shape[:2], np.float32) if self.settings.confidence else None
        return replace(frame, image=frame.image.copy(), confidence=confidence)

    def has_events_until(self, t: int) -> bool:
        """Return whether the events before `t` are in, or will not be waited for. There must be a keyframe."""
        overdue = self.schedule.keyframes[-1].t - t >= self.settings.max_wait * SECOND
        return overdue or (self._advanced is not None and self._advanced >= t) or self.supply.complete(t)

    def _begin_run(self) -> None:
        kind = PredictSchedule if self.settings.mode == "predict" else InterpolateSchedule
        self.schedule: Schedule = kind(self.painter.model, self.pace, self.has_events_until)
        self.history.keyframes = []
        self._advanced = None
        self._old_frames.suspect = None
        if self.aligner:
            self.aligner.restart()

    def _end_run(self) -> Iterator[Frame]:
        yield from self.finished(ending=True)
        self._begin_run()

    def _take_events(self, events: Events) -> Iterator[Frame]:
        if restarts := self.supply.restarts_with(events):
            if self._old_events.holds_back(events):
                return
            if self.settings.mode == "interpolate" and not self.painter.model.context:
                yield from self.finished(ending=True)  # The waiting frames get no better events than these.
            self._old_events.restart()
        elif len(events):
            self._old_events.merge()
        self._add_events(events)
        planned = self.schedule.planned_until
        if (
            restarts
            and planned
            and self.schedule.keyframes
            and planned > self.schedule.keyframes[-1].t
            and not self.supply.complete(planned)
        ):
            # Wrong event times drew predictions into the future, where they would hide the real keyframes.
            self.counts["restarts"] += 1
            keyframes = self.schedule.keyframes[-2:]
            self._begin_run()
            self.history.keyframes = keyframes.copy()
            self.schedule.resume_from(keyframes, self.supply.reached(keyframes[-1].t))

    def _add_events(self, events: Events) -> None:
        self._maker.events_came(events)
        self.supply.add(events)
        self.counts["events"] += len(events)

    def _take_frame(self, frame: Frame) -> Iterator[Frame]:
        # Our own copy, because a caller may fill the same array with the next picture.
        frames = [Frame(frame.t, frame.image.copy())]
        if self.schedule.keyframes:
            last = self.schedule.keyframes[-1].original
            if frame.t <= last.t:
                frames = self._old_frames.new_run(frames[0], last.t)
                self.counts["late_keyframes"] += 1 - len(frames)  # Two take back the count of the first.
                if not frames:
                    return
                yield from self._restart(frames[0].t, last.t)
            elif frame.t - last.t > LONGEST_INTERVAL or not alike(frame, last):
                planned = self.schedule.planned_until
                yield from self._end_run()
                self.schedule.planned_until = planned if planned and planned >= frame.t else None
        self._old_frames.suspect = None
        keyframes = [Keyframe(each, self.supply.show(each)) for each in frames]
        self.schedule.keyframes += keyframes
        self.history.keyframes += keyframes
        self._old_events.merge_if_ahead_of(frame)
        known = self.clock_watch.problem
        self.clock_watch.note(frame.t, self.supply.reached(frame.t), self.supply.clock.speed)
        if self.clock_watch.problem and not known:
            _log.warning("%s", self.clock_watch.problem)

    def _restart(self, new_t: int, old_t: int) -> Iterator[Frame]:
        _log.warning("time went back by %.3f s; starting again", (old_t - new_t) / SECOND)
        yield from self._end_run()
        self.history.miss_the_rest()
        self.counts["restarts"] += 1
        # Events from the time that has been left must go, unless they have gone back already.
        if self._old_events.suspect is not None or self.supply.complete(new_t + CERTAIN_RESTART):
            self._old_events.restart()
