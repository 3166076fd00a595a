"""Event messages are recognised by their fields, since each maker has copied them into a package of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from evfi_ros.events.messages import DVS_ARRAY, EVENT_PACKET, PACKET_TYPES

Fields = Iterable[tuple[str, str]]  # Each one's name and type, spelled as rclpy does: `sequence<dvs_msgs/Event>`.

_GRID = (("header", "std_msgs/Header"), ("height", "uint32"), ("width", "uint32"))
_EVENT = (("x", "uint16"), ("y", "uint16"), ("ts", "builtin_interfaces/Time"), ("polarity", "boolean"))
_PACKET = (
    ("seq", "uint64"),
    ("time_base", "uint64"),
    ("encoding", "string"),
    ("is_bigendian", "boolean"),
    ("events", "sequence<uint8>"),
)
_PUBLISHED = {
    **dict.fromkeys(PACKET_TYPES, EVENT_PACKET),
    **{f"{maker}_msgs/msg/EventArray": DVS_ARRAY for maker in ("dvs", "dv_ros", "dv_ros2", "prophesee_event")},
}


def by_fields(fields: Fields, fields_of: Callable[[str], Fields]) -> str | None:
    """Return `EVENT_PACKET` or `DVS_ARRAY`, whichever has these fields. `fields_of` looks up a nested type's."""
    fields = tuple(fields)
    if fields == _GRID + _PACKET:
        return EVENT_PACKET
    if fields[:-1] == _GRID and "/" in fields[-1][1] and fields[-1][1].startswith("sequence<"):
        package, name = fields[-1][1].removeprefix("sequence<").removesuffix(">").split("/")
        return DVS_ARRAY if tuple(fields_of(f"{package}/msg/{name}")) == _EVENT else None
    return None


def by_name(message_type: str) -> str | None:
    """The same for a type whose definition is not at hand, as in Humble's bags."""
    return _PUBLISHED.get(message_type)


def is_named_like_events(message_type: str) -> bool:
    return message_type.endswith(("/EventArray", "/EventPacket"))
