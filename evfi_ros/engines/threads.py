"""Sharing work between a backend's CPU threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


class Threads:
    """The caller works too, and never waits for a helper to start, so a task may itself call `map`."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._helpers = ThreadPoolExecutor(count, "evfi engine")

    def start(self, task: Callable[[], Result], after: Future[Any] | None = None) -> Future[Result]:
        """Leave a task to the helpers. While it waits for the one that it comes `after`, it takes none of them."""
        if after is None:
            return self._helpers.submit(task)
        outcome = Future[Result]()

        def follow() -> None:
            try:
                outcome.set_result(task())
            except BaseException as error:
                outcome.set_exception(error)

        after.add_done_callback(lambda _: self._helpers.submit(follow))
        return outcome

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        results: list[Any] = [None] * len(tasks)

        def work(share: int) -> None:
            for index in range(share, len(tasks), self.count):
                results[index] = function(tasks[index])

        # The caller has the largest share, because only a helper that is done can join the work within a task.
        helping = {self._helpers.submit(work, share): share for share in range(1, min(self.count, len(tasks)))}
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
