"""Writing a bag. One made from another bag can be played in its place."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rosbags import rosbag1, rosbag2
from rosbags.convert.converter import LATCH
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from evfi_ros.errors import EvfiError
from evfi_ros.events.messages import EVENT_PACKET, PACKET_DEFINITION, PACKET_TYPES, EventEncoder
from evfi_ros.items import MILLISECOND, SECOND, Events, Frame, Item, Size, SyncedFrame
from evfi_ros.recordings.bag import Bag
from evfi_ros.recordings.bag_storage import STORAGE_SUFFIXES, Message, Topic
from evfi_ros.recordings.base import Recording, packets
from evfi_ros.recordings.camera_info import CAMERA_INFO
from evfi_ros.recordings.image_messages import IMAGE, ImageStyle, encode_image, encode_pixels

_OLDEST_VERSION = 8  # Of rosbag2's metadata, of those that rosbags writes.
_UNKNOWN_TYPE_HASH = "RIHS01_" + "0" * 64
_RENAMED_IN_ROS2 = {"tf/msg/tfMessage": "tf2_msgs/msg/TFMessage"}
_PACKET_SPAN = 4 * MILLISECOND
_SYNCED_IMAGES = Topic("/interpolated/synced/image_raw", IMAGE)
_SYNCED_INFO = Topic("/interpolated/synced/camera_info", CAMERA_INFO)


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
        self._path, self._source, self._adapt_info = path, source, adapt_info
        self._bag = bag = source if isinstance(source, Bag) else None
        self._ros1, self._from_ros1 = path.suffix == ".bag", bool(bag and bag.storage.ros1)
        if self._ros1 and bag and not self._from_ros1:
            raise EvfiError("a ROS 2 bag gives a ROS 2 bag: name a folder, a .db3 or an .mcap file")
        self._store = get_typestore(Stores.ROS2_JAZZY)
        self._ros1_store = get_typestore(Stores.ROS1_NOETIC) if self._ros1 else self._store
        for store in (self._store, self._ros1_store):
            for name in PACKET_TYPES:
                store.register(get_types_from_msg(PACKET_DEFINITION, name))
        self._writer = self._open(
            mcap=path.suffix == ".mcap" or (path.suffix != ".db3" and bool(bag and bag.storage.is_mcap))
        )
        self._connections: dict[Topic, Any] = {}
        self._images = bag.images if bag and bag.images else Topic("/camera/image_raw", IMAGE)
        self._others: Iterator[Message] = iter(())
        if bag:
            kept = [topic for topic in bag.storage.topics if topic not in (bag.images, bag.info_topic)]
            self._others = bag.storage.messages(kept, *bag.span)
        self._next_other = next(self._others, None)
        self._encoder = EventEncoder("event_camera")
        self._info: tuple[Size, Any] | None = None
        self._size: Size | None = None
        self._time, self._delay = 0, 0

    def _open(self, *, mcap: bool) -> Any:
        self._folder = self._path.with_suffix(".folder") if self._path.suffix in STORAGE_SUFFIXES else self._path
        plugin = rosbag2.StoragePlugin.MCAP if mcap else rosbag2.StoragePlugin.SQLITE3
        writer = (
            rosbag1.Writer(self._path)
            if self._ros1
            else rosbag2.Writer(self._folder, version=_OLDEST_VERSION, storage_plugin=plugin)  # type: ignore[arg-type]
        )
        writer.open()
        return writer

    def write(self, item: Item) -> None:
        if isinstance(item, Events):
            self._write_events(item)
        elif isinstance(item, SyncedFrame):
            self._write_picture(item, max(item.t + self._delay, 0), _SYNCED_IMAGES, _SYNCED_INFO)
        else:
            self._write_frame(item)

    def _write_events(self, events: Events) -> None:
        for packet in packets(events, _PACKET_SPAN):
            for data in self._encoder.encode(packet, packet.size or self._size or (1, 1)):
                self._put(Topic("/event_camera/events", EVENT_PACKET), int(packet.t[-1]), data)

    def _write_frame(self, frame: Frame) -> None:
        self._size = frame.size
        if self._bag and (not self._time or abs(self._bag.recorded_late - self._delay) > SECOND):
            # One delay for all frames keeps them evenly spaced when the bag is played.
            self._delay = self._bag.recorded_late
        self._time = t = max(frame.t + self._delay, self._time + 1)
        self._copy_others(t)
        self._write_picture(frame, t, self._images, self._bag.info_topic if self._bag else None)

    def _write_picture(self, frame: Frame, t: int, images: Topic, infos: Topic | None) -> None:
        style = self._source.style if self._source else ImageStyle()
        self._put(images, t, encode_image(frame, style, images.type))
        if frame.confidence is not None:
            topic = Topic(images.name.removesuffix("/compressed").rpartition("/")[0] + "/confidence", IMAGE)
            self._put(topic, t, encode_pixels(frame.t, style.frame_id, "32FC1", frame.confidence))
        if self._bag and infos and self._bag.camera_info:
            if self._info is None or self._info[0] != frame.size:
                self._info = (
                    frame.size,
                    self._adapt_info(self._store.deserialize_cdr(self._bag.camera_info, CAMERA_INFO)),
                )
            header = self._info[1].header
            header.frame_id, (header.stamp.sec, header.stamp.nanosec) = style.frame_id, divmod(frame.t, SECOND)
            self._put(infos, t, bytes(self._store.serialize_cdr(self._info[1], CAMERA_INFO)))

    def _copy_others(self, until: float) -> None:
        while self._next_other and self._next_other[1] <= until:
            topic, t, data = self._next_other
            connection = self._connection(topic)
            converts = self._from_ros1 and not self._ros1
            self._writer.write(connection, t, self._store.ros1_to_cdr(data, connection.msgtype) if converts else data)
            self._next_other = next(self._others, None)

    def _put(self, topic: Topic, t: int, data: bytes) -> None:
        self._writer.write(
            self._connection(topic), t, self._store.cdr_to_ros1(data, topic.type) if self._ros1 else data
        )

    def _connection(self, topic: Topic) -> Any:
        if topic not in self._connections:
            self._connections[topic] = (self._add_ros1 if self._ros1 else self._add_ros2)(topic)
        return self._connections[topic]

    def _add_ros1(self, topic: Topic) -> Any:
        if not topic.definition:
            return self._writer.add_connection(topic.name, topic.type, typestore=self._ros1_store)
        latching = topic.connection.ext.latching if topic.connection else None
        return self._writer.add_connection(
            topic.name, topic.type, msgdef=topic.definition, md5sum=topic.digest, latching=latching
        )

    def _add_ros2(self, topic: Topic) -> Any:
        kind = _RENAMED_IN_ROS2.get(topic.type, topic.type)
        offered = getattr(topic.connection.ext, "offered_qos_profiles", ()) if topic.connection else ()
        if self._from_ros1:
            types = get_types_from_msg(topic.definition, topic.type)
            self._store.register({name: fields for name, fields in types.items() if name not in self._store.types})
            if topic.connection and topic.connection.ext.latching:
                offered = LATCH
        if self._from_ros1 or (kind in self._store.types and not topic.definition):
            return self._writer.add_connection(topic.name, kind, typestore=self._store, offered_qos_profiles=offered)
        digest = topic.digest or _UNKNOWN_TYPE_HASH
        return self._writer.add_connection(
            topic.name, kind, msgdef=topic.definition, rihs01=digest, offered_qos_profiles=offered
        )

    def close(self) -> None:
        self._copy_others(float("inf"))
        self._writer.close()
        if self._folder != self._path:
            next(self._folder.glob(f"*{self._path.suffix}")).rename(self._path)
            shutil.rmtree(self._folder)
