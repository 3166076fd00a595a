"""Publishing an interval's frames evenly, although they are made in a burst."""

from __future__ import annotations

import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from statistics import median

from evfi_ros.items import SECOND

_CATCH_UP = 0.97  # Slightly short gaps use up any delay that one late frame left behind.


class Rhythm:
    """How keyframes have lately arrived: a bag may be played at any speed."""

    def __init__(self) -> None:
        self._keyframes: deque[tuple[int, float]] = deque(maxlen=16)
        self.stamp_interval = 0.0  # Seconds, by their stamps.
        self.interval = 0.0  # Seconds, by the wall clock.

    def note(self, t: int, arrival: float) -> None:
        if self._keyframes and not 0 < t - self._keyframes[-1][0] < 3 * SECOND:
            self._keyframes.clear()
        self._keyframes.append((t, arrival))
        if (steps := len(self._keyframes) - 1) > 0:
            stamps, arrivals = zip(*self._keyframes, strict=True)
            # Medians over several steps: neither a pause nor a burst moves them.
            lag = (steps + 3) // 4
            self.stamp_interval = median(b - a for a, b in zip(stamps, stamps[lag:], strict=False)) / lag / SECOND
            self.interval = median(b - a for a, b in zip(arrivals, arrivals[lag:], strict=False)) / lag

    @property
    def newest(self) -> tuple[int, float] | None:
        return self._keyframes[-1] if self._keyframes else None

    @property
    def slowness(self) -> float:
        """Wall seconds in a second of the stream."""
        return self.interval / self.stamp_interval if self.stamp_interval and self.interval else 1.0


class Pacer:
    """Runs each `publish` at its turn, on a thread that otherwise sleeps. None waits longer than one interval."""

    def __init__(self, rhythm: Rhythm, on_error: Callable[[Exception], None]) -> None:
        self._rhythm, self._on_error = rhythm, on_error
        self._queue: queue.SimpleQueue[tuple[float, Callable[[], None]] | None] = queue.SimpleQueue()
        self._last: tuple[int, float] | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="evfi pacer", daemon=True)
        self._thread.start()

    def __len__(self) -> int:
        return self._queue.qsize()

    def submit(self, t: int, publish: Callable[[], None]) -> None:
        due = now = time.monotonic()
        if self._last:
            gap = (t - self._last[0]) / SECOND * self._rhythm.slowness
            due = min(max(self._last[1] + _CATCH_UP * gap, now), now + self._rhythm.interval)
        self._last = t, due
        self._queue.put((due, publish))

    def stop(self) -> None:
        self._stopping.set()
        self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        for due, publish in iter(self._queue.get, None):
            if self._stopping.wait(max(due - time.monotonic(), 0)):
                return
            try:
                publish()
            except Exception as error:
                self._on_error(error)
