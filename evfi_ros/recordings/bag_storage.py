"""The raw messages of a ROS 1 or ROS 2 bag."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PosixPath
from typing import Any
from urllib.parse import quote

from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Qos, QosDurability

from evfi_ros.errors import EvfiError, blame
from evfi_ros.files import numbered
from evfi_ros.recordings.bag_unpacking import METADATA, PACKED, is_packed, unpack

STORAGE_SUFFIXES = (".db3", ".mcap")
_MOST_STATIC_TRANSFORMS = 10_000  # Messages. Each publisher has its own, and a bag does not say whose is whose.


@dataclass(frozen=True)
class Topic:
    name: str
    type: str
    definition: str = field(default="", compare=False)
    digest: str = field(default="", compare=False)
    connection: Any = field(default=None, compare=False)  # With its QoS or latching.

    @property
    def offered(self) -> list[Qos]:
        """The QoS of each of its ROS 2 publishers, where the bag says."""
        return getattr(self.connection and self.connection.ext, "offered_qos_profiles", [])

    @property
    def publisher(self) -> str | None:
        """The name of its ROS 1 publisher, where the bag says."""
        return getattr(self.connection and self.connection.ext, "callerid", None)

    @property
    def latched(self) -> int:
        """How many past messages a late subscriber gets."""
        if self.name.rpartition("/")[2] == "tf_static":
            return _MOST_STATIC_TRANSFORMS
        kept = sum(max(qos.depth, 1) for qos in self.offered if qos.durability == QosDurability.TRANSIENT_LOCAL)
        return kept or int(bool(getattr(self.connection and self.connection.ext, "latching", 0)))


Message = tuple[Topic, int, bytes]  # With the time at which it was recorded.


class _Quoted(PosixPath):
    """rosbags formats a path into a URI for SQLite, in which #, ? and % are not text."""

    def __format__(self, spec: str) -> str:
        return quote(bytes(self.resolve()))


class _Indexed:
    """A file or folder that rosbags opens."""

    def __init__(self, path: Path) -> None:
        self._path, self._idle, self._readers = path, list[Any](), ExitStack()
        weakref.finalize(self, self._readers.close)
        with self._reader() as reader:
            self.start, self.end = reader.start_time, reader.end_time
            self.topics = [_topic(connection) for connection in reader.connections]

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        """Lend a reader. They are kept, because opening one goes through the bag's whole index."""
        if not self._idle:
            new = rosbag1.Reader(self._path) if is_ros1(self._path) else rosbag2.Reader(_Quoted(self._path))
            self._idle.append(self._readers.enter_context(new))
        reader = self._idle.pop()
        try:
            yield reader
        finally:
            self._idle.append(reader)

    def messages(self, topics: Collection[Topic], start: int, end: int) -> Iterator[Message]:
        with self._reader() as reader:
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


def bag_files(path: Path) -> list[Path]:
    return [path, path / METADATA, *numbered(path, (*STORAGE_SUFFIXES, PACKED))] if path.is_dir() else [path]


class BagStorage:
    def __init__(self, path: Path, note: Callable[[str], None]) -> None:
        self.ros1 = is_ros1(path)
        if is_packed(path):
            unpacked = Path(tempfile.mkdtemp(prefix="evfi-"))
            weakref.finalize(self, shutil.rmtree, unpacked, ignore_errors=True)
            with blame(f"unpacking it into {unpacked.parent} (TMPDIR names another place)"):
                unpack(path, numbered(path, (*STORAGE_SUFFIXES, PACKED)), unpacked)
            path = unpacked
        files = numbered(path, STORAGE_SUFFIXES) if path.is_dir() else [path]
        self.is_mcap = any(file.suffix.lower() == ".mcap" for file in files)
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
