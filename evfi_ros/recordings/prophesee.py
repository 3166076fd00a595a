"""Prophesee's RAW and DAT files."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.errors import EvfiError
from evfi_ros.events.evt2 import Evt2Decoder
from evfi_ros.events.evt3 import Evt3Decoder
from evfi_ros.events.wrapping import Unwrapper
from evfi_ros.items import Array, Columns, Events, Size, check_size, empty_columns
from evfi_ros.recordings.base import Selection
from evfi_ros.recordings.sources import EventSource, Parts
from evfi_ros.recordings.tables import EventTable

_LONGEST_HEADER = 1 << 16
_PIECE = 1 << 18  # Bytes.
_HEADER_LINE = re.compile(rb"% ?([!-~]+)[ \t]*([^\0-\x08\n\x0e-\x1f]*)\n")
_WORD_BYTES = {"EVT2": 4, "EVT21": 8, "EVT3": 2}
_VERSIONS = {"2.0": "EVT2", "2.1": "EVT21", "3.0": "EVT3"}
_ANY_SIZE = (2048, 2048)
# Old headers name only the camera, by its system ID.
_CAMERAS: dict[tuple[str, Size], tuple[int, ...]] = {
    ("EVT2", (640, 480)): (21, 23, 25, 28, 29, 33, 34, 35, 41),
    ("EVT3", (640, 480)): (40,),
    ("EVT2", (1280, 720)): (26, 31, 39),
    ("EVT3", (1280, 720)): (30, 46, 48, 49, 50),
}
_FIRST_IN_NEW_ORDER = 55  # EVT2.1 from a lower system ID has the mask last.
_DAT_EVENTS = (0, 12)


def _header(path: Path) -> tuple[dict[str, str], int]:
    """Return the `% key value` lines, and where they end."""
    with path.open("rb") as file:
        head, fields, end = file.read(_LONGEST_HEADER), dict[str, str](), 0
    while "end" not in fields and (line := _HEADER_LINE.match(head, end)) and len(line[1]) > 2:
        fields[line[1].decode().lower()], end = line[2].decode(errors="replace").strip(), line.end()
    return fields, end


def geometry(text: str) -> Size | None:
    found = re.fullmatch(r"(\d+)x(\d+)", text)
    return check_size(int(found[1]), int(found[2])) if found else None


class Raw(EventSource):
    """It has no index, and a word's meaning depends on those before it, so it is always read from its start."""

    has_triggers = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        fields, self._start = _header(path)
        name, *options = fields.get("format", "").split(";")
        fields |= {key: value for key, _, value in (option.partition("=") for option in options)}
        system = int(fields["system_id"]) if fields.get("system_id", "").isdigit() else 0
        usual, size = next((camera for camera, systems in _CAMERAS.items() if system in systems), ("", None))
        self._encoding = name.replace(".", "") or _VERSIONS.get(fields.get("evt", ""), usual)
        if self._encoding not in _WORD_BYTES:
            found = f"is {self._encoding:.20}" if self._encoding else "has no '% format' or '% evt' line"
            raise EvfiError(f"{found}; a Prophesee RAW file is read as EVT2, EVT2.1 or EVT3")
        stated = geometry(f"{fields.get('width')}x{fields.get('height')}") or geometry(fields.get("geometry", ""))
        self.kind, self.size = f"Prophesee RAW ({self._encoding.replace('21', '2.1')})", stated or size
        order = fields.get("endianness", "legacy" if 0 < system < _FIRST_IN_NEW_ORDER else "little")
        self._mask_at = int(order == "legacy") if self._encoding == "EVT21" else None
        self.truncated = bool((path.stat().st_size - self._start) % _WORD_BYTES[self._encoding])
        self.zero = self._first_high_time()

    def _first_high_time(self) -> int:
        words = next(self._words(), np.empty(0, np.uint32))
        words = words if self._mask_at is None else words[1 - self._mask_at :: 2]
        bits, low_bits = (12, 12) if self._encoding == "EVT3" else (28, 6)
        return next((1000 * (word % (1 << bits) << low_bits) for word in words[words >> bits == 8][:1].tolist()), 0)

    def _words(self) -> Iterator[Array]:
        word, length = _WORD_BYTES[self._encoding], self.path.stat().st_size
        with self.path.open("rb", buffering=0) as file:
            file.seek(self._start)
            while data := file.read(_PIECE):
                self.progress = file.tell() / length
                yield np.frombuffer(data, f"<u{min(word, 4)}", len(data) // word * max(word // 4, 1))

    def batches(self, start: int | None = None) -> Iterator[Events]:
        decoder = Evt3Decoder() if self._encoding == "EVT3" else Evt2Decoder(self._mask_at)
        for words in self._words():
            columns, triggers = decoder.decode(words, self.size or _ANY_SIZE)
            yield Events.trusted(*columns, size=self.size, triggers=triggers)


class Dat(EventTable):
    kind = "Prophesee DAT"

    def __init__(self, path: Path) -> None:
        fields, start = _header(path)
        with path.open("rb") as file:
            file.seek(start)
            head = file.read(2)
        if not start or len(head) < 2 or head[0] not in _DAT_EVENTS or head[1] != 8:
            raise EvfiError(
                "is not a Prophesee DAT file of change events, which begins with '% ' lines and type 0 or 12"
            )
        self._start = start + 2
        length, rest = divmod(path.stat().st_size - self._start, 8)
        super().__init__(path, length)
        self.truncated = bool(rest)
        self.unit, self.size = 1000, geometry(f"{fields.get('width')}x{fields.get('height')}")
        self._bits = (9, 8) if fields.get("version") in ("0", "1") else (14, 14)

    def columns(self, start: int, stop: int, unit: int | None) -> Columns:
        words = np.fromfile(self.path, "<i8", stop - start, offset=self._start + 8 * start)
        columns = empty_columns(len(words))
        _split(words, *self._bits, unit or 1, *columns)
        return columns

    def batches(self, start: int | None = None) -> Iterator[Events]:
        unwrap = Unwrapper(1000 << 32)
        for events in super().batches(start):
            unwrap(events.t)
            yield events


@kernel
def _split(words: Array, x_bits: int, y_bits: int, unit: int, t: Array, x: Array, y: Array, p: Array) -> None:
    for i in range(len(words)):
        place = words[i] >> 32
        t[i], p[i] = (words[i] & 0xFFFFFFFF) * unit, place >> x_bits + y_bits & 1
        x[i], y[i] = place & (1 << x_bits) - 1, place >> x_bits & (1 << y_bits) - 1


def raw(path: Path, _: Selection) -> Parts:
    return Parts((events := Raw(path)).kind, events=events)


def dat(path: Path, _: Selection) -> Parts:
    return Parts(Dat.kind, events=Dat(path))
