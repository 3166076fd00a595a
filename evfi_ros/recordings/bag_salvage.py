"""Reading a bag from the front, when its recorder was stopped before it wrote the index."""

from __future__ import annotations

import bz2
import io
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any

import lz4.frame
from mcap.opcode import Opcode
from mcap.records import Channel, Message, Schema
from mcap.stream_reader import StreamReader
from rosbags.typesys.msg import normalize_msgtype

from evfi_ros.errors import EvfiError, blame
from evfi_ros.items import SECOND

Found = tuple[tuple[str, str, str, str], int, bytes]  # Topic, type, definition and digest; time; message.

_ROS1_MAGIC = b"#ROSBAG V2.0\n"
_MCAP_MAGIC = b"\x89MCAP0\r\n"
_MCAP_CHUNK_HEADER = 40
_MESSAGE, _CHUNK, _CONNECTION = b"\2", b"\5", b"\7"
_LARGEST_RECORD = 1 << 30


def scan(path: Path) -> Iterator[Found]:
    """Yield every message before the damage."""
    with suppress(EvfiError), blame(path):
        yield from {".mcap": _mcap, ".db3": _sqlite}.get(path.suffix.lower(), _ros1)(path)


def _sqlite(path: Path) -> Iterator[Found]:
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable=1", uri=True)) as database:
        database.execute("PRAGMA writable_schema = ON")  # SQLite then accepts a file shorter than its header says.
        topics = {
            key: (name, kind, "", "") for key, name, kind in database.execute("SELECT id, name, type FROM topics")
        }
        for topic, t, data in database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id"):
            yield topics[topic], t, data


def _mcap(path: Path) -> Iterator[Found]:
    schemas, topics = {}, {}
    with path.open("rb") as file:
        for record in _mcap_records(file, path.stat().st_size):
            if isinstance(record, Schema):
                schemas[record.id] = record.name, record.data.decode()
            elif isinstance(record, Channel):
                topics[record.id] = (record.topic, *schemas[record.schema_id], "")
            elif isinstance(record, Message):
                yield topics[record.channel_id], record.log_time, record.data


def _mcap_records(file: IO[bytes], size: int) -> Iterator[object]:
    with suppress(EvfiError), blame("the whole chunks"):
        yield from StreamReader(file).records
    # The library gives up a chunk that is cut. If it is not compressed, its records follow its header as they are.
    following = len(_MCAP_MAGIC)
    while following < size:
        file.seek(following)
        operation, length = struct.unpack("<BQ", file.read(9))
        following += 9 + length
    if following > size and operation == Opcode.CHUNK and file.read(_MCAP_CHUNK_HEADER)[28:32] == bytes(4):
        yield from StreamReader(file, skip_magic=True).records


def _block(file: IO[bytes]) -> bytes:
    (size,) = struct.unpack("<I", file.read(4))
    if size > _LARGEST_RECORD or len(block := file.read(size)) < size:
        raise EOFError
    return block


def _fields(block: bytes) -> dict[bytes, bytes]:
    file, fields = io.BytesIO(block), {}
    while file.tell() < len(block):
        name, _, fields[name] = _block(file).partition(b"=")
    return fields


def _ros1(path: Path) -> Iterator[Found]:
    with path.open("rb") as file:
        if file.read(len(_ROS1_MAGIC)) == _ROS1_MAGIC:
            yield from _ros1_records(file, path.stat().st_size, {})


def _ros1_records(file: IO[bytes], end: int, topics: dict[bytes, Any]) -> Iterator[Found]:
    while file.tell() < end:
        header = _fields(_block(file))
        if header[b"op"] == _CHUNK and header[b"compression"] == b"none":
            file.read(4)  # The chunk's records follow as they are, so those before a cut can still be read.
            continue
        data = _block(file)
        if header[b"op"] == _CHUNK:
            inner = (bz2.decompress if header[b"compression"] == b"bz2" else lz4.frame.decompress)(data)
            yield from _ros1_records(io.BytesIO(inner), len(inner), topics)
        elif header[b"op"] == _CONNECTION:
            kind, definition, digest = (
                _fields(data)[key].decode() for key in (b"type", b"message_definition", b"md5sum")
            )
            topics[header[b"conn"]] = header[b"topic"].decode(), normalize_msgtype(kind), definition, digest
        elif header[b"op"] == _MESSAGE:
            seconds, nanoseconds = struct.unpack("<II", header[b"time"])
            yield topics[header[b"conn"]], seconds * SECOND + nanoseconds, data
