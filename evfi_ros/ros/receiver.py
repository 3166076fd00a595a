"""A subscription with a thread of its own.

The executor rebuilds its list of every service and timer for each message, which costs five times as much as
taking it. This waits and takes as `rclpy.wait_for_message` does.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.subscription import SubscriptionEventCallbacks

_LONGEST_WAIT = 50_000_000  # Nanoseconds, after which the thread looks whether it should stop.
_LONGEST_QUEUEING = 60.0  # Seconds. More means that the middleware keeps no such time, or that the clock was set.


def _arrival(info: Any) -> float:
    """Return when the middleware got a message, on the monotonic clock. On a starved CPU that is long ago."""
    age = (time.time_ns() - info.get("received_timestamp", 0)) / 1e9
    return time.monotonic() - (age if 0 < age < _LONGEST_QUEUEING else 0)


class _NotForTheExecutor(ReentrantCallbackGroup):
    def can_execute(self, entity: Any) -> bool:
        return False


class Receiver:
    """Calls `take` with the bytes of each message and its time of arrival, and `on_error` with whatever goes wrong."""

    def __init__(
        self,
        node: Node,
        kind: Any,
        topic: str,
        qos: QoSProfile,
        take: Callable[[bytes, float], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        self._node, self._take, self._on_error, self._is_open = node, take, on_error, True
        self._subscription = node.create_subscription(
            kind,
            topic,
            lambda _: None,
            qos,
            callback_group=_NotForTheExecutor(),
            event_callbacks=SubscriptionEventCallbacks(use_default_callbacks=False),
            raw=True,
        )
        self._thread = threading.Thread(target=self._run, name=f"evfi {topic}", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        handle, kind = self._subscription.handle, self._subscription.msg_type
        wait_set = rclpy_implementation.WaitSet(1, 0, 0, 0, 0, 0, self._node.context.handle)
        while self._is_open:
            taken = None
            try:
                if taken := handle.take_message(kind, True):
                    self._take(taken[0], _arrival(taken[1]))
                else:
                    wait_set.clear_entities()
                    wait_set.add_subscription(handle)
                    wait_set.wait(_LONGEST_WAIT)
            except Exception as error:
                self._on_error(error)
                time.sleep(0 if taken else _LONGEST_WAIT / 1e9)
        wait_set.destroy_when_not_in_use()

    def close(self) -> None:
        self._is_open = False
        self._thread.join()
        self._node.destroy_subscription(self._subscription)
