"""The npz layout: `frames`, `frame_t`, the events' `t`, `x`, `y` and `p`, and perhaps `event_size`.

NumPy would load each array whole, so they are read and written in pieces here.
"""

from __future__ import annotations

import math
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from evfi_ros.errors import EvfiError
from evfi_ros.items import Array, Events, Frame, Item, check_size
from evfi_ros.recordings.base import Recording, merged

_BATCH = 1 << 16


class _Column:
    def __init__(self, archive: ZipFile, name: str) -> None:
        if f"{name}.npy" not in archive.namelist():
            raise EvfiError(f"has no array called {name}; the layout is frames, frame_t, t, x, y and p")
        self._file = archive.open(f"{name}.npy")
        read_header = npy.read_array_header_1_0 if npy.read_magic(self._file)[0] == 1 else npy.read_array_header_2_0
        self.shape, self._fortran, self._dtype = read_header(self._file)
        if self._dtype.kind not in "iubf" or not self.shape:
            raise EvfiError(f"{name} must be an array of numbers, not {self._dtype} {self.shape}")

    def pieces(self, rows: int) -> Iterator[Array]:
        if self._fortran:
            whole = np.frombuffer(self._file.read(), self._dtype).reshape(self.shape, order="F")
            yield from (whole[start : start + rows] for start in range(0, len(whole), rows))
            return
        for start in range(0, self.shape[0], rows):
            shape = (min(rows, self.shape[0] - start), *self.shape[1:])
            data = bytearray(self._file.read(math.prod(shape) * self._dtype.itemsize))
            yield np.frombuffer(data, self._dtype).reshape(shape)


class Npz(Recording):
    kind = "npz"

    def stored(self) -> Iterator[Item]:
        with ZipFile(self.path) as archive:
            names = {name.removesuffix(".npy") for name in archive.namelist()}
            if not names & {"frames", "t"}:
                raise EvfiError(f"holds {', '.join(sorted(names))}, but the layout is frames, frame_t, t, x, y and p")
            frames = self._frames(archive) if names & {"frames", "frame_t"} else iter(())
            yield from merged(frames, self._events(archive, names) if names & set("txyp") else iter(()))

    def _frames(self, archive: ZipFile) -> Iterator[Frame]:
        frames, times = _Column(archive, "frames"), _Column(archive, "frame_t")
        if len(frames.shape) < 3 or times.shape != frames.shape[:1]:
            raise EvfiError(f"frames is {frames.shape} and frame_t {times.shape}; they must be N x H x W (x 3) and N")
        check_size(frames.shape[2], frames.shape[1])
        if frames.shape[3:] not in ((), (1,), (3,)):
            raise EvfiError(f"frames is {frames.shape}; it must be N x H x W, or N x H x W x 3")
        for index, (image, t) in enumerate(zip(frames.pieces(1), times.pieces(1), strict=True)):
            self.progress = index / times.shape[0]
            yield Frame(t[0], image[0, ..., 0] if image.shape[3:] == (1,) else image[0])

    def _events(self, archive: ZipFile, names: set[str]) -> Iterator[Events]:
        columns = [_Column(archive, name) for name in "txyp"]
        if len({column.shape for column in columns}) > 1:
            raise EvfiError(f"t, x, y and p must have one length, not {[column.shape for column in columns]}")
        size = next(_Column(archive, "event_size").pieces(2)).tolist() if "event_size" in names else None
        for t, x, y, p in zip(*(column.pieces(_BATCH) for column in columns), strict=True):
            yield Events(t, x, y, p, size)


class NpzWriter:
    """Keeps the arrays in temporary files, because an array's header needs its length."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._folder = tempfile.TemporaryDirectory(dir=path.parent)
        self._arrays: dict[str, tuple[np.dtype[np.generic], tuple[int, ...]]] = {}

    def write(self, item: Item) -> None:
        if isinstance(item, Frame):
            self._append(frames=item.image[None], frame_t=np.array([item.t], np.int64))
            self._append(synthesized=np.array([item.synthesized]))
            if item.confidence is not None:
                self._append(confidence=item.confidence[None])
        else:
            self._append(**dict(zip("txyp", item.columns, strict=True)))
            if item.size and "event_size" not in self._arrays:
                self._append(event_size=np.array(item.size))

    def _append(self, **arrays: Array) -> None:
        for name, rows in arrays.items():
            dtype, shape = self._arrays.get(name, (rows.dtype, (0, *rows.shape[1:])))
            if (dtype, shape[1:]) != (rows.dtype, rows.shape[1:]):
                raise EvfiError("the frames change size or type, which an npz file cannot hold; write a bag or images")
            self._arrays[name] = dtype, (shape[0] + len(rows), *shape[1:])
            with Path(self._folder.name, name).open("ab") as file:
                file.write(np.ascontiguousarray(rows).data)

    def finish(self) -> None:
        with ZipFile(self._path, "w") as archive:
            for name, (dtype, shape) in self._arrays.items():
                with (
                    archive.open(f"{name}.npy", "w", force_zip64=True) as member,
                    Path(self._folder.name, name).open("rb") as file,
                ):
                    npy.write_array_header_1_0(member, {"descr": dtype.str, "fortran_order": False, "shape": shape})
                    shutil.copyfileobj(file, member, 1 << 20)

    def reads_back(self) -> bool:
        with ZipFile(self._path) as archive:
            shapes_hold = all(_Column(archive, name).shape == shape for name, (_, shape) in self._arrays.items())
            return shapes_hold and archive.testzip() is None

    def close(self) -> None:
        self._folder.cleanup()
