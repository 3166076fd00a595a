"""Measuring the lag and the registration while the stream runs."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from evfi_ros.align.evidence import REACH, SHORTEST_INTERVAL, Evidence
from evfi_ros.align.geometry import Calibration
from evfi_ros.align.registration import Fit, register
from evfi_ros.align.timing import LagEstimate, correlations
from evfi_ros.items import MILLISECOND, SECOND, Array
from evfi_ros.stream.schedule import Keyframe
from evfi_ros.stream.supply import EventSupply

_log = logging.getLogger(__name__)
_EAGER = 16  # Intervals that are all looked at; after those, one in `_REST`.
_REST = SECOND // 2
_FEWEST_TO_REGISTER, _MOST_TO_REGISTER = 3, 8
_LONGEST_PAUSE = 40  # Looks between two attempts to register.
_SMALLEST_SIDE = 48
_EVENTS_FOR_LAG, _EVENTS_FOR_SEARCH = 250_000, 1_000_000


def _at_once(work: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(work())
    return future


class AutoAlign:
    """Changes the supply's alignment once the evidence is clear, and never before.

    Attributes:
        run: Starts a piece of work. The node gives it a thread; by default it is done at once.
    """

    def __init__(self, supply: EventSupply, *, predicts: bool, registers: bool) -> None:
        self.run: Callable[[Callable[[], Any]], Future[Any]] = _at_once
        self._supply, self._predicts, self._registers = supply, predicts, registers
        self._forget()

    def _forget(self) -> None:
        self._sizes = self._supply.event_size, self._supply.frame_size
        self._timing, self._inverted = LagEstimate(), False
        self._evidence: deque[Evidence] = deque(maxlen=_MOST_TO_REGISTER)
        self._registered = not self._registers
        self._looks, self._next_attempt = 0, _FEWEST_TO_REGISTER
        self._jobs: deque[tuple[Future[Any], Callable[[Any], None]]] = deque()
        self._supply.lag = 0
        self.restart()

    def restart(self) -> None:
        self._keyframes: deque[Keyframe] = deque()
        self._not_before: int | None = None

    @property
    def status(self) -> str:
        if not self._timing.is_clear:
            return "too little motion so far, or events that do not match the frames"
        return f"events match frames at {self._timing.match:.2f}, and come {self._timing.lag / MILLISECOND:.1f} ms late"

    @property
    def needs_events_from(self) -> float:
        return self._sensor_time(self._keyframes[0]) - REACH if self._keyframes else np.inf

    def _sensor_time(self, keyframe: Keyframe) -> int:
        return self._supply.event_time(keyframe) - self._supply.lag

    def observe(self, keyframes: Sequence[Keyframe], known_until: int) -> None:
        """Learn from what has happened up to `known_until`. Most calls find nothing to do."""
        if self._sizes != (self._supply.event_size, self._supply.frame_size):
            self._forget()
        for keyframe in keyframes:
            if keyframe.t <= known_until and (self._not_before is None or keyframe.t >= self._not_before):
                self._keyframes.append(keyframe)
                self._not_before = keyframe.t + SHORTEST_INTERVAL
        self._collect()
        while len(self._keyframes) > 1 and self._is_over(self._keyframes[1].t, known_until):
            first = self._keyframes.popleft()
            if not self._jobs:
                self._look(first, self._keyframes[0])
            if self._looks >= _EAGER:
                self._not_before = max(self._keyframes[-1].t, first.t + _REST) + 1
                self._keyframes.clear()

    @property
    def _hurries(self) -> bool:
        """Whether to look at an interval before its frames are made, without waiting for the events after it.

        The events around its start tell the lag well enough, but a search for the registration needs them all.
        """
        return self._supply.calibration is not None and (self._timing.is_clear or self._looks < _FEWEST_TO_REGISTER - 1)

    def _is_over(self, t: int, known_until: int) -> bool:
        needed = t + REACH - self._supply.lag
        if self._predicts:
            return needed <= known_until
        return self._supply.complete(t if self._hurries else needed) or known_until > needed + SECOND

    def _look(self, first: Keyframe, second: Keyframe) -> None:
        supply, start, end = self._supply, self._sensor_time(first), self._sensor_time(second)
        raw = supply.ring.between(start - REACH, end + REACH)
        if not len(raw) or end <= start or supply.event_size is None:
            return
        self._looks += 1
        white = second.shown.white
        if supply.calibration:
            mapped = supply.mapped(raw).sample(_EVENTS_FOR_LAG)
            evidence = Evidence(first.shown.image, second.shown.image, start, end, mapped, white)
            self._start(partial(correlations, evidence), self._take_correlations)
        if not self._registered and min(*supply.event_size, *first.original.size) >= _SMALLEST_SIDE:
            # Checking a registration takes fewer events than finding one.
            sample = raw.sample(_EVENTS_FOR_LAG if supply.calibration else _EVENTS_FOR_SEARCH)
            self._evidence.append(Evidence(first.original.image, second.original.image, start, end, sample, white))
            if self._looks >= self._next_attempt:
                self._next_attempt = self._looks + min(self._looks, _LONGEST_PAUSE)
                guess = Fit(supply.calibration.homography, self._timing.lag) if supply.calibration else None
                self._start(partial(register, list(self._evidence), supply.event_size, guess), self._take_fit)

    def _start(self, work: Callable[[], Any], take: Callable[[Any], None]) -> None:
        self._jobs.append((self.run(work), take))
        self._collect()

    def _collect(self) -> None:
        while self._jobs and self._jobs[0][0].done():
            future, take = self._jobs.popleft()
            take(future.result())

    def _take_correlations(self, correlation: Array) -> None:
        self._timing.add(-correlation if self._inverted else correlation)
        if self._timing.inverted != self._inverted and self._supply.calibration:
            _log.info("auto_align: the events have the opposite polarity")
            self._inverted = self._timing.inverted
            self._supply.use(replace(self._supply.calibration, inverted=not self._supply.calibration.inverted))
        self._apply_lag()

    def _apply_lag(self) -> None:
        lag = self._timing.lag
        if abs(lag - self._supply.lag) > 2 * MILLISECOND:
            _log.info("auto_align: events come %.1f ms late", lag / MILLISECOND)
        self._supply.lag = lag

    def _take_fit(self, fit: Fit) -> None:
        if not fit.is_clear:
            return
        self._registered = True
        self._evidence.clear()
        known = self._supply.calibration
        if known is None or known.homography is not fit.homography:
            _log.info("auto_align: registered the event sensor; evfi calibrate would save that for the next start")
            self._supply.use(Calibration(fit.homography, inverted=fit.correlation < 0))
            self._timing, self._inverted = LagEstimate(), False
            self._timing.lag = round(fit.lag)
            self._apply_lag()
