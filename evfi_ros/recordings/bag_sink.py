"""Putting raw messages into a new ROS 1 or ROS 2 bag."""

from __future__ import annotations

import os
import re
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rosbags import rosbag1, rosbag2
from rosbags.convert.converter import LATCH
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from evfi_ros.events.messages import PACKET_DEFINITION, PACKET_TYPES
from evfi_ros.events.wire import Bytes
from evfi_ros.recordings.bag_storage import STORAGE_SUFFIXES, BagStorage, Topic

_OLDEST_VERSION = 8  # Of rosbag2's metadata, of those that rosbags writes.
_UNKNOWN_TYPE_HASH = "RIHS01_" + "0" * 64
_RENAMED_IN_ROS2 = {"tf/msg/tfMessage": "tf2_msgs/msg/TFMessage"}


class BagSink:
    """Writes to `path`: a folder for a ROS 2 bag, or a `.db3`, `.mcap` or ROS 1 `.bag` file.

    Args:
        from_ros1: Copied messages are serialized for ROS 1.
        mcap: A folder holds MCAP, not sqlite3.
    """

    def __init__(self, path: Path, *, from_ros1: bool, mcap: bool) -> None:
        self._path, self._suffix = path, path.suffix
        self._ros1, self._from_ros1 = self._suffix == ".bag", from_ros1
        self.store = get_typestore(Stores.ROS2_JAZZY)
        self._ros1_store = get_typestore(Stores.ROS1_NOETIC) if self._ros1 else self.store
        for store in (self.store, self._ros1_store):
            for name in PACKET_TYPES:
                store.register(get_types_from_msg(PACKET_DEFINITION, name))
        self._connections: dict[tuple[Topic, str | None], Any] = {}
        self._counts = Counter[str]()
        self._open = ExitStack()
        self._writer: Any = rosbag1.Writer(path) if self._ros1 else self._ros2_writer(mcap=mcap)
        self._writer.open()
        self._unfinished = True

    def _ros2_writer(self, *, mcap: bool) -> rosbag2.Writer:
        # rosbags gives SQLite its path as a URI, in which #, ? and % are not text. So it gets a path without them.
        staging = self._open.enter_context(tempfile.TemporaryDirectory(dir=self._path.parent))
        descriptor = os.open(staging, os.O_RDONLY)
        self._open.callback(os.close, descriptor)
        self._folder = Path(f"/proc/self/fd/{descriptor}", re.sub(r"[^\w.-]", "_", self._path.name)[:60])
        mcap = self._suffix == ".mcap" or (mcap and self._suffix != ".db3")
        plugin = rosbag2.StoragePlugin.MCAP if mcap else rosbag2.StoragePlugin.SQLITE3
        return rosbag2.Writer(self._folder, version=_OLDEST_VERSION, storage_plugin=plugin)  # type: ignore[arg-type]

    def copy(self, topic: Topic, t: int, data: bytes) -> None:
        """Write a message of the source bag."""
        converts = self._from_ros1 and not self._ros1
        self._write(topic, t, self.store.ros1_to_cdr(data, self.declare(topic).msgtype) if converts else data)

    def put(self, topic: Topic, t: int, data: bytes) -> None:
        """Write a message that is serialized for ROS 2."""
        self._write(topic, t, self.store.cdr_to_ros1(data, topic.type) if self._ros1 else data)

    def _write(self, topic: Topic, t: int, data: Bytes) -> None:
        self._writer.write(self.declare(topic), t, data)
        self._counts[topic.name] += 1

    def declare(self, topic: Topic) -> Any:
        # ROS 1 latches one message for each publisher, so they stay apart.
        key = topic, topic.publisher if self._ros1 else None
        if key not in self._connections:
            self._connections[key] = (self._add_ros1 if self._ros1 else self._add_ros2)(topic)
        return self._connections[key]

    def _add_ros1(self, topic: Topic) -> Any:
        if not topic.definition:
            return self._writer.add_connection(topic.name, topic.type, typestore=self._ros1_store)
        return self._writer.add_connection(
            topic.name,
            topic.type,
            msgdef=topic.definition,
            md5sum=topic.digest,
            callerid=topic.publisher,
            latching=1 if topic.latched else None,
        )

    def _add_ros2(self, topic: Topic) -> Any:
        kind, offered = _RENAMED_IN_ROS2.get(topic.type, topic.type), topic.offered or (LATCH if topic.latched else ())
        if self._from_ros1:
            types = get_types_from_msg(topic.definition, topic.type)
            self.store.register({name: fields for name, fields in types.items() if name not in self.store.types})
        if self._from_ros1 or (kind in self.store.types and not topic.definition):
            return self._writer.add_connection(topic.name, kind, typestore=self.store, offered_qos_profiles=offered)
        digest = topic.digest or _UNKNOWN_TYPE_HASH
        return self._writer.add_connection(
            topic.name, kind, msgdef=topic.definition, rihs01=digest, offered_qos_profiles=offered
        )

    def finish(self) -> None:
        self._unfinished = False
        self._writer.close()
        if not self._ros1:
            is_file = self._suffix in STORAGE_SUFFIXES
            (next(self._folder.glob(f"*{self._suffix}")) if is_file else self._folder).rename(self._path)

    def reads_back(self) -> bool:
        damage: list[str] = []
        storage = BagStorage(self._path, damage.append)
        counts = Counter(topic.name for topic, _, _ in storage.messages(storage.topics, 0, storage.end))
        return counts == self._counts and not damage

    def close(self) -> None:
        with self._open:
            if self._unfinished:
                self._writer.close()
