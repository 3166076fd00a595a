"""NumPy's arrays, read in pieces: NumPy would load a member of an npz file whole."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import IO
from zipfile import ZIP_STORED, BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from evfi_ros.errors import EvfiError
from evfi_ros.items import Array

_NAME_LENGTHS_AT = 26  # In the header before each member of a zip file.


class StoredArray:
    """Can be sliced along its first axis. An array of 4 x N is taken as N x 4.

    Args:
        file: At the start of the array's header.
        start: Where that is in `path`, unless it is compressed.
        zipped: `file` is a member of a zip file. One that is read in order through it has its checksum tested.
    """

    def __init__(self, name: str, path: Path, file: IO[bytes], start: int | None, *, zipped: bool) -> None:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
        self.shape, self._by_column, self.dtype = read_header(file)
        if self.dtype.hasobject or self.dtype.kind not in "iubfV" or not self.shape:
            raise EvfiError(f"{name} must be an array of numbers, not {self.dtype} {self.shape}")
        if len(self.shape) == 2 and self.shape[0] == 4 < self.shape[1]:
            self.shape, self._by_column = self.shape[::-1], not self._by_column
        self._path, self._file, self._header, self._start = path, file if zipped else None, file.tell(), start
        self.seeks = start is not None

    def _read(self, first: int, count: int) -> Array:
        at = self._header + first * self.dtype.itemsize
        if self._start is not None and (self._file is None or self._file.tell() != at):
            return np.fromfile(self._path, self.dtype, count, offset=self._start + at)
        assert self._file
        self._file.seek(at)
        return np.frombuffer(bytearray(self._file.read(count * self.dtype.itemsize)), self.dtype)

    @cached_property
    def _whole(self) -> Array:
        return self._read(0, math.prod(self.shape)).reshape(self.shape, order="F")

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        row = math.prod(self.shape[1:])
        if not self._by_column or row == 1:
            return self._read(start * row, (stop - start) * row).reshape(stop - start, *self.shape[1:])
        if len(self.shape) == 2 and self.seeks:
            return np.stack([self._read(column * self.shape[0] + start, stop - start) for column in range(row)]).T
        return self._whole[rows]

    def shorten_to_file(self) -> bool:
        """Leave out the rows that a cut has taken, and return whether there were any."""
        held, row = (self._path.stat().st_size - self._header) // self.dtype.itemsize, math.prod(self.shape[1:])
        if held >= math.prod(self.shape):
            return False
        if self._by_column and row > 1:
            raise EvfiError("is truncated, and stored by columns, of which the last is missing or cut")
        self.shape = (held // row, *self.shape[1:])
        return True


def open_npy(path: Path) -> StoredArray:
    with path.open("rb") as file:
        return StoredArray("it", path, file, 0, zipped=False)


class Archive(Mapping[str, StoredArray]):
    """The arrays of an npz file."""

    def __init__(self, path: Path) -> None:
        try:
            self._path, self._zip = path, ZipFile(path)
        except BadZipFile:
            raise EvfiError("is truncated, or is no npz file: the list of arrays at its end is missing") from None
        self._members = {member.filename.removesuffix(".npy"): member for member in self._zip.infolist()}

    def __getitem__(self, name: str) -> StoredArray:
        member, start = self._members[name], None
        if member.compress_type == ZIP_STORED:
            with self._path.open("rb") as file:
                file.seek(member.header_offset + _NAME_LENGTHS_AT)
                start = sum(struct.unpack("<HH", file.read(4))) + file.tell()
        return StoredArray(name, self._path, self._zip.open(member), start, zipped=True)

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)
