"""Rows of numbers in text. Times become nanoseconds from their digits: a float cannot hold those of a date."""

from __future__ import annotations

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.events.wire import Bytes
from evfi_ros.items import Array

_OTHER, _SEPARATOR, _LINE_END, _COMMENT, _POINT, _DIGIT = range(6)
_POWERS = 10 ** np.arange(19, dtype=np.int64)
_FULL = 9 * 10**17  # Another digit would not fit in 64 bits.
_MINUS, _PLUS, _ZERO, _E, _T, _SMALL = *b"-+0et", 32


def character_kinds(*, decimal_comma: bool) -> Array:
    kinds = np.zeros(256, np.uint8)
    for characters, kind in ((b' \t;,"', _SEPARATOR), (b"\r\n", _LINE_END), (b"#%", _COMMENT), (b".", _POINT)):
        kinds[list(characters)] = kind
    kinds[list(b"0123456789")] = _DIGIT
    kinds[ord(",")] = _POINT if decimal_comma else _SEPARATOR
    return kinds


def parse_rows(text: Bytes, kinds: Array, columns: int, time_column: int, unit: int) -> tuple[Array, Array, int]:
    """Return the times, a row of floats for each other column, and the offset of the first bad line or else -1."""
    data = np.frombuffer(text if text[-1:] == b"\n" else bytes(text) + b"\n", np.uint8)
    most = len(data) // (2 * columns) + 1
    t, values = np.empty(most, np.int64), np.empty((columns, most))
    count, bad = _parse(data, kinds, time_column, len(str(unit)) - 1, t, values)
    return t[:count], values[:, :count], int(bad)


@kernel
def _parse(
    data: Array, kinds: Array, time_column: int, zeros: int, t: Array, values: Array
) -> tuple[int, np.int64 | int]:
    """The last byte is a line's end, at which every inner loop stops."""
    one = np.uint64(1)
    at, line, row, column = np.uint64(0), np.int64(0), 0, 0
    columns, unit = len(values), _POWERS[zeros]
    limit = _FULL // unit
    while at < len(data):
        # Most fields are a few digits, followed by one separator or by the end of a whole row.
        while column < columns and at < len(data):
            start, digits = at, np.int64(0)
            while np.uint8(data[at] - _ZERO) < 10:
                digits, at = 10 * digits + np.int64(data[at] & 15), at + one
            ends_row = column == columns - 1
            if np.uint64(at - start - one) >= 18 or kinds[data[at]] != _SEPARATOR + ends_row or digits >= limit:
                at = start
                break
            if column == time_column:
                t[np.uint64(row)] = digits * unit
            else:
                values[np.uint64(column), np.uint64(row)] = digits
            at, column = at + one, column + 1
            if ends_row:
                row, column, line = row + 1, 0, np.int64(at)
        if at == len(data):
            break
        if kinds[data[at]] == _SEPARATOR:
            at += one
            continue
        if kinds[data[at]] == _LINE_END or kinds[data[at]] == _COMMENT:
            while kinds[data[at]] != _LINE_END:
                at += one
            if 0 < column < columns:
                return row, line
            at += one
            row, column, line = row + (column > 0), 0, np.int64(at)
            continue
        sign = -1 if data[at] == _MINUS else 1
        at += np.uint64(data[at] == _MINUS or data[at] == _PLUS)
        digits, exponent, start = np.int64(0), 0, at
        while kinds[data[at]] == _DIGIT:
            if digits < _FULL:
                digits = 10 * digits + np.int64(data[at] & 15)
            else:
                exponent += 1
            at += one
        if kinds[data[at]] == _POINT:
            at, start = at + one, start + one
            while kinds[data[at]] == _DIGIT:
                if digits < _FULL:
                    digits, exponent = 10 * digits + np.int64(data[at] & 15), exponent - 1
                at += one
        if at == start:
            word = b"true" if data[at] | _SMALL == _T else b"false"
            for letter in word:
                if data[at] | _SMALL != letter:
                    return row, line
                at += one
            digits = np.int64(len(word) == 4)
        elif data[at] | _SMALL == _E:
            power, downward = 0, data[at + one] == _MINUS
            at += one + np.uint64(downward or data[at + one] == _PLUS)
            start = at
            while kinds[data[at]] == _DIGIT:
                power, at = min(10 * power + int(np.int64(data[at] & 15)), 999), at + one
            if at == start:
                return row, line
            exponent += -power if downward else power
        if column == columns or not _SEPARATOR <= kinds[data[at]] <= _COMMENT:
            return row, line
        if column != time_column:
            values[column, row] = sign * digits if exponent == 0 else sign * _scaled(digits, exponent)
        elif (exponent := exponent + zeros) < 0:
            t[row] = 0 if exponent < -18 else sign * ((digits + _POWERS[-exponent] // 2) // _POWERS[-exponent])
        elif digits == 0 or (exponent <= 18 and float(digits) * _POWERS[exponent] < 9e18):
            t[row] = sign * digits * _POWERS[min(exponent, 18)]
        else:
            return row, line
        column += 1
    return row, -1


@kernel
def _scaled(digits: np.int64, exponent: int) -> float:
    """Whole numbers stay whole, however many zeros follow the point."""
    while exponent < 0 and digits and digits % 10 == 0:
        digits, exponent = digits // 10, exponent + 1
    return float(digits) * 10.0 ** min(exponent, 99)
