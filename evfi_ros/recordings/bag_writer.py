"""Writing a bag. One made from another bag can be played in its place."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from evfi_ros.errors import EvfiError, blame
from evfi_ros.events.messages import EVENT_PACKET, EventEncoder
from evfi_ros.items import MILLISECOND, SECOND, Events, Frame, Item, Size, SyncedFrame
from evfi_ros.recordings.bag import Bag
from evfi_ros.recordings.bag_sink import BagSink
from evfi_ros.recordings.bag_storage import Message, Topic
from evfi_ros.recordings.bag_timeline import Timeline, stamped
from evfi_ros.recordings.base import NEVER, Recording, holds_anything, packets
from evfi_ros.recordings.camera_info import CAMERA_INFO
from evfi_ros.recordings.image_messages import (
    COMPRESSED_IMAGE,
    IMAGE,
    ImageStyle,
    encode_compressed,
    encode_image,
    encode_pixels,
)
from evfi_ros.recordings.playback import Playback

_PACKET_SPAN = 4 * MILLISECOND
_MOST_HELD = 1 << 23  # Events.
_EVENTS = Topic("/event_camera/events", EVENT_PACKET)
_SYNCED_IMAGES = Topic("/interpolated/synced/image_raw", IMAGE)
_SYNCED_INFO = Topic("/interpolated/synced/camera_info", CAMERA_INFO)


def _other_messages(bag: Bag) -> Iterator[Message]:
    """Yield the messages that are kept as they are, beginning with those that a late subscriber would get."""
    start, storage = bag.span[0], bag.storage
    topics = [topic for topic in storage.topics if topic not in (bag.images, bag.info_topic)]
    held: dict[tuple[Topic, str | None], deque[Message]] = {}
    if bag.selection.start:
        for topic, _, data in storage.messages([topic for topic in topics if topic.latched], 0, start):
            held.setdefault((topic, topic.publisher), deque(maxlen=topic.latched)).append((topic, start, data))
    yield from bag.until_damaged(chain(*held.values(), storage.messages(topics, *bag.span)))


class BagWriter:
    """Writes frames on the source bag's image topic, with `camera_info`, among all its other topics.

    Args:
        path: A folder for a ROS 2 bag, or a `.db3`, `.mcap` or ROS 1 `.bag` file.
        source: The recording that the frames were made from.
        adapt_info: Turns the source's `CameraInfo` into the frames'.
    """

    def __init__(
        self, path: Path, source: Recording | None, adapt_info: Callable[[Any], Any] = lambda info: info
    ) -> None:
        self._source, self._adapt_info = source, adapt_info
        self._bag = bag = source if isinstance(source, Bag) else None
        if path.suffix == ".bag" and bag and not bag.storage.ros1:
            raise EvfiError("a ROS 2 bag gives a ROS 2 bag: name a folder, a .db3 or an .mcap file")
        self._timeline, self._playback = Timeline(bag) if bag else None, Playback()
        self._others = _other_messages(bag) if bag else iter(())
        self._next_other = next(self._others, None)
        self._images = bag.images if bag and bag.images else Topic("/camera/image_raw", IMAGE)
        self._originals = enumerate(stamped(bag, bag.storage.messages([self._images], *bag.span)) if bag else ())
        self._original = b""  # The latest keyframe's message, if it is compressed.
        self._encoder = EventEncoder("event_camera")
        self._info: tuple[tuple[bytes, Size], Any] | None = None
        self._size: Size | None = None
        self._time, self._delay = -1, 0  # The last frame's record time, and by how much that follows its stamp.
        self._held, self._held_events = deque[Events](), 0
        self._sink = BagSink(path, from_ros1=bool(bag and bag.storage.ros1), mcap=bool(bag and bag.storage.is_mcap))
        for topic in bag.storage.topics if bag else ():
            self._sink.declare(topic)

    def write(self, item: Item) -> None:
        if isinstance(item, Events):
            self._hold_events(item)
        elif isinstance(item, SyncedFrame):
            assert self._timeline
            self._write_picture(item, self._timeline.time_of_synced(item.t), _SYNCED_IMAGES, _SYNCED_INFO)
        else:
            self._write_frame(item)

    def _hold_events(self, events: Events) -> None:
        """Frames are made after their events have been read, but a bag is played in the order of time."""
        self._held.extend(packets(events, _PACKET_SPAN) if len(events) else [events] * holds_anything(events))
        self._held_events += len(events)
        if self._held_events > _MOST_HELD:
            self._write_events(NEVER)

    def _write_events(self, until: int) -> None:
        while self._held:
            packet = self._held[0]
            edges = packet.t if len(packet) or packet.triggers is None else packet.triggers["t"]
            if (t := int(edges[-1]) + (self._source.event_shift if self._source else 0)) > until:
                return
            if not len(packet) or packet.t[0] >= 0:
                for data in self._encoder.encode(packet, packet.size or self._grid or self._size or (1, 1)):
                    self._sink.put(_EVENTS, max(t + self._delay, 0), data)
            elif self._source:
                self._source.note("has events before time 0, which a bag cannot hold")
            self._held_events -= len(self._held.popleft())

    @cached_property
    def _grid(self) -> Size | None:
        """The size of events that lie on the source's frames, which may since have been cropped or scaled."""
        return self._source.frame_size() if self._source else None

    def _write_frame(self, frame: Frame) -> None:
        self._size, timeline = frame.size, self._timeline
        self._write_events(frame.t if frame.t + self._delay >= self._time else NEVER)
        self._time = t = max(timeline.time_of(frame) if timeline else self._playback.time_of(frame.t), self._time + 1)
        self._delay = t - frame.t
        if timeline and self._images.type == COMPRESSED_IMAGE and not frame.synthesized:
            self._original = next(data for index, (_, (_, _, data)) in self._originals if index == timeline.keyframe)
        self._copy_others(t)
        self._write_picture(frame, t, self._images, self._bag.info_topic if self._bag else None)

    def _write_picture(self, frame: Frame, t: int, images: Topic, infos: Topic | None) -> None:
        style = self._source.style if self._source else ImageStyle()
        if self._bag and images.type == COMPRESSED_IMAGE:
            self._sink.put(images, t, encode_compressed(frame, style, self._original, ros1=self._bag.storage.ros1))
        else:
            self._sink.put(images, t, encode_image(frame, style))
        if frame.confidence is not None:
            topic = Topic(images.name.removesuffix("/compressed").rpartition("/")[0] + "/confidence", IMAGE)
            self._sink.put(topic, t, encode_pixels(frame.t, style.frame_id, "32FC1", frame.confidence))
        if infos and self._timeline and (given := self._timeline.info_at(t)):
            info = self._adapted(given, frame.size)
            header = info.header
            header.frame_id, (header.stamp.sec, header.stamp.nanosec) = style.frame_id, divmod(frame.t, SECOND)
            self._sink.put(infos, t, bytes(self._sink.store.serialize_cdr(info, CAMERA_INFO)))

    def _adapted(self, given: bytes, size: Size) -> Any:
        assert self._bag
        if self._info is None or self._info[0] != (given, size):
            with blame(f"{self._bag.path}: camera_info"):
                info = self._sink.store.deserialize_cdr(self._bag.info_for_ros2(given), CAMERA_INFO)
            self._info = (given, size), self._adapt_info(info)
        return self._info[1]

    def _copy_others(self, until: float) -> None:
        while self._next_other and self._next_other[1] <= until:
            self._sink.copy(*self._next_other)
            self._next_other = next(self._others, None)

    def finish(self) -> None:
        self._write_events(NEVER)
        self._copy_others(float("inf"))
        self._sink.finish()

    def reads_back(self) -> bool:
        return self._sink.reads_back()

    def close(self) -> None:
        self._sink.close()
