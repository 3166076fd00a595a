"""Publishing an interval's frames evenly, although they are made in a burst."""

from __future__ import annotations

import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from statistics import median

from evfi_ros.items import SECOND
from evfi_ros.stream.frame_order import LONGEST_INTERVAL

_CATCH_UP = 0.97  # Slightly short gaps use up any delay that one late frame left behind.
_LONGEST_STALL = 0.1  # Seconds.


class KeyframeRate:
    """How keyframes have lately arrived: a bag may be played at any speed."""

    def __init__(self) -> None:
        self._keyframes: deque[tuple[int, float]] = deque(maxlen=16)
        self.stamp_interval = 0.0  # Seconds, by their stamps.
        self.interval = 0.0  # Seconds, by the wall clock.

    def note(self, t: int, arrival: float) -> None:
        if self._keyframes and not 0 < t - self._keyframes[-1][0] < LONGEST_INTERVAL:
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

    def __init__(self, rate: KeyframeRate, on_error: Callable[[Exception], None]) -> None:
        self._rate, self._on_error = rate, on_error
        self._queue: queue.SimpleQueue[tuple[float, Callable[[], None]] | None] = queue.SimpleQueue()
        self._last: tuple[int, float] | None = None
        self._present_due: float | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="evfi pacer", daemon=True)
        self._thread.start()

    @property
    def overdue(self) -> float:
        """Seconds by which the frame that is being published has missed its turn."""
        due = self._present_due
        return 0.0 if due is None else max(time.monotonic() - due, 0)

    def submit(self, t: int, publish: Callable[[], None], *, at_once: bool = False) -> None:
        due = now = time.monotonic()
        if self._last and not at_once:
            gap = (t - self._last[0]) / SECOND * self._rate.slowness
            due = min(max(self._last[1] + _CATCH_UP * gap, now), now + self._rate.interval)
        self._last = t, due
        # If even keyframes are too many for the subscribers, waiting makes the inbox drop them.
        while self._queue.qsize() > 1 and self.overdue > _LONGEST_STALL and not self._stopping.wait(0.001):
            pass
        self._queue.put((due, publish))

    def stop(self) -> None:
        self._stopping.set()
        self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        for due, publish in iter(self._queue.get, None):
            if self._stopping.wait(max(due - time.monotonic(), 0)):
                return
            self._present_due = due
            try:
                publish()
            except Exception as error:
                self._on_error(error)
            self._present_due = None
