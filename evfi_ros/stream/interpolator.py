"""Frames and events in, more frames out. No threads but the engine's, and no wall clock."""

from __future__ import annotations

import logging
import operator
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from evfi_ros.engines.threads import Threads
from evfi_ros.errors import EvfiError, explained
from evfi_ros.items import SECOND, Frame, Item, Size, SyncedFrame
from evfi_ros.stream.auto_align import AutoAlign
from evfi_ros.stream.backlog import Backlog
from evfi_ros.stream.engine_pool import NoEngineError
from evfi_ros.stream.event_judge import EventJudge
from evfi_ros.stream.ordering import Break, Keyframe, Ordering
from evfi_ros.stream.renderer import Renderer
from evfi_ros.stream.requests import Requests
from evfi_ros.stream.restorer import Restorer
from evfi_ros.stream.schedule import Demand, InterpolateSchedule, Job, PredictSchedule, Schedule
from evfi_ros.stream.settings import DEFAULT_FACTOR, LIVE, OF_THE_RENDERER, Settings
from evfi_ros.stream.shutter_watch import ShutterWatch
from evfi_ros.stream.synthesizer import Budget, Synthesizer

_log = logging.getLogger(__name__)
_FURTHEST_SYNC = 10 * SECOND
_MOST_AT_ONCE = 16  # Frames of one interval, when working ahead.


def _fitting(renderer: Renderer, given: dict[str, Any]) -> Settings:
    """Return the settings for a stream that uses `renderer`, or say which of them it cannot honour."""
    own, weights = {name: getattr(renderer.settings, name) for name in OF_THE_RENDERER}, renderer.weights
    chosen = {"model": weights.label.model, "weights": weights.path, "backend": renderer.engines.route.backend}
    settings = Settings(**own | given)
    for name, value in own.items():
        if (wanted := getattr(settings, name)) not in (None, "auto", value, actual := chosen.get(name, value)):
            raise EvfiError(f"{name}={wanted}: the renderer was made with {name}={actual}; make one for each")
    return settings


