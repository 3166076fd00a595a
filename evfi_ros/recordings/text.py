"""Events as text or CSV, one on each line."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from evfi_ros.errors import EvfiError
from evfi_ros.events.text import character_kinds, parse_rows
from evfi_ros.events.wire import Bytes
from evfi_ros.items import Columns, check_size
from evfi_ros.recordings.base import Selection
from evfi_ros.recordings.sources import Parts
from evfi_ros.recordings.tables import EventTable, named_columns, unnamed_columns

_LONGEST_LINE = 4096
_MOST_COLUMNS = 16
_LINE = re.compile(rb"[^\r\n]*[\r\n]?")
_LINE_END = re.compile(rb"[\r\n]")
_SPOILED_ROW = re.compile(rb'(^|[\s,;"])(-?\d[\d.]{0,30}[\s,;"]{1,9}){3}')
_SIZE = re.compile(rb'(?:%\s*geometry:?)?[\s"]*(\d+)[\s,;x"]+(\d+)[\s,;"]*')


class EventText(EventTable):
    """Positions are bytes. A line belongs to the piece in which it starts."""

    kind = "text"
    batch, probe = 1 << 19, 1 << 16

    def __init__(self, path: Path) -> None:
        super().__init__(path, 0)
        with path.open("rb") as file:
            head = file.read(self.probe)
        header = self._skip_header(head)
        self.length = path.stat().st_size - self._start
        sample = self._text(0, self.probe)
        values = parse_rows(sample, self._kinds, self._count, -1, 1)[1]
        # A table that pandas wrote has no name for its first column.
        names = [
            re.split(r"[_@]", name)[0] for name in re.findall(r"[A-Za-z][\w@]*", re.sub(r"[\[(].*?[\])]", "", header))
        ]
        if (known := named_columns(names)) and len(names) in (self._count, self._count - 1):
            self._order = [names.index(name) + self._count - len(names) for name in known]
        elif self._count == 4:
            self._order = unnamed_columns(values)
        else:
            raise EvfiError(f"has {self._count} columns, and no header that names t, x, y and p among them")

    def _skip_header(self, head: bytes) -> str:
        """Find the first row of events, and return the line of words before it."""
        header = b""
        for line in _LINE.finditer(head, 3 * head.startswith(b"\xef\xbb\xbf")):
            # Where semicolons or tabs part the values, a comma is a decimal comma.
            self._kinds = character_kinds(decimal_comma=b";" in line[0] or b"\t" in line[0])
            for self._count in range(4, _MOST_COLUMNS + 1):
                if len(parse_rows(line[0], self._kinds, self._count, -1, 1)[0]):
                    self._start = line.start()
                    return header.decode(errors="replace")
            if size := _SIZE.fullmatch(line[0]):
                self.size = check_size(int(size[1]), int(size[2]))
            elif _SPOILED_ROW.search(line[0]) and not line[0].startswith((b"%", b"# ")):
                raise EvfiError(
                    f"the line {line[0].strip().decode(errors='replace')!r:.80} is not four or more numbers"
                )
            elif re.search(rb"[A-Za-z]", line[0]):
                header = line[0]
        raise EvfiError("has no line with an event's t, x, y and p, as numbers in UTF-8 text")

    def _text(self, start: int, stop: int) -> Bytes:
        before = min(start, 1)
        with self.path.open("rb") as file:
            file.seek(self._start + start - before)
            data = file.read(stop - start + before + _LONGEST_LINE)
        first, last = _LINE_END.search(data) if before else None, _LINE_END.search(data, stop - start + before - 1)
        if last is None and stop + _LONGEST_LINE < self.length:
            raise EvfiError(f"has a line of over {_LONGEST_LINE} characters, near byte {self._start + stop}")
        if before and first is None:
            return b""
        return memoryview(data)[first.end() if first else 0 : last.end() if last else None]

    def columns(self, start: int, stop: int, unit: int | None) -> Columns:
        text = self._text(start, stop)
        t, values, bad = parse_rows(text, self._kinds, self._count, self._order[0] if unit else -1, unit or 1)
        t = t if unit else values[self._order[0]]
        count = len(t)
        if text and text[-1] not in b"\r\n":  # The file's last line, which a cut may have left with a shorter time.
            lost_digits = bad < 0 and self._order[0] == self._count - 1 and count > 1 and t[-1] < t[-2] / 2
            if lost_digits or (bad >= 0 and not _LINE_END.search(text, bad)):
                count, bad = count - lost_digits, -1
                self.truncated = True
        if bad >= 0:
            line = _LINE_END.split(bytes(text[bad : bad + 80]))[0].decode(errors="replace")
            raise EvfiError(f"{self.path}: the line {line!r} is not {self._count} numbers, like those before it")
        x, y, p = (values[column, :count] for column in self._order[1:])
        return np.asarray(t[:count]), x, y, p


def text(path: Path, _: Selection) -> Parts:
    return Parts("events as text", events=EventText(path))
