"""The messages that wait for the worker, and which of them it takes next."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from evfi_ros.ros.overload import Deadlines

_MOST_BYTES = 256 << 20  # Of each topic.


class Message(NamedTuple):
    """`arrival` is in seconds, on the monotonic clock. `dropped` is how many before it, on its topic, were."""

    arrival: float
    kind: str
    data: bytes
    dropped: int = 0


class _Queue:
    def __init__(self) -> None:
        self.messages = deque[Message]()
        self.received = self.dropped = self._bytes = self._newly_dropped = 0

    @property
    def oldest(self) -> float:
        return self.messages[0].arrival if self.messages else float("inf")

    def put(self, message: Message) -> None:
        self.messages.append(message)
        self.received, self._bytes = self.received + 1, self._bytes + len(message.data)
        while self._bytes > _MOST_BYTES and len(self.messages) > 1:
            self.drop()

    def drop(self) -> None:
        self._bytes -= len(self.messages.popleft().data)
        self.dropped, self._newly_dropped = self.dropped + 1, self._newly_dropped + 1

    def pop(self) -> Message:
        message, dropped, self._newly_dropped = self.messages.popleft(), self._newly_dropped, 0
        self._bytes -= len(message.data)
        return message._replace(dropped=dropped) if dropped else message


class Inbox:
    """In order of arrival while the worker keeps up. When it does not, keyframes go first and stale input is dropped.

    Any thread may put; one takes.
    """

    def __init__(self, deadlines: Deadlines) -> None:
        self._deadlines = deadlines
        self._images, self._events = _Queue(), _Queue()
        self._calls = deque[Callable[[], None]]()
        self._filled = threading.Condition(threading.Lock())

    @property
    def counts(self) -> Counter[str]:
        images, events = self._images, self._events
        return Counter(
            images=images.received,
            dropped_images=images.dropped,
            packets=events.received,
            dropped_packets=events.dropped,
        )

    @property
    def oldest(self) -> float:
        """The arrival of the message that has waited longest."""
        with self._filled:
            return min(self._images.oldest, self._events.oldest)

    def put_image(self, kind: str, data: bytes, arrival: float) -> None:
        with self._filled:
            self._images.put(Message(arrival, kind, data))
            self._filled.notify()

    def put_events(self, kind: str, data: bytes, arrival: float) -> None:
        with self._filled:
            self._events.put(Message(arrival, kind, data))
            self._filled.notify()

    def call(self, work: Callable[[], None]) -> None:
        """Have `work` run on the worker's thread."""
        with self._filled:
            self._calls.append(work)
            self._filled.notify()

    def wait(self, seconds: float) -> None:
        with self._filled:
            if not (self._calls or self._images.messages or self._events.messages):
                self._filled.wait(seconds)

    def take(self, now: float, *, drops_events: bool = False) -> Message | Callable[[], None] | None:
        deadlines, images, events = self._deadlines, self._images, self._events
        with self._filled:
            if self._calls:
                return self._calls.popleft()
            while drops_events and events.messages:
                events.drop()
            if now - events.oldest > deadlines.stale_events:
                # Well past the limit, so that what follows is a whole stretch and not every other packet.
                while now - events.oldest > deadlines.overtaking:
                    events.drop()
            while now - images.oldest > deadlines.stale_images and len(images.messages) > 1:
                images.drop()
            if images.messages and (images.oldest <= events.oldest or now - events.oldest > deadlines.overtaking):
                return images.pop()
            return events.pop() if events.messages else None
