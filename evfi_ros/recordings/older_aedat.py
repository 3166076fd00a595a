"""iniVation's older files: AEDAT 2.0, from jAER, and 3.0 and 3.1, from cAER."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from evfi_ros.errors import EvfiError
from evfi_ros.events.wrapping import Unwrapper
from evfi_ros.items import TRIGGER, Array, Events, Frame, Item, Size, check_size
from evfi_ros.recordings.aedat4 import Aedat4
from evfi_ros.recordings.base import Recording, Selection

_CHIPS = {
    "dvs128|tmpdiff128|davis128": (128, 128),
    "davis208": (208, 192),
    "davis240|sbret": (240, 180),
    "davis346": (346, 260),
    "davis640|davisrgb|davishet640|dvs640|dvxplorer": (640, 480),
}
_HEADER_LINE = re.compile(rb"#[^\0-\x08\x0e-\x1f]*\n")
_LAST_LINES = (b"#!END-HEADER", b"#End Of ASCII Header")
_LONGEST_LINE = 1 << 16
_BATCH = 1 << 16
_LARGEST_PACKET = 1 << 28
_SPECIAL, _POLARITY, _FRAME = range(3)  # Kinds of packet.
_RISING, _FALLING = 2, 3  # Kinds of special event.


def aedat(path: Path, selection: Selection) -> Recording:
    with path.open("rb") as file:
        version = file.read(12)
    readers = {b"#!AER-DAT2.0": Aedat2, b"#!AER-DAT3.0": Aedat3, b"#!AER-DAT3.1": Aedat3, b"#!AER-DAT4.0": Aedat4}
    if version not in readers:
        raise EvfiError("does not begin with #!AER-DAT and a version from 2.0 to 4.0")
    return readers[version](path, selection)


class _Older(Recording):
    def __init__(self, path: Path, selection: Selection) -> None:
        super().__init__(path, selection)
        self._chip, self._start = "", 0
        with path.open("rb") as file:
            while _HEADER_LINE.fullmatch(line := file.readline(_LONGEST_LINE)):
                if not self._start:
                    self.kind = f"AEDAT {line[9:12].decode()}"
                if found := re.match(rb"#\s*(?:AEChip|Source \d+):\s*(\S+)", line):
                    self._chip = self._chip or found[1].decode(errors="replace").rpartition(".")[2]
                if line.startswith(b"#Format:") and b"RAW" not in line:
                    raise EvfiError(f"has {line[1:60].decode(errors='replace').strip()}, but only RAW is read")
                self._start = file.tell()
                if line.startswith(_LAST_LINES):
                    break
        self._size = next((size for names, size in _CHIPS.items() if re.search(names, self._chip.lower())), None)

    def describe(self) -> dict[str, str]:
        return {"camera": self._chip or "not named"}

    def stored(self) -> Iterator[Item]:
        with self.path.open("rb") as file:
            file.seek(self._start)
            length = self.path.stat().st_size
            for item in self.until_damaged(self._items(file)):
                self.progress = file.tell() / length
                yield item

    def _items(self, file: IO[bytes]) -> Iterator[Item]:
        raise NotImplementedError


class Aedat2(_Older):
    """Pairs of an address and a time. What an address means depends on the camera, and is taken as jAER takes it."""

    def __init__(self, path: Path, selection: Selection) -> None:
        super().__init__(path, selection)
        if not self._chip:
            self._guess_camera()
        if not self._size or "xplorer" in self._chip.lower():
            raise EvfiError(f"is from {self._chip}, but only a DVS128 or a DAVIS is read; convert it to AEDAT4 with DV")

    def _guess_camera(self) -> None:
        address = np.fromfile(self.path, ">u4", 8 * _BATCH, offset=self._start)[::2]
        address = address[address >> 31 == 0]
        extent = int((address >> 12 & 0x3FF).max(initial=0)) + 1, int((address >> 22).max(initial=0)) + 1
        # Coordinates count from the far edges, so a wrong size would move them all.
        sizes = [size for size in _CHIPS.values() if all(0.9 * a < b <= a for a, b in zip(size, extent, strict=True))]
        if address.max(initial=0) < 1 << 16:
            self._chip, self._size = "not named; a DVS128, going by the addresses", (128, 128)
        elif sizes:
            self._chip, self._size = "not named; a DAVIS of {}x{}, going by the addresses".format(*sizes[0]), sizes[0]
        else:
            cause = "names no camera, and its addresses reach {}x{}, which is no known size".format(*extent)
            raise EvfiError(f"{cause}; add a header line such as '# AEChip: Davis346'")

    def _items(self, file: IO[bytes]) -> Iterator[Item]:
        assert self._size
        (width, height), unwrap, readout = self._size, Unwrapper(1000 << 32), _Readout(self._size)
        is_davis = not re.search("dvs128|tmpdiff128", self._chip.lower())
        while data := file.read(8 * _BATCH):
            pairs = np.frombuffer(data, ">u4", len(data) // 8 * 2)
            address, t = pairs[::2].astype(np.uint32), np.multiply(pairs[1::2], 1000, dtype=np.int64)
            unwrap(t)
            if is_davis:
                is_pixel, others = address & 0x80000800 == 0x80000000, address & 0x80000400
                yield from readout.add(address[is_pixel], t[is_pixel])
                x, y, p = address >> 12 & 0x3FF, address >> 22 & 0x1FF, address >> 11 & 1
            else:
                x, y, p, others = address >> 1 & 0x7F, address >> 8 & 0x7F, ~address & 1, address >> 15
            events = Events(t, width - 1 - x, height - 1 - y, p, self._size)
            kept = (others == 0) & (x < width) & (y < height)
            yield events if kept.all() else events[kept]
            if len(data) % 8:
                raise EvfiError("it ends inside an event")
        if readout.incomplete > 2:  # A file may begin and end in the middle of one.
            self.note(f"{readout.incomplete} of its frames' readouts are not of all the pixels, and were left out")


class _Readout:
    """A DAVIS sends each pixel twice, before and after its exposure. The picture is the difference."""

    def __init__(self, size: Size) -> None:
        self._size, self.incomplete = size, 0
        self._pending: list[Array] = [np.empty((2, 0), np.int64)] * 2  # Addresses and times, of each readout.
        self._resets: list[Array] = []

    def add(self, address: Array, t: Array) -> Iterator[Frame]:
        if not len(address):
            return
        samples, is_signal = np.stack([address, t]), address & 0x400 > 0
        self._resets = [*self._resets[-1:], *self._whole(0, samples[:, ~is_signal])]
        for signal in self._whole(1, samples[:, is_signal]):
            if earlier := [reset for reset in self._resets if reset[1, 0] <= signal[1, 0]]:
                self._resets = self._resets[len(earlier) :]
                yield self._frame(earlier[-1], signal)

    def _whole(self, kind: int, samples: Array) -> Iterator[Array]:
        """Yield the readouts of all pixels. Each begins with a jump in both row and column."""
        samples, pixels = np.concatenate([self._pending[kind], samples], axis=1), self._size[0] * self._size[1]
        jumps = (np.abs(np.diff(samples[0] >> 12 & 0x3FF)) > 1) & (np.abs(np.diff(samples[0] >> 22 & 0x1FF)) > 1)
        *runs, last = np.split(samples, np.flatnonzero(jumps) + 1, axis=1)
        runs, last = ([*runs, last], last[:, :0]) if last.shape[1] >= pixels else (runs, last)
        self._pending[kind] = last
        self.incomplete += kind * sum(run.shape[1] != pixels for run in runs)
        return (run for run in runs if run.shape[1] == pixels)

    def _frame(self, reset: Array, signal: Array) -> Frame:
        levels = np.zeros((2, 0x200, 0x400), np.int16)
        for level, (address, _) in zip(levels, (reset, signal), strict=True):
            level[address >> 22 & 0x1FF, address >> 12 & 0x3FF] = address & 0x3FF
        before, after = levels[:, : self._size[1], : self._size[0]]
        # A global shutter opens after the last reset. A rolling one is read while later columns are being reset.
        opened, closed = reset[1, -1], signal[1, 0]
        if opened > closed:
            opened, closed = reset[1, reset.shape[1] // 2], signal[1, signal.shape[1] // 2]
        return Frame((opened + closed) // 2, (before - after)[::-1].clip(0).astype(np.uint16), max(closed - opened, 0))


class Aedat3(_Older):
    """Packets of one kind each. In 3.0, rows count from the bottom."""

    def _items(self, file: IO[bytes]) -> Iterator[Item]:
        source = None
        while head := file.read(28):
            if len(head) < 28:
                raise EvfiError("it ends inside a packet")
            kind, sender, size, time_at, wraps, room, count, _ = struct.unpack("<2h6i", head)
            if not (0 <= count <= room and 0 <= time_at <= size - 4 and size % 2 == 0 <= _LARGEST_PACKET - size * room):
                raise EvfiError("a packet's header is damaged")
            data = file.read(size * room)
            rows = np.frombuffer(data, np.uint8, min(count, len(data) // size) * size).reshape(-1, size)
            source = sender if source is None and kind in (_POLARITY, _FRAME) else source
            if kind in (_POLARITY, _FRAME) and sender != source:
                self.note(f"has several cameras; only source {source} is read")
            elif kind == _FRAME:
                yield from (self._frame(row, wraps << 31) for row in rows if row[0] & 1)
            elif kind in (_SPECIAL, _POLARITY) and size == 8:
                words = rows.view("<u4")
                words = words if (words[:, 0] & 1).all() else words[words[:, 0] & 1 > 0]
                t = (words[:, 1].astype(np.int64) + (wraps << 31)) * 1000
                yield self._events(t, words[:, 0]) if kind == _POLARITY else _triggers(t, words[:, 0] >> 1 & 0x7F)
            if len(data) < size * room:
                raise EvfiError("it ends inside a packet")

    def _events(self, t: Array, words: Array) -> Events:
        x, y = words >> 17, words >> 2 & 0x7FFF
        if self.kind.endswith("3.0"):
            if not self._size:
                raise EvfiError(f"is from the unknown camera {self._chip}, whose height is needed to turn it upright")
            y = self._size[1] - 1 - y
        events = Events(t, x, y, words & 2, self._size)
        outside = (events.x >= self._size[0]) | (events.y >= self._size[1]) if self._size else np.zeros(0, bool)
        return events[~outside] if outside.any() else events

    def _frame(self, row: Array, epoch: int) -> Frame:
        info, _, _, opened, closed, width, height = struct.unpack("<7i", row[:28].tobytes())
        check_size(width, height)
        colours = info >> 1 & 7
        pixels = row[36 : 36 + 2 * width * height * colours].view("<u2").reshape(height, width, colours)
        pixels = pixels[::-1] if self.kind.endswith("3.0") else pixels
        image = pixels[..., 0] if colours == 1 else pixels[..., :3]
        return Frame(1000 * epoch + 500 * (opened + closed), image.copy(), 1000 * max(closed - opened, 0))


def _triggers(t: Array, kinds: Array) -> Events:
    chosen = (kinds == _RISING) | (kinds == _FALLING)
    edges = np.zeros(np.count_nonzero(chosen), TRIGGER)
    edges["t"], edges["edge"] = t[chosen], kinds[chosen] == _RISING
    return Events.trusted(*Events.none().columns, triggers=edges)
