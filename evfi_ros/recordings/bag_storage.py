"""The raw messages of a ROS 1 or ROS 2 bag."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rosbags import rosbag1, rosbag2

from evfi_ros.errors import EvfiError, blame
from evfi_ros.recordings.folders import numbered

STORAGE_SUFFIXES = (".db3", ".mcap")


@dataclass(frozen=True)
class Topic:
    name: str
    type: str
    definition: str = field(default="", compare=False)
    digest: str = field(default="", compare=False)
    connection: Any = field(default=None, compare=False)  # With its QoS or latching.


Message = tuple[Topic, int, bytes]  # With the time at which it was recorded.


class _Indexed:
    """A file or folder that rosbags opens."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with closing(self._open()) as reader:
            self.start, self.end = reader.start_time, reader.end_time
            self.topics = [_topic(connection) for connection in reader.connections]

    def _open(self) -> Any:
        reader = (rosbag1.Reader if is_ros1(self._path) else rosbag2.Reader)(self._path)
        reader.open()
        return reader

    def messages(self, topics: Collection[Topic], start: int, end: int) -> Iterator[Message]:
        with closing(self._open()) as reader:
            wanted = {c.id: (c, _topic(c)) for c in reader.connections if _topic(c) in topics}
            if wanted:
                for connection, t, data in reader.messages([c for c, _ in wanted.values()], start, end):
                    yield wanted[connection.id][1], t, data


def _topic(connection: Any) -> Topic:
    return Topic(connection.topic, connection.msgtype, connection.msgdef.data, connection.digest, connection)


class _Salvaged:
    """A file whose end, and so whose index, is missing. It is read from the front, as far as it goes."""

    def __init__(self, path: Path) -> None:
        self._path, self.start, self.end = path, 1 << 62, 0
        topics = {}
        for topic, t, _ in self._scan():
            topics[topic], self.start, self.end = topic, min(self.start, t), max(self.end, t + 1)
        self.topics = list(topics)

    def _scan(self) -> Iterator[Message]:
        from evfi_ros.recordings.bag_salvage import scan

        return ((Topic(*topic), t, data) for topic, t, data in scan(self._path))

    def messages(self, topics: Collection[Topic], start: int, end: int) -> Iterator[Message]:
        return (message for message in self._scan() if message[0] in topics and start <= message[1] < end)


def is_ros1(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() not in STORAGE_SUFFIXES


class BagStorage:
    def __init__(self, path: Path, note: Callable[[str], None]) -> None:
        self.ros1 = is_ros1(path)
        files = numbered(path, STORAGE_SUFFIXES) if path.is_dir() else [path]
        self.is_mcap = any(file.suffix == ".mcap" for file in files)
        try:
            with blame(path):
                self._parts: list[_Indexed | _Salvaged] = [_Indexed(path)]
        except EvfiError:
            # A recorder that was killed leaves no metadata.yaml, and some write a wrong one.
            self._parts = [self._open_file(file, note) for file in files]
            if not any(part.topics for part in self._parts):
                raise
        self.topics = list(dict.fromkeys(topic for part in self._parts for topic in part.topics))
        self.start, self.end = min(part.start for part in self._parts), max(part.end for part in self._parts)

    @staticmethod
    def _open_file(path: Path, note: Callable[[str], None]) -> _Indexed | _Salvaged:
        try:
            with blame(path.name):
                return _Indexed(path)
        except EvfiError as error:
            salvaged = _Salvaged(path)
            if salvaged.topics:
                note(f"is truncated or damaged ({error}); everything before that point was read")
            return salvaged

    def messages(self, topics: Collection[Topic], start: int, end: int) -> Iterator[Message]:
        for part in self._parts:
            yield from part.messages(topics, start, end)
