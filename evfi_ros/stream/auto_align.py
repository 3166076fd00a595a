"""Showing intervals to the alignment tracker while the stream runs, and applying its verdicts."""

from __future__ import annotations

import logging
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from evfi_ros.align.evidence import REACH, SHORTEST_INTERVAL, Evidence
from evfi_ros.align.timing import LEAST_MATCH
from evfi_ros.align.tracker import AlignmentTracker, Verdict
from evfi_ros.items import MILLISECOND, SECOND
from evfi_ros.stream.event_judge import EventJudge
from evfi_ros.stream.ordering import Keyframe, Ordering

_log = logging.getLogger(__name__)
_REST = SECOND // 2  # Between looks while all is well,
_OTHER_MOTION = 1.5  # unless the event rate changes by this factor.
_LONG_INTERVAL = SECOND // 10
_EVENTS_TO_CHECK, _EVENTS_TO_SEARCH = 250_000, 1_000_000


def _at_once(work: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(work())
    return future


def evidence_of(ordering: Ordering, first: Keyframe, second: Keyframe, most: int, reach: int = REACH) -> Evidence:
    """Return a copy of what lies between two keyframes and `reach` around, as it would be with no lag taken out."""
    start, end = (t - ordering.alignment.lag for t in ordering.event_times([first, second]))
    events = ordering.ring.between(start - reach, end + reach).sample(most)
    return Evidence(first.original.image, second.original.image, start, end, events, second.shown.white)


class AutoAlign:
    """Looks only at data that the next frame must wait for anyway, so it does not matter which topic is ahead.

    Attributes:
        run: Starts a piece of work. The node gives it a thread; by default it is done at once.
    """

    def __init__(self, ordering: Ordering, judge: EventJudge, *, predicts: bool) -> None:
        self._predicts = predicts
        self.run: Callable[[Callable[[], Any]], Future[Any]] = _at_once
        self._ordering, self._alignment, self._judge = ordering, ordering.alignment, judge
        self._rig: tuple[object, ...] = ()
        self._tracker: AlignmentTracker | None = None
        self._verdict = Verdict(None)
        self._look: Future[Verdict] | None = None
        self._first: Keyframe | None = None  # Of the next interval.
        self._looked_at, self._event_rate = 0, 0.0

    @property
    def status(self) -> str:
        verdict = self._verdict
        if verdict.typical < LEAST_MATCH:
            return "too little motion so far, or events that do not match the frames"
        return f"events match frames at {verdict.typical:.2f}, and come {verdict.lag / MILLISECOND:.1f} ms late"

    @property
    def needs_from(self) -> int | None:
        return self._first.t if self._first in self._ordering.keyframes else None

    def observe(self, known_until: int, *, may_look: bool = True) -> None:
        """Learn from what has happened up to `known_until`. Most calls find nothing to do."""
        ordering, alignment, keyframes = self._ordering, self._alignment, self._ordering.keyframes
        if self._rig != (rig := (alignment.given, alignment.event_size, alignment.frame_size)):
            self._rig, self._tracker, self._look, self._verdict, alignment.lag = rig, None, None, Verdict(None), 0
        self._collect()
        may_look &= ordering.ring.newest is not None
        first = self._first if self._first and self._first in keyframes else keyframes[0]
        while (index := ordering.index_at(first.t + SHORTEST_INTERVAL - 1) + 1) < len(keyframes):
            second = keyframes[index]
            if may_look and self._tracker is None and second.t <= known_until:
                self._glance(first, second)
            needed = second.t + max(REACH - alignment.lag, 0)
            if needed > known_until or (may_look and not ordering.has_events_until(needed)):
                break
            if may_look and self._look is None:
                self._consider(first, second)
            first = second
        self._first = first

    def _glance(self, first: Keyframe, second: Keyframe) -> None:
        """Between slow keyframes a full proof takes long, so the first interval is looked at before it is used."""
        if second.t - first.t >= _LONG_INTERVAL and self._alignment.given and self._ordering.has_events_until(second.t):
            evidence = evidence_of(self._ordering, first, second, _EVENTS_TO_CHECK, reach=0)
            self._start(self._own_tracker().glance, evidence)

    def _consider(self, first: Keyframe, second: Keyframe) -> None:
        alignment, (start, end) = self._alignment, self._ordering.event_times([first, second])
        rate = len(self._ordering.ring.between(start, end)) / (end - start)
        is_same_motion = self._event_rate / _OTHER_MOTION < rate < self._event_rate * _OTHER_MOTION
        rest = _REST if is_same_motion else _REST // 8
        if not rate or (self._verdict.is_settled and 0 <= first.t - self._looked_at < rest):
            return
        self._looked_at, self._event_rate = first.t, rate
        most = _EVENTS_TO_CHECK if alignment.calibration else _EVENTS_TO_SEARCH
        self._start(self._own_tracker().examine, evidence_of(self._ordering, first, second, most))

    def _own_tracker(self) -> AlignmentTracker:
        if self._tracker is None:
            given, event_size, (frame_size, _) = (
                self._alignment.given,
                self._alignment.event_size,
                self._alignment.framing,
            )
            self._tracker = AlignmentTracker(given, event_size or frame_size, frame_size, predicts=self._predicts)
        return self._tracker

    def _start(self, look: Callable[[Evidence], Verdict], evidence: Evidence) -> None:
        self._look = self.run(partial(look, evidence))
        self._collect()

    def _collect(self) -> None:
        if self._look is None or not self._look.done():
            return
        look, self._look, alignment = self._look, None, self._alignment
        self._verdict = verdict = look.result()
        self._judge.note_match(verdict.match)
        if verdict.calibration is not alignment.calibration:
            _log.info("auto_align: %s", self._describe(verdict))
            alignment.use(verdict.calibration)
            self._judge.forget_matches()
        if abs(verdict.lag - alignment.lag) > 2 * MILLISECOND:
            _log.info("auto_align: events come %.1f ms late", verdict.lag / MILLISECOND)
        alignment.lag = verdict.lag

    def _describe(self, verdict: Verdict) -> str:
        new, old = verdict.calibration, self._alignment.calibration
        if new is None or new is self._alignment.given:
            return "took back a change that no longer fits"
        if old is not None and new.homography is old.homography:
            return "the events have the opposite polarity"
        return "registered the event sensor; evfi calibrate would save that for the next start"
