"""ROS messages as raw bytes. The large ones never become Python objects."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from evfi_ros.errors import BrokenMessageError
from evfi_ros.items import SECOND, Array

Bytes = bytes | memoryview
_LITTLE_ENDIAN_CDR = b"\0\1"
_ENCAPSULATION = 4
AFTER_STAMP = 12  # Bytes into a message that starts with a header, in ROS 1 and ROS 2 alike.


class WireReader:
    """Reads the fields of a ROS 2 (CDR) or ROS 1 message, in order."""

    def __init__(self, data: Bytes, *, ros1: bool = False) -> None:
        if not ros1 and data[:2] != _LITTLE_ENDIAN_CDR:
            raise BrokenMessageError("the message is not little-endian CDR")
        self._data, self._ros1, self._at = data, ros1, 0 if ros1 else _ENCAPSULATION

    def _take(self, size: int, alignment: int = 1) -> int:
        start = self._at if self._ros1 else self._at + -(self._at - _ENCAPSULATION) % alignment
        self._at = start + size
        if self._at > len(self._data):
            raise BrokenMessageError(f"the message ends after {len(self._data)} bytes, in the middle of a field")
        return start

    def number(self, code: str) -> int:
        """Read one value, given by its `struct` code."""
        size = struct.calcsize(code)
        value: int = struct.unpack_from("<" + code, self._data, self._take(size, size))[0]
        return value

    def block(self, size: int | None = None) -> Array:
        """Return a view of `size` bytes, or of a `uint8[]` field."""
        size = self.number("I") if size is None else size
        return np.frombuffer(self._data, np.uint8, size, self._take(size))

    def text(self) -> str:
        return self.block().tobytes().rstrip(b"\0").decode(errors="replace")

    def header(self) -> tuple[int, str]:
        """Return a `std_msgs/Header`'s stamp and its `frame_id`."""
        return self.stamp(), self.text()

    def stamp(self) -> int:
        """Read the start of a header, and return nanoseconds."""
        if self._ros1:
            self.number("I")
        return self.number("I" if self._ros1 else "i") * SECOND + self.number("I")


class WireWriter:
    """Builds a ROS 2 message that starts with a header."""

    def __init__(self, stamp: int, frame_id: str) -> None:
        self._head = bytearray(_LITTLE_ENDIAN_CDR + b"\0\0")
        self.number("i", stamp // SECOND).number("I", stamp % SECOND).text(frame_id)

    def number(self, code: str, value: Any) -> WireWriter:
        self._head += bytes(-(len(self._head) - _ENCAPSULATION) % struct.calcsize(code)) + struct.pack(
            "<" + code, value
        )
        return self

    def text(self, text: str) -> WireWriter:
        encoded = text.encode() + b"\0"
        self.number("I", len(encoded))._head += encoded
        return self

    def ending_with(self, values: Array) -> bytes:
        """Return the message, with a last field of `uint8[]`."""
        return b"".join([self.number("I", values.nbytes)._head, np.ascontiguousarray(values).data])
