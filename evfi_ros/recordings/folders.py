"""Datasets that are a folder of pictures, and a folder with one event file for each pair of them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from evfi_ros.errors import EvfiError, blame
from evfi_ros.items import SECOND, Array, Events, Frame, Item, Size
from evfi_ros.recordings.base import Recording, Selection
from evfi_ros.recordings.pictures import SUFFIXES, encode_png, read_picture
from evfi_ros.recordings.text import read_stamps

_MICROSECOND = 1000
_SAMPLED_FILES = 8


@dataclass(frozen=True)
class Layout:
    """Where a dataset keeps a sequence's parts, and in which units.

    Attributes:
        stamps: The file of frame times in the pictures' folder. Without one, frames are at `rate`.
        unit: Nanoseconds in the unit of time.
        subpixels: Steps of an integer coordinate in one pixel; 0 if it must be seen from the values.
        first_event_file: The number of the file that starts at the first frame.
    """

    name: str
    pictures: str
    events: str
    stamps: str | None = None
    unit: int = _MICROSECOND
    rate: int = 0
    subpixels: int = 1
    first_event_file: int = 0

    def event_folder(self, sequence: Path) -> Path:
        sequence = sequence.resolve()
        return sequence / self.events.format(split=sequence.parent.name, sequence=sequence.name)

    def fits(self, sequence: Path) -> bool:
        if self is OURS:
            return (sequence / self.pictures / str(self.stamps)).exists()
        return (sequence / self.pictures).is_dir() and self.event_folder(sequence).is_dir()


OURS = Layout("evfi_ros folder", ".", "events", "timestamps_ns.txt", unit=1)
LAYOUTS = (
    OURS,
    Layout("BS-ERGB", "images", "events", "timestamp.txt", subpixels=32),
    Layout("HS-ERGB", "images_corrected", "events_aligned", "timestamp.txt", subpixels=0, first_event_file=1),
    Layout("ERF-X170FPS", "processed_images", "processed_events", rate=170, subpixels=128),
    Layout("GoPro with events", "gt", "../../{split}_event/{sequence}", rate=240),
)


def numbered(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Return a folder's files in the order of their numbers, so that 10 comes after 9."""
    files = [path for path in folder.glob("[!.]*") if path.suffix.lower() in suffixes]
    return sorted(files, key=lambda path: [part.zfill(20) for part in re.split(r"(\d+)", path.name)])


