"""Frames' times in a text file, or in the pictures' names."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from evfi_ros.errors import EvfiError, blame
from evfi_ros.files import table_rows
from evfi_ros.recordings.pictures import SUFFIXES
from evfi_ros.recordings.sources import Stamps

_LARGEST = 64 << 20  # Bytes: a day at 30 Hz.
_NAME = rf"(?:{'|'.join(map(re.escape, SUFFIXES))})"
_NAME_FIRST = re.compile(rf'^\s*"?([^\s,;"]+{_NAME})"?([\s,;]+)(.*)', re.IGNORECASE)
_PICTURE = re.compile(rf".*?{_NAME}(?!\S)", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?")
_IN_A_NAME = re.compile(r"\d{10}[_-]\d{6,9}|\d+(?:\.\d+)?")
_SHORTEST_STEP = 1000  # Between frames, in microseconds or anything finer.

Column = Sequence[Decimal]


def read_columns(path: Path) -> tuple[list[Column], list[str]]:
    """Return a table's columns of numbers, and the pictures that its rows name, if they do."""
    with blame(path), path.open(encoding="utf-8-sig") as file:
        if path.stat().st_size > _LARGEST:
            raise EvfiError(f"is larger than the limit of {_LARGEST >> 20} MB for a file of stamps")
        rows = list(_rows(table_rows(_NAME_FIRST.sub(r"\3\2\1", line) for line in file)))
        if not rows:
            raise EvfiError("holds no times")
        for index, (numbers, name) in enumerate(rows):
            if len(numbers) != len(rows[0][0]) or bool(name) != bool(rows[0][1]):
                raise EvfiError(f"row {index + 1} of its {len(rows)} has other columns than the first")
    return list(zip(*(numbers for numbers, _ in rows), strict=True)), [name for _, name in rows if name]


def _rows(lines: Iterator[str]) -> Iterator[tuple[list[Decimal], str]]:
    for line in lines:
        fields = line.split()
        count = next((index for index, field in enumerate(fields) if not _NUMBER.fullmatch(field)), len(fields))
        words = line.split(maxsplit=count)[count].strip() if count < len(fields) else ""
        if not count:
            raise EvfiError(f"the row {words!r:.40} does not begin with a time")
        name = _PICTURE.match(words)
        yield list(map(Decimal, fields[:count])), name[0].replace("\\", "/") if name else ""


def _step(column: Column) -> Decimal:
    return median_low([b - a for a, b in pairwise(column)] or [Decimal(0)])


def _counts(column: Column) -> bool:
    return all(value == int(value) for value in column) and (len(column) == 1 or _step(column) == 1)


def read_stamps(path: Path) -> tuple[Stamps, list[str]]:
    """Read rows of a time, or of an exposure's start and end. A running number and a picture's name may be with it."""
    columns, names = read_columns(path)
    columns = columns[1:] if len(columns) > 1 and _counts(columns[0]) else columns
    rising = [column for column in columns if _step(column) > 0] or columns[:1]
    rising = [column for column in rising if not _counts(column)] or rising
    if len(rising) == 2 and all(0 <= b - a <= _step(rising[0]) * 2 for a, b in zip(*rising, strict=True)):
        return Stamps(path.name, rising[0], ends=rising[1]), names
    if len(rising) > 1:
        starts = ", ".join(str(column[0]) for column in rising)
        raise EvfiError(f"{path}: has {len(rising)} columns that could be the times, from {starts}; keep one")
    return Stamps(path.name, rising[0]), names


def stamps_in_names(paths: list[Path]) -> list[Decimal] | None:
    """Return the longest number in each name, if each has one of its own."""
    numbers = [max(_IN_A_NAME.findall(path.stem)[::-1], key=len, default="") for path in paths]
    values = [Decimal(re.sub("[_-]", ".", number)) for number in numbers if number]
    return values if len(set(values)) == len(paths) else None


def may_be_numbers(values: Column) -> bool:
    """Return whether rising values may only count the pictures, or perhaps every fifth of them."""
    steps = {b - a for a, b in pairwise(values)}
    is_short = min(steps, default=0) < _SHORTEST_STEP and all(value == int(value) for value in values)
    return is_short and (min(steps, default=0) < 10 or not any(step % min(steps) for step in steps))