class Interpolator:
    """Turns a slow camera's frames and an event stream into a fast camera's frames.

    Keyword arguments are the fields of `Settings`. Use one object from one thread at a time. To go through
    many recordings with one engine, give each new stream the `renderer` of the first: the stream takes its model,
    mode and backend, and refuses others.

    Attributes:
        counts: `keyframes`, `made`, `shed_frames` and `thinned_events` so far, and the counts of `Ordering`.
        budget: All that is wanted, unless the node lowers it.
        spare_keyframes: How many to keep beyond those that frames need.
    """

    def __init__(self, renderer: Renderer | None = None, /, **settings: Any) -> None:
        with explained():
            self.settings = _fitting(renderer, settings) if renderer else Settings(**settings)
        self.renderer = renderer or Renderer(self.settings)
        self.ordering = Ordering(self.settings)
        self.alignment, self.counts = self.ordering.alignment, self.ordering.counts
        self.judge = EventJudge(self.ordering)
        predicts = self.settings.mode == "predict"
        self.aligner = AutoAlign(self.ordering, self.judge, predicts=predicts) if self.settings.auto_align else None
        self.budget, self.spare_keyframes = Budget(), 0
        self.requests, self.sync_requests = Requests(), Requests()
        self.shutter = ShutterWatch(self.ordering, self.settings)
        self._restorer = Restorer(self.renderer, self.ordering, self.shutter)
        self._synthesizer = Synthesizer(self.renderer, self.ordering, self.shutter, syncs=self.settings.history > 0)
        # The frames that are made or begun, then the present step's still to make, then its keyframe.
        self._made, self._jobs, self._keyframe = Backlog(), deque[Job](), list[Keyframe]()
        self.ordering.ring.release, self._works_ahead = self._made.release, False
        self._synced: list[Frame] = []
        self._begin_run()
        self.update()

    def push(self, item: Item) -> list[Frame]:
        """Take a frame or a batch of events, and return the frames that it completed, in time order."""
        return list(self.process(item))

    def process(self, item: Item) -> Iterator[Frame]:
        """Like `push`, but yield each frame as soon as it is made."""
        for cause in self.ordering.take(item):
            if cause is not Break.SENSOR_RESTART:
                yield from self.finished(ending=True)
                if cause is Break.RESTART:
                    _log.warning("time went back from %.3f s; starting again", self.ordering.keyframes[-1].t / SECOND)
                    self.sync_requests.miss_all(self.ordering.keyframes[-1].t)
                self._begin_run(self._schedule.planned_until if cause is Break.GAP else None)
            elif self.settings.mode == "interpolate" and not self.renderer.model.context:
                yield from self.finished(ending=True)  # The waiting frames get no better events than these.
        yield from self.finished()

    def run(self, items: Iterable[Item]) -> Iterator[Frame]:
        """Yield all the frames of a whole recording, and among them any for `sync`.

        It reads a few intervals ahead of the frames that it yields, until `request`, `sync` or `update` is called.
        """
        self._works_ahead = True
        try:
            for item in items:
                yield from self.process(item)
                yield from self.synced()
            self.ordering.finish()
            yield from self.finished(ending=True)
        except Exception:
            yield from self._due(0)  # What came before a broken input is not lost.
            raise
        finally:
            self._works_ahead = False
        yield from self.flush()
        yield from self.synced()

    def request(self, t: int) -> None:
        """Ask for one more frame, at exactly `t`, before the data around `t` arrives."""
        self._works_ahead = False
        t, done = operator.index(t), self._schedule.planned_until
        if done is not None and t < done:
            raise EvfiError(f"request({t}) comes too late: the frames up to {done} have been made")
        if t != done:
            self.requests.add(t)

    def sync(self, t: int) -> None:
        """Ask for a frame at exactly `t`, apart from the others, up to `history` seconds late. `synced` returns it."""
        self._works_ahead = False
        t, keyframes = operator.index(t), self.ordering.keyframes
        if keyframes and t - keyframes[-1].t > _FURTHEST_SYNC:
            self.sync_requests.miss(t, keyframes[-1].t)
        else:
            self.sync_requests.add(t)

    def synced(self) -> list[Frame]:
        """Return the frames for `sync` that can be made by now."""
        self._make_synced(ending=False)
        frames, self._synced = self._synced, []
        return [SyncedFrame(**vars(frame)) for frame in frames]

    def advance(self, t: int) -> list[Frame]:
        """Say that no more events before `t` will come, and return the frames that were waiting for them."""
        self.ordering.stop_waiting(operator.index(t))
        return list(self.finished())

    def flush(self) -> list[Frame]:
        """End the input, and return the remaining frames. Whatever was wrong with the events is logged."""
        self.ordering.finish()
        frames, keyframes = list(self.finished(ending=True)), self.ordering.keyframes
        self.sync_requests.miss_all(keyframes[-1].t if keyframes else None)
        self.requests.miss_all()
        if self.requests.missed:
            _log.warning("%d requested times lay outside the keyframes and got no frame", self.requests.missed)
        self.requests.missed = 0
        self.discard()
        if self.counts["made"]:
            self.judge.log_problems()
        return frames

    def discard(self) -> None:
        """Forget all frames and events that are held. The engine and the alignment stay."""
        self._made.clear()
        self.ordering.clear()
        self._jobs, self._keyframe = deque(), []
        self._begin_run()

    def update(self, **changes: Any) -> None:
        """Change `factor`, `rate`, `time_offset`, `confidence`, `deblur` or `exposure`. `factor` ends a `rate`."""
        self.settings = self.shutter.settings = self.changed(**changes)
        self.ordering.update(self.settings)
        self.shutter.follow_alignment()
        self._works_ahead = False

    def changed(self, **changes: Any) -> Settings:
        """Return the settings with `changes`, or say why they cannot be made. Any thread may call this."""
        if fixed := changes.keys() - LIVE:
            raise EvfiError(f"{min(fixed)} cannot change while the stream runs")
        with explained():
            settings = Settings(**vars(self.settings) | ({"rate": None} if changes.get("factor") else {}) | changes)
        if self.renderer.model.midpoint_only and (settings.rate or settings.factor not in (None, 1, 2, 4, 8)):
            raise EvfiError("these E-VFIA weights know only the midpoint: use factor 1, 2, 4 or 8, and no rate")
        if self.renderer.model.midpoint_only and settings.history:
            raise EvfiError("these E-VFIA weights know only the midpoint, so they cannot sync to other times")
        if self.renderer.weights.label.model == "deblur":
            raise EvfiError(f"{self.renderer.weights.path}: only restores keyframes, and makes none between them")
        if settings.confidence and not self.renderer.model.has_confidence:
            raise EvfiError(f"{self.renderer.weights.label.model} gives no confidence; use model=realtime")
        return settings

    @property
    def factor(self) -> int:
        return self.settings.factor or (2 if self.renderer.model.midpoint_only else DEFAULT_FACTOR)

    @property
    def makes_frames(self) -> bool:
        settings = self.settings
        is_asked = self.factor > 1 or settings.rate or settings.history or settings.deblur
        return bool(is_asked or self.requests.times or self.counts["made"])

    @property
    def working_size(self) -> Size | None:
        """The size at which the network sees the newest keyframe."""
        for frame in (keyframe.shown for keyframe in self.ordering.keyframes[-1:]):
            reduction = self.renderer.engines.reduction(frame, self.budget.coarsening)
            return frame.size[0] // reduction, frame.size[1] // reduction
        return None

    def finished(self, *, ending: bool = False) -> Iterator[Frame]:
        """Yield whatever is ready. After an error, calling this again goes on with the next keyframe."""
        while True:
            ahead = self._threads_ahead
            yield from self._due(ahead.count if ahead else 0)
            if self._jobs:
                # A batch, or all if fewer than that would be left.
                at_once = _MOST_AT_ONCE if ahead else self.renderer.engines.batch
                count = len(self._jobs) if len(self._jobs) < 2 * at_once else at_once
                # After an error, the step's other jobs would each fail in turn.
                jobs, self._jobs = self._jobs, deque()
                self._made.add(self._make([jobs.popleft() for _ in range(count)], ahead))
                self._jobs = jobs
            elif self._keyframe:
                self._made.add([self._copy(self._keyframe.pop())])
            elif not self._plan(ending=ending):
                break
        if ending:
            yield from self._due(0)
            self._make_synced(ending=True)

    def _due(self, threads: int) -> Iterator[Frame]:
        for frame in self._made.due(threads):
            self.counts["made" if frame.synthesized else "keyframes"] += 1
            yield frame

    @property
    def _threads_ahead(self) -> Threads | None:
        threads = self.renderer.engines.threads
        return threads if self._works_ahead and threads.count > 1 else None

    def _begin_run(self, planned_until: int | None = None) -> None:
        kind = PredictSchedule if self.settings.mode == "predict" else InterpolateSchedule
        self._schedule: Schedule = kind(
            self.renderer.model, self.ordering, self.requests, self._restorer, planned_until
        )

    def _plan(self, *, ending: bool) -> bool:
        if not self.ordering.keyframes:
            return False
        known_until = self._schedule.known_until
        if self.aligner and known_until is not None and self.makes_frames:
            self.aligner.observe(known_until, may_look=not self.budget.is_busy)
        self.judge.observe(ending=ending)
        self.shutter.follow_alignment()
        # A prediction from a keyframe may begin before its events are in, but restoring it may not.
        newest = self._schedule.waiting if self.settings.deblur else None
        if self.makes_frames and (until := newest.t if newest else known_until) is not None:
            may_look = self.budget.effort > 0 if self.settings.deblur else not self.budget.is_busy
            self.shutter.observe(until, may_look=may_look, ending=ending)
        step = self._schedule.take_step(Demand(self.factor, self.settings.rate, self.budget.effort), ending=ending)
        if step is None:
            self._forget()
            return False
        self._jobs += step.jobs
        self._keyframe += filter(None, [step.keyframe])
        self.counts["shed_frames"] += step.shed
        return True

    def _forget(self) -> None:
        keyframes = self.ordering.keyframes
        if len(keyframes) <= 1 + self.spare_keyframes:
            return
        present = min(self._schedule.planned_until or 0, keyframes[-1].t)
        oldest = min([present - round(self.settings.history * SECOND), *self.sync_requests.times[:1]])
        needed = min(self._schedule.needs_from(oldest), keyframes[-1 - self.spare_keyframes].t)
        if self.aligner and self.aligner.needs_from is not None:
            needed = min(needed, self.aligner.needs_from)
        if self.shutter.needs_from is not None:
            needed = min(needed, self.shutter.needs_from)
        if needed >= keyframes[1].t:
            self.ordering.forget_before(needed)

    def _make(self, jobs: list[Job], ahead: Threads | None = None) -> list[Frame]:
        if self.budget.effort:
            self._restore(jobs[0].keyframes)
            work = self._synthesizer.plan(jobs, self.budget, confidence=self.settings.confidence)
            if ahead:
                self._made.start(work, ahead)
                return []
            self._made.wait()
            with suppress(NoEngineError):
                return work()
        self.counts["shed_frames"] += len(jobs)
        return []

    def _make_synced(self, *, ending: bool) -> None:
        requests, keyframes = self.sync_requests, self.ordering.keyframes
        while requests.times and keyframes:
            t = requests.times[0]
            if (index := self.ordering.index_at(t)) < 0:
                requests.miss(requests.times.pop(0), keyframes[-1].t)
            elif keyframes[index].t == t:
                requests.meet(t)
                self._synced.append(self._copy(keyframes[index]))
            elif job := self._schedule.job_at(t, ending=ending):
                requests.meet(t)
                self._synced += self._make([job])
            else:
                return

    def _restore(self, keyframes: Iterable[Keyframe]) -> None:
        for keyframe in keyframes if self.settings.deblur and self.budget.effort else ():
            with suppress(NoEngineError):
                self._restorer.restore(keyframe, self.budget.coarsening, confidence=self.settings.confidence)

    def _copy(self, keyframe: Keyframe) -> Frame:
        self._restore([keyframe])
        frame, confidence = keyframe.output(restored=self.settings.deblur), None
        if self.settings.confidence:
            confidence = np.zeros(frame.image.shape[:2], np.float32) + (
                0 if frame.confidence is None else frame.confidence
            )
        return replace(frame, image=frame.image.copy(), confidence=confidence)
