"""Sharing a few pieces of work evenly between fewer threads."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait


class Turns:
    """Runs generators a step at a time and in turn, so that three frames on two cores take one and a half turns."""

    def __init__(self, threads: int) -> None:
        self._helpers = threads - 1
        self._pool = ThreadPoolExecutor(threads, "evfi network")

    def finish(self, tasks: Iterable[Iterator[None]]) -> None:
        waiting = deque(tasks)
        helpers = [self._pool.submit(_work, waiting) for _ in range(min(self._helpers, len(waiting) - 1))]
        try:
            _work(waiting)
        except BaseException:
            waiting.clear()
            raise
        finally:
            # One that has not started yet, on a busy machine, is not waited for.
            started = wait([helper for helper in helpers if not helper.cancel()]).done
        for helper in started:
            helper.result()


def _work(waiting: deque[Iterator[None]]) -> None:
    while True:
        try:
            task = waiting.popleft()
        except IndexError:
            return
        if next(task, StopIteration) is None:
            waiting.append(task)