class FrameFolder(Recording):
    """One sequence of a dataset. Training also reads it out of order, with `frame` and `events`."""

    def __init__(self, path: Path, selection: Selection, layout: Layout) -> None:
        super().__init__(path, selection)
        self.kind, self._layout = layout.name, layout
        self._pictures = numbered(path / layout.pictures, SUFFIXES)
        if not self._pictures:
            raise EvfiError(f"has no pictures in {layout.pictures}")
        self._event_files = self._pair_event_files()
        self.times = self._read_times()
        if len(self.times) < len(self._pictures):
            self.note(f"has {len(self._pictures)} pictures but {len(self.times)} stamps; the rest are left out")

    def files(self) -> list[Path]:
        stamps = self.path / self._layout.pictures / (self._layout.stamps or "")
        return [self.path, stamps, *self._pictures, *self._event_files.values()]

    def _pair_event_files(self) -> dict[int, Path]:
        """Return the file that starts at each frame."""
        files = numbered(self._layout.event_folder(self.path), (".npz",))
        if not all(path.stem.isdigit() for path in files + self._pictures) or "{" in self._layout.events:
            if len(self._pictures) - len(files) not in (0, 1):
                raise EvfiError(f"has {len(self._pictures)} pictures but {len(files)} event files")
            return dict(enumerate(files))
        first = int(self._pictures[0].stem)
        for expected, path in enumerate(self._pictures, start=first):
            if int(path.stem) != expected:
                raise EvfiError(f"the picture before {path.name} is missing")
        return {int(path.stem) - first - self._layout.first_event_file: path for path in files}

    def _read_times(self) -> list[int]:
        if self._layout.stamps is None:
            return [index * SECOND // self._layout.rate for index in range(len(self._pictures))]
        path = self.path / self._layout.pictures / self._layout.stamps
        times, extra = read_stamps(path, self._layout.unit), 0
        if not times:
            raise EvfiError(f"{path.name} holds no times")
        if len(times) > len(self._pictures):
            # Some of BS-ERGB's stamp files start too early. The events say by how many lines.
            for index, (t, *_) in self._sample().items():
                extra = max(int(np.searchsorted(times, np.median(t) * self._layout.unit)) - 1 - index, 0)
            self.note(
                f"{path.name} has {len(times) - len(self._pictures)} extra lines; {extra} at the start are skipped"
            )
        return times[extra : extra + len(self._pictures)]

    def _sample(self) -> dict[int, list[Array]]:
        """Return the columns of a few sound event files."""
        sample = {}
        for index in sorted(index for index in self._event_files if index >= 0):
            try:
                sample[index] = self._columns(index)
            except EvfiError:
                continue
            if len(sample) == _SAMPLED_FILES:
                break
        return sample

    def _columns(self, index: int) -> list[Array]:
        if index not in self._event_files:
            raise EvfiError(f"the event file after {self._pictures[index].name} is missing")
        path = self._event_files[index]
        with blame(f"{path.parent.name}/{path.name}"), np.load(path) as file:
            names = ("timestamp" if "timestamp" in file else "t", "x", "y", "polarity" if "polarity" in file else "p")
            columns = [file[name].ravel() for name in names]
            if len({len(column) for column in columns}) > 1:
                raise EvfiError("its arrays differ in length")
            if not len(columns[0]) and self._layout is not OURS:
                raise EvfiError("is empty")
            return columns

    @cached_property
    def size(self) -> Size:
        return self.frame(0).size

    @cached_property
    def _subpixels(self) -> int:
        if self._layout.subpixels:
            return self._layout.subpixels
        return 32 if any(np.median(x) > 2 * self.size[0] for _, x, *_ in self._sample().values()) else 1

    def frame(self, index: int) -> Frame:
        return Frame(self.times[index], read_picture(self._pictures[index]))

    def events(self, index: int) -> Events:
        """Return the events from frame `index` to the next, or say what is wrong with their file."""
        t, x, y, p = self._columns(index)
        start, end = self.times[index : index + 2]
        if self._layout.stamps is None:
            # These datasets state neither frame times nor a unit: a file simply fills its interval.
            t = start + ((t - t.min()) / max(np.ptp(t), 1e-12) * (end - start - 1)).astype(np.int64)
        else:
            t = (
                np.rint(t.astype(np.float64) * self._layout.unit)
                if t.dtype.kind == "f"
                else t.astype(np.int64) * self._layout.unit
            ).astype(np.int64)
            if len(t) and not start <= np.median(t - start) + start <= end:
                raise EvfiError(f"the times in {self._event_files[index].name} do not lie between its frames' stamps")
        scaled = self._subpixels > 1 and (x.dtype.kind != "f" or self._layout.subpixels)
        x, y = (axis // self._subpixels if scaled else np.rint(axis) for axis in (x, y))
        # Negative coordinates have wrapped to large ones, and go with the rest that lie outside.
        inside = (x >= 0) & (x < self.size[0]) & (y >= 0) & (y < self.size[1])
        return Events(t[inside], x[inside].astype(np.uint16), y[inside].astype(np.uint16), p[inside]).in_time_order()

    def stored(self) -> Iterator[Item]:
        for index, t in enumerate(self.times):
            self.progress = index / len(self.times)
            if index and (self._event_files or self._layout is not OURS):
                try:
                    yield self.events(index - 1)
                except EvfiError as error:
                    self.note(str(error))
                    self.gaps.append((self.times[index - 1], t, str(error)))
            frame = self.frame(index)
            if frame.size != self.size and self._event_files:
                raise EvfiError(f"{self._pictures[index].name} is {frame.size}, but the first picture is {self.size}")
            yield frame


class FolderWriter:
    """Writes numbered PNG files and their times; events, if there are any, go in a file for each interval."""

    def __init__(self, path: Path) -> None:
        path.mkdir()
        self._path, self._count = path, 0
        self._events: list[Events] | None = None

    def write(self, item: Item) -> None:
        if isinstance(item, Events):
            self._events = [*(self._events or []), item] if self._count else []
            return
        if self._events is not None and self._count:
            (self._path / OURS.events).mkdir(exist_ok=True)
            t, x, y, p = Events.join(self._events).columns
            np.savez(self._path / OURS.events / f"{self._count - 1:06}.npz", t=t, x=x, y=y, p=p)
            self._events = []
        encode_png(item.image).tofile(self._path / f"{self._count:06}.png")
        if item.confidence is not None:
            np.save(self._path / f"{self._count:06}.confidence.npy", item.confidence)
        with (self._path / str(OURS.stamps)).open("a") as stamps:
            print(item.t, file=stamps)
        self._count += 1

    def finish(self) -> None:
        pass

    def reads_back(self) -> bool:
        pictures, stamps = numbered(self._path, SUFFIXES), self._path / str(OURS.stamps)
        for picture in pictures:
            with Image.open(picture) as file:
                file.verify()
        return not self._count or len(pictures) == len(read_stamps(stamps, 1)) == self._count

    def close(self) -> None:
        pass
