"""Seeking in an AEDAT4 file. The library only reads from a file's start, so it is given files of a few packets."""

from __future__ import annotations

import struct
import tempfile
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import aedat
import numpy as np

from evfi_ros.errors import EvfiError

_HEADER_AT = 18  # After the version line and the header's length.
_AT_ONCE = 8 << 20  # Bytes.


class PacketIndex:
    """Each packet begins with its stream and its length, so this also works where a cut has taken the file's table."""

    def __init__(self, path: Path) -> None:
        self._path, rows, length = path, array("q"), path.stat().st_size
        with path.open("rb", buffering=0) as file:
            head = file.read(_HEADER_AT)
            self._header = bytearray(head + file.read(min(struct.unpack("<I", head[-4:])[0], length)))
            at, table = len(self._header), self._take_table_position()
            end = min(table, length) if table >= 0 else length
            while at + 8 <= end:
                file.seek(at)
                stream, size = struct.unpack("<iI", file.read(8))
                if at + 8 + size > end:
                    break
                rows.extend((stream, at, 8 + size))
                at += 8 + size
        self._truncated = at != (table if table >= 0 else length)
        self._packets = np.array(rows).reshape(-1, 3)

    def _take_table_position(self) -> int:
        """Return the second field of the header, a FlatBuffer, and set it to -1 for a file without a table."""
        root = _HEADER_AT + struct.unpack_from("<I", self._header, _HEADER_AT)[0]
        fields = root - struct.unpack_from("<i", self._header, root)[0]
        size, _, _, offset = struct.unpack_from("<4H", self._header, fields)
        if size < 8 or not offset:
            return -1
        (position,) = struct.unpack_from("<q", self._header, root + offset)
        struct.pack_into("<q", self._header, root + offset, -1)
        return position

    def _decoded(self, packets: Iterable[Any]) -> Iterator[Any]:
        with self._path.open("rb") as file, tempfile.NamedTemporaryFile(prefix="evfi-") as part:
            part.write(self._header)
            for _, at, size in packets:
                file.seek(at)
                part.write(file.read(size))
            part.flush()
            yield from aedat.Decoder(part.name)

    def _time(self, number: int) -> float:
        for packet in self._decoded(self._packets[number : number + 1]):
            t = [packet["frame"]["t"]] if "frame" in packet else packet.get("events", packet.get("triggers"))["t"]
            return 1000 * int(t[0]) if len(t) else np.inf
        return np.inf

    def packets(self, streams: Iterable[int], start: int) -> Iterator[Any]:
        """Yield these streams' packets, from one before `start` in each."""
        kept = np.zeros(len(self._packets), bool)
        for stream in streams:
            numbers = np.flatnonzero(self._packets[:, 0] == stream)
            rises = len(numbers) and self._time(numbers[0]) <= self._time(numbers[-1])
            kept[numbers[max(bisect_left(numbers, float(start), key=self._time) - 1, 0) if rises else 0 :]] = True
        packets = self._packets[kept]
        for group in np.split(packets, np.flatnonzero(np.diff(np.cumsum(packets[:, 2]) // _AT_ONCE)) + 1):
            yield from self._decoded(group)
        if self._truncated:
            raise EvfiError("its end is missing")
