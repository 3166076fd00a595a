"""Compiling kernels and building engines in the background, one at a time, while keyframes pass through."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from evfi_ros.items import Frame
from evfi_ros.ros.background import in_background
from evfi_ros.ros.faults import Faults
from evfi_ros.stream.engine_pool import EnginePool

_RETRY = 2.0  # Seconds before a backend that failed is opened again.


class EngineBuilder:
    """It lives as long as the engines, so a build that outlasts one activation of the node is the next one's too.

    Attributes:
        holds_frames_up: The engine that the newest keyframe needs is missing.
    """

    def __init__(self, engines: EnginePool, faults: Faults, compile_kernels: Callable[[], None]) -> None:
        self.engines, self._faults = engines, faults
        engines.builds_on_demand = False
        self.holds_frames_up, self._retry_at = False, 0.0
        self._work = self._compiling = self._start(compile_kernels)

    @property
    def is_compiling(self) -> bool:
        return not self._compiling.done()

    def _start(self, work: Callable[[], object]) -> Future[Any]:
        def run() -> None:
            try:
                work()
            except Exception as error:
                self._retry_at = time.monotonic() + _RETRY
                self._faults.report(error)

        return in_background(run)

    def provide(
        self, frame: Frame, coarsening: int, *, overloaded: bool, patience: float, restoring: EnginePool | None = None
    ) -> None:
        """See to the engines for frames like this one, and wait that many seconds for a build that starts now."""
        pools = [self.engines, *filter(None, [restoring])]

        def missing(steps: int) -> list[tuple[EnginePool, int]]:
            wanted = ((pool, pool.reduction(frame, coarsening + steps)) for pool in pools)
            return [(pool, reduction) for pool, reduction in wanted if not pool.find(frame, reduction)]

        if self._work.done() and time.monotonic() >= self._retry_at:
            if needed := missing(0):
                self._work = self._start(partial(needed[0][0].build, frame, needed[0][1]))
                wait([self._work], patience)
            elif (coarser := missing(1)) and (coarser[0][0].route.backend == "numba" or overloaded):
                # Ahead of need where that is cheap: there is no time for it once the backlog grows.
                self._work = self._start(partial(coarser[0][0].build, frame, coarser[0][1], quiet=True))
        self.holds_frames_up = any(pool is self.engines for pool, _ in missing(0))
