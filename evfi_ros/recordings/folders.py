"""Reading and writing folders of pictures with an event file for each pair. Training reads them out of order."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from evfi_ros.errors import EvfiError
from evfi_ros.files import numbered
from evfi_ros.items import Events, Frame, Item
from evfi_ros.recordings.base import NEVER, Selection
from evfi_ros.recordings.datasets import OURS, Layout
from evfi_ros.recordings.folder_parts import EventFolder, folder_parts
from evfi_ros.recordings.paired import Paired
from evfi_ros.recordings.pictures import SUFFIXES, encode_png
from evfi_ros.recordings.sources import EventSource, FrameSource, Pictures, Stamps
from evfi_ros.recordings.stamps import read_stamps

_SAMPLED_FILES = 8


class FrameFolder(Paired):
    """One sequence of a dataset.

    Attributes:
        by_interval: Its event files do lie between its frames, and on their pixels, so that `events` works.
    """

    def __init__(self, path: Path, selection: Selection, layout: Layout) -> None:
        parts = folder_parts(path, selection, layout)
        assert isinstance(parts.frames, Pictures)
        self._layout, self._pictures = layout, parts.frames.paths
        self._folder = parts.events if isinstance(parts.events, EventFolder) else None
        self._files: dict[int, int] = {}  # The position of the file that starts at each frame.
        self.by_interval = True
        super().__init__(path, selection, parts)
        self.by_interval &= not (self._folder and self._folder.size not in (None, self.size))

    def _matching(self, frames: FrameSource, stamps: Stamps, times: list[int]) -> slice:
        extra = len(times) - len(frames)
        if self._layout is OURS and not self._folder:
            return super()._matching(frames, stamps, times)
        self._files = self._number_files()
        skipped = 0 if self._layout.rate or (self._layout is OURS and not extra) else self._skipped_stamps(times)
        if skipped is None or not 0 <= skipped <= max(extra, 0):
            self.by_interval = False
            return super()._matching(frames, stamps, times)
        self._check_pictures()
        if extra > 0:
            self.note(f"has {len(frames)} pictures but {len(times)} stamps; {skipped} at the start are skipped")
        elif extra:
            self.note(f"has {len(frames)} pictures but {len(times)} stamps; the rest are left out")
        return slice(skipped, skipped + len(frames))

    def _by_name(self) -> bool:
        paths = self._pictures + (self._folder.paths if self._folder else [])
        return all(path.stem.isdigit() for path in paths) and "{" not in self._layout.events

    def _number_files(self) -> dict[int, int]:
        files = self._folder.paths if self._folder else []
        if self._by_name():
            first = int(self._pictures[0].stem) + (self._layout.first_event_file or 0)
            return {int(path.stem) - first: position for position, path in enumerate(files)}
        if self._layout.rate and len(self._pictures) - len(files) not in (0, 1):
            raise EvfiError(f"has {len(self._pictures)} pictures but {len(files)} event files")
        return {position: position for position in range(len(files))}

    def _check_pictures(self) -> None:
        for expected, path in enumerate(self._pictures if self._by_name() else []):
            if int(path.stem) != int(self._pictures[0].stem) + expected:
                raise EvfiError(f"the picture before {path.name} is missing")

    def _skipped_stamps(self, times: list[int]) -> int | None:
        """Return by how many lines the stamps start too early, as some of BS-ERGB's do, if most files agree."""
        indices, offsets = [index for index in self._files if 0 <= index < len(times) - 1], []
        for index in indices[:: len(indices) // _SAMPLED_FILES + 1]:
            with suppress(EvfiError):
                assert self._folder
                if len(t := self._folder.events(self._files[index], 0).t):
                    first, last = np.searchsorted(times, np.sort(t)[[len(t) // 10, -1 - len(t) // 10]], "right") - 1
                    offsets.append(int(first) - index if first == last else None)
        usual = max(offsets, key=offsets.count, default=None)
        return usual if 2 * offsets.count(usual) > len(offsets) else None

    def frame(self, index: int) -> Frame:
        assert self._frames
        return Frame(self.times[index], self._frames.image(index), self._exposure(index))

    def events(self, index: int) -> Events:
        """Return the events from frame `index` to the next, or say what is wrong with their file."""
        if not self._folder or index not in self._files:
            raise EvfiError(f"the event file after {self._pictures[index].name} is missing")
        position, (start, end) = self._files[index], self.times[index : index + 2]
        t, x, y, p = self._folder.columns(position, 0, None if self._layout.rate else self._folder.unit)
        name = self._folder.paths[position].name
        if not len(t) and self._layout is not OURS:
            raise EvfiError(f"{name} is empty")
        if self._layout.rate:
            # These datasets state neither frame times nor a unit: a file simply fills its interval.
            t = start + ((t - t.min()) / max(np.ptp(t), 1e-12) * (end - start - 1)).astype(np.int64)
        elif len(t) and not start <= np.median(t - start) + start <= end:
            raise EvfiError(f"the times in {name} do not lie between its frames' stamps")
        events = self._folder.on_pixels(t, x, y, p)
        return events.inside(events.size or self.size).in_time_order()

    def _compare_clocks(self, events: EventSource, *, of_a_video: bool) -> None:
        if not self.by_interval:
            super()._compare_clocks(events, of_a_video=of_a_video)

    def selected(self) -> Iterator[Item]:
        if not (self.by_interval or self._layout.rate):
            yield from super().selected()
            return
        start, end = self.selection.span(self.times[0])
        start = start if self.selection.start else -NEVER
        for index in self._indices(start, NEVER):
            t = self.times[index]
            if index and (self._folder or self._layout is not OURS):
                try:
                    if len(events := self.events(index - 1).between(start, end)):
                        yield events
                except EvfiError as error:
                    self.note(str(error))
                    self.gaps.append((self.times[index - 1], t, str(error)))
            if t >= end:
                return
            frame = self.frame(index)
            if frame.size != self.size and self._folder:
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
        with (self._path / OURS.stamps).open("a") as stamps:
            print(item.t, file=stamps)
        self._count += 1

    def finish(self) -> None:
        pass

    def reads_back(self) -> bool:
        pictures, stamps = numbered(self._path, SUFFIXES), self._path / OURS.stamps
        for picture in pictures:
            with Image.open(picture) as file:
                file.verify()
        return not self._count or len(pictures) == len(read_stamps(stamps)[0].values) == self._count

    def close(self) -> None:
        pass
