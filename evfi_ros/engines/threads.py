"""Sharing work between a backend's CPU threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


class Threads:
    """The caller works too, and never waits for a helper to start, so a task may itself call `map`."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._helpers = ThreadPoolExecutor(count, "evfi engine")
        self._started: set[Future[Any]] = set()

    @property
    def free(self) -> int:
        """How many threads could share a piece of work now, the caller's own among them."""
        return max(self.count - max(len(self._started) - 1, 0), 1)

    def _submit(self, work: Callable[[], None]) -> Future[None] | None:
        try:
            return self._helpers.submit(work)
        except RuntimeError:  # Python is exiting, and helpers take nothing more.
            return None

    def start(self, task: Callable[[], Result], after: Future[Any] | None = None) -> Future[Result]:
        """Leave a task to the helpers. While it waits for the one that it comes `after`, it takes none of them."""
        outcome = Future[Result]()

        def work() -> None:
            try:
                outcome.set_result(task())
            except BaseException as error:
                outcome.set_exception(error)
            self._started.discard(outcome)

        def submit(_: object = None) -> None:
            self._started.add(outcome)
            if not self._submit(work):
                work()

        after.add_done_callback(submit) if after else submit()
        return outcome

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        if (count := min(self.free, len(tasks))) <= 1:
            return [function(task) for task in tasks]
        results: list[Any] = [None] * len(tasks)

        def work(share: int) -> None:
            for index in range(share, len(tasks), count):
                results[index] = function(tasks[index])

        # The caller has the largest share, because only a helper that is done can join the work within a task.
        helping = {self._submit(partial(work, share)) or Future[None](): share for share in range(1, count)}
        try:
            work(0)
            for helper, share in helping.items():
                if helper.cancel():
                    work(share)
        finally:
            for helper in [helper for helper in helping if not helper.cancel()]:
                helper.result()
        return results


ONE_THREAD = Threads(1)
