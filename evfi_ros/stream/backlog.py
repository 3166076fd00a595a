"""The frames that are due, in order, some of which the engine's threads are still making."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, wait
from typing import NamedTuple

import numpy as np

from evfi_ros.engines.threads import Threads
from evfi_ros.items import Array, Frame
from evfi_ros.stream.synthesizer import Work

_MOST_BYTES = 48 << 20  # Of frames, for each thread.


class _Started(NamedTuple):
    work: Work
    frames: Future[list[Frame]]


class Backlog:
    """Whole intervals side by side keep threads far busier than sharing out each of their steps."""

    def __init__(self) -> None:
        self._entries = deque[Frame | _Started]()

    @property
    def _started(self) -> list[_Started]:
        return [entry for entry in self._entries if isinstance(entry, _Started)]

    def add(self, frames: list[Frame]) -> None:
        self._entries += frames

    def start(self, work: Work, threads: Threads) -> None:
        """Work on one interval is done in order, because it builds on what is kept there."""
        before = [each.frames for each in self._started if each.work.interval is work.interval]
        self._entries.append(_Started(work, threads.start(work, after=before[-1] if before else None)))

    def due(self, threads: int) -> Iterator[Frame]:
        """Yield the frames that are made, and wait for more until what is left is just enough for that many threads."""
        entries = self._entries
        while entries:
            if isinstance(first := entries[0], Frame):
                entries.popleft()
                yield first
            elif first.frames.done() or self._is_enough(threads):
                wait([first.frames])  # Ctrl-C here must not lose track of it.
                entries.popleft()
                entries.extendleft(reversed(first.frames.result()))
            else:
                return

    def _is_enough(self, threads: int) -> bool:
        works = [each.work for each in self._started]
        size = sum(len(work.stamps) * work.interval.keyframes[0].image.nbytes for work in works)
        return size > _MOST_BYTES * threads or len({work.interval for work in works}) > threads + 1

    def release(self, times: Array) -> None:
        """Wait until no work reads the events that have their `times` in this memory."""
        if busy := [each.frames for each in self._started if np.may_share_memory(each.work.events.t, times)]:
            wait(busy)

    def wait(self) -> None:
        wait([each.frames for each in self._started])

    def clear(self) -> None:
        self.wait()
        self._entries.clear()
