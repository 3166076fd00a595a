"""Subscriptions that take their message type and their QoS from whoever publishes."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from evfi_ros.errors import EvfiError
from evfi_ros.events import message_types
from evfi_ros.events.messages import EVENT_PACKET
from evfi_ros.ros.receiver import Receiver

_log = logging.getLogger(__name__)
_STAMPS = ("std_msgs/Header", "builtin_interfaces/Time")


def message_class(name: str) -> Any:
    package, _, kind = name.split("/")
    try:
        return getattr(import_module(f"{package}.msg"), kind)
    except (ImportError, AttributeError) as error:
        apt = f"ros-$ROS_DISTRO-{package.replace('_', '-')}"
        raise EvfiError(f"the message package {package} is missing: install {apt}, or build and source it") from error


def _fields(name: str) -> Any:
    return message_class(name).get_fields_and_field_types().items()


@cache
def _decoded_as(name: str) -> str:
    """Return the event type that has the same fields, or else the type itself."""
    try:
        return message_types.by_fields(_fields(name), _fields) or name
    except ValueError:
        return message_types.by_name(name) or name  # Subscribing then names the package that is missing.


class Input:
    """One topic, as raw bytes.

    Args:
        node: The subscriber.
        topic: Before remapping.
        types: The message types that can be used, the usual one first. None for any that begins with a stamp.
        take: Called with the type, the bytes and the arrival of each message, on a thread of this topic's own.
        on_error: Called with whatever that thread raises.
        depth: Of the queue.
        reliable: Be reliable where every publisher is, since large best-effort messages get lost.
        latched: Also get the message that a latching publisher sent before.

    Attributes:
        problem: Why nothing can arrive, and what to do about it.
    """

    def __init__(
        self,
        node: Node,
        topic: str,
        types: Sequence[str] | None,
        take: Callable[[str, bytes, float], None],
        on_error: Callable[[Exception], None],
        *,
        depth: int,
        reliable: bool,
        latched: bool = False,
    ) -> None:
        self._node, self._topic, self._types, self._take = node, topic, types, take
        self._depth, self._reliable, self._latched = depth, reliable, latched
        self._on_error = on_error
        self.name = node.resolve_topic_name(topic)
        self.problem: str | None = None
        self._receiver: Receiver | None = None
        self._terms: tuple[str, bool, bool] | None = None
        self.follow()

    def follow(self) -> None:
        """Look at the topic's publishers, and subscribe again if they call for it."""
        publishers = self._node.get_publishers_info_by_topic(self.name)
        usable = [publisher for publisher in publishers if self._accepts(publisher.topic_type)]
        if not usable:
            found = f"has the type {publishers[0].topic_type}" if publishers else "has no publisher"
            fix = f"remap {self._topic}" if self._types else "set sync_topic"
            self.problem = f"{self.name} {found}; {fix} to {self._candidates()}"
            if self._terms or not self._types:
                return
        offers = [publisher.qos_profile for publisher in usable]
        reliable = self._reliable and all(offer.reliability == ReliabilityPolicy.RELIABLE for offer in offers)
        latched = (
            self._latched and bool(offers) and all(o.durability == DurabilityPolicy.TRANSIENT_LOCAL for o in offers)
        )
        terms = ([*(publisher.topic_type for publisher in usable), *(self._types or ())][0], reliable, latched)
        try:
            if terms != self._terms:
                self._subscribe(*terms)
            self.problem = None if usable else self.problem
        except EvfiError as error:
            if usable and self.problem != str(error):
                self.problem = str(error)
                _log.error("%s", error)

    def _accepts(self, kind: str) -> bool:
        if self._types:
            return kind in self._types or (EVENT_PACKET in self._types and _decoded_as(kind) in self._types)
        try:
            return next(iter(message_class(kind).get_fields_and_field_types().values()), "") in _STAMPS
        except EvfiError:
            return True  # Subscribing then names the package that is missing.

    def _candidates(self) -> str:
        topics = self._node.get_topic_names_and_types()
        names = [name for name, types in topics if any(map(self._accepts, types)) and "/interpolated/" not in name]
        published = [name for name in names if self._node.count_publishers(name)]
        kind = self._types[0] if self._types else "stamped"
        return " or ".join(published) or f"a {kind} topic, of which there is none now"

    def _subscribe(self, kind: str, reliable: bool, latched: bool) -> None:
        message = message_class(kind)
        self.close()
        qos = QoSProfile(
            depth=self._depth,
            reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
        )
        self._receiver = Receiver(
            self._node, message, self._topic, qos, partial(self._take, _decoded_as(kind)), self._on_error
        )
        self._terms = kind, reliable, latched

    def close(self) -> None:
        if self._receiver:
            self._receiver.close()
        self._receiver = self._terms = None
