"""Grading the stream now and then, in the background."""

from __future__ import annotations

from concurrent.futures import Future
from typing import Any

from evfi_ros.evaluation.self_grade import SelfGrade
from evfi_ros.ros.background import in_background
from evfi_ros.stream.interpolator import Interpolator


class LiveGrade(SelfGrade):
    """Like the `EngineBuilder` it outlives an activation, so that its renderer never serves two threads."""

    def __init__(self, stream: Interpolator, every: float) -> None:
        super().__init__(stream)
        self._every, self._due = every, 0.0
        self._grading: Future[Any] | None = None

    def step(self, now: float) -> None:
        if self._grading and self._grading.done():
            finished, self._grading = self._grading, None
            finished.result()
        if now >= self._due and not self._grading and (work := self.sample()):
            self._grading, self._due = in_background(work), now + self._every
