"""Which of a bag's topics hold the frames and the events."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from rosbags.interfaces import Nodetype
from rosbags.typesys import TypesysError, get_types_from_idl, get_types_from_msg

from evfi_ros.errors import EvfiError, UndecidedError
from evfi_ros.events import message_types
from evfi_ros.recordings.bag_storage import Topic
from evfi_ros.recordings.image_messages import IMAGE, IMAGE_TYPES

_RENDERING = re.compile("render|preview", re.IGNORECASE)
_IDL_PART = re.compile(r"^=+\nIDL: .*\n", re.MULTILINE)


def listed(topics: list[Topic]) -> str:
    return ", ".join(f"{topic.name} ({topic.type})" for topic in topics) or "none"


def event_type(topic: Topic) -> str | None:
    """Return the type that `EventDecoder` takes this topic's messages for, if they are events."""
    return _event_type(topic.type, topic.definition) if "events" in topic.definition or not topic.definition else None


@cache
def _event_type(name: str, definition: str) -> str | None:
    def fields_of(kind: str) -> Iterator[tuple[str, str]]:
        return ((field, _spelled(node)) for field, node in types[kind][1])

    with suppress(TypesysError, KeyError):
        if parts := _IDL_PART.split(definition)[1:]:
            types = {kind: fields for part in parts for kind, fields in get_types_from_idl(part).items()}
        else:
            types = get_types_from_msg(definition, name) if definition else {}
        return message_types.by_fields(fields_of(name), fields_of)
    return message_types.by_name(name)


def _spelled(node: Any) -> str:
    kind, detail = node
    if kind == Nodetype.BASE:
        return "boolean" if detail[0] == "bool" else detail[0]
    if kind == Nodetype.NAME:
        return detail.replace("/msg/", "/")
    return f"{'sequence' if kind == Nodetype.SEQUENCE else 'array'}<{_spelled(detail[0])}>"


def image_topic(topics: list[Topic], wanted: str | None) -> Topic | None:
    candidates = [topic for topic in topics if topic.type in IMAGE_TYPES]
    if not wanted:
        copies = {f"{topic.name}/compressed" for topic in candidates if topic.type == IMAGE}
        candidates = [topic for topic in candidates if topic.name not in copies]
        # A picture of the events, which a driver's viewer publishes, is no camera.
        candidates = [topic for topic in candidates if not _RENDERING.search(topic.name)] or candidates
    return _one(candidates, wanted, "image")


def events_topic(topics: list[Topic], wanted: str | None) -> Topic | None:
    return _one([topic for topic in topics if event_type(topic)], wanted, "events")


def _one(candidates: list[Topic], wanted: str | None, role: str) -> Topic | None:
    if wanted:
        fitting = [topic for topic in candidates if topic.name.strip("/") == wanted.strip("/")]
        if not fitting:
            raise EvfiError(f"has no {role} topic {wanted}; the candidates are {listed(candidates)}")
        return fitting[0]
    if len(candidates) > 1:
        raise UndecidedError(f"has several {role} topics", f"{role}_topic", [topic.name for topic in candidates])
    return candidates[0] if candidates else None
