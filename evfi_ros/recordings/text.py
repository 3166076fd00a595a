"""Text files of times, and the Event Camera Dataset."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from pathlib import Path

import numpy as np

from evfi_ros.errors import EvfiError, blame
from evfi_ros.files import table_rows
from evfi_ros.items import SECOND, Array, Events, Frame, Item
from evfi_ros.recordings.base import Recording, merged
from evfi_ros.recordings.pictures import read_picture

_BATCH = 1 << 16


def rows(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as file:
        yield from table_rows(file)


def nanoseconds(text: str, unit: int) -> int:
    try:
        return round(Decimal(text) * unit)
    except (InvalidOperation, ValueError, OverflowError):
        raise EvfiError(f"{text!r:.40} is not a time") from None


def read_stamps(path: Path, unit: int) -> list[int]:
    """Return a file of one time a line, in nanoseconds."""
    with blame(path):
        table = [row.split() for row in rows(path)]
        if odd := [row for row in table if len(row) != 1]:
            raise EvfiError(f"must have one time on each line, not {' '.join(odd[0])!r:.60}")
        return [nanoseconds(row[0], unit) for row in table]


def seconds_to_nanoseconds(seconds: Array) -> Array:
    whole = np.floor(seconds)
    return np.asarray(whole.astype(np.int64) * SECOND + np.rint((seconds - whole) * SECOND).astype(np.int64))


class EventCameraDataset(Recording):
    """A folder with `events.txt` (t x y p) and `images.txt` (t path); times are seconds."""

    kind = "Event Camera Dataset text"

    def stored(self) -> Iterator[Item]:
        return merged(self._frames(), self._events())

    def files(self) -> list[Path]:
        return [self.path, *self._folder.glob("*.txt"), *self._folder.glob("*/*.png")]

    @property
    def _folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def _frames(self) -> Iterator[Frame]:
        path = self._folder / "images.txt"
        if not path.exists():
            return
        with blame(path):
            table = [row.split(maxsplit=1) for row in rows(path)]
            if not table or any(len(row) != 2 for row in table):
                raise EvfiError("must have a time and a picture's path on each line")
            for index, (t, name) in enumerate(table):
                self.progress = index / len(table)
                yield Frame(nanoseconds(t, SECOND), read_picture(self._folder / name.strip().replace("\\", "/")))

    def _events(self) -> Iterator[Events]:
        path, size = self.path / "events.txt" if self.path.is_dir() else self.path, None
        with blame(path):
            lines = rows(path)
            while batch := list(itertools.islice(lines, _BATCH)):
                if size is None and len(first := batch[0].split()) == 2:
                    size, batch = (int(first[0]), int(first[1])), batch[1:]
                table = np.loadtxt(batch, ndmin=2) if batch else np.empty((0, 4))
                if table.shape[1] != 4 or not np.isfinite(table).all() or (table[:, 1:] % 1).any():
                    raise EvfiError("must have seconds, then whole numbers for x, y and polarity, on each line")
                x, y, p = table[:, 1:].astype(np.int64).T
                yield Events(seconds_to_nanoseconds(table[:, 0]), x, y, p, size)
