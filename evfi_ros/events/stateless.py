"""The encodings in which every message stands alone. Events outside the sensor are dropped."""

from __future__ import annotations

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.items import SECOND, TRIGGER, Array, Columns, Size, empty_columns

_DVS_ROS1_BYTES, _DVS_CDR_BYTES = 13, 16


def _first(count: int, columns: Columns) -> Columns:
    t, x, y, p = columns
    return t[:count], x[:count], y[:count], p[:count]


def libcaer_cmp(words: Array, time_base: int, size: Size) -> Columns:
    columns = empty_columns(_most_in_libcaer_cmp(words) + 1)
    return _first(_libcaer_cmp(words, time_base, *size, *columns), columns)


def libcaer(words: Array, time_base: int, size: Size) -> Columns:
    columns = empty_columns(len(words))
    return _first(_libcaer(words.view(np.int64), time_base, *size, *columns), columns)


def mono(words: Array, time_base: int, size: Size) -> Columns:
    columns = empty_columns(len(words))
    return _first(_mono(words.view(np.int64), time_base, *size, *columns), columns)


def triggers(words: Array, time_base: int) -> Array:
    packed, result = words.view(np.int64), np.empty(len(words), TRIGGER)
    result["t"], result["edge"], result["channel"] = time_base + (packed & 0xFFFFFFFF), packed < 0, packed >> 48 & 0xFF
    return result


def dvs_array_bytes(count: int, *, ros1: bool) -> int:
    return count * _DVS_ROS1_BYTES if ros1 else max(count * _DVS_CDR_BYTES - 3, 0)


def dvs_array(payload: Array, count: int, size: Size, *, ros1: bool) -> Columns:
    columns = empty_columns(count)
    return _first(_dvs_array(payload, _DVS_ROS1_BYTES if ros1 else _DVS_CDR_BYTES, *size, *columns), columns)


@kernel
def _most_in_libcaer_cmp(words: Array) -> int:
    total = 0
    for word in words:
        total += (word >> 12 == 3) + 8 * (word >> 12 == 5)
    return total


@kernel
def _libcaer_cmp(words: Array, time_base: int, width: int, height: int, t: Array, x: Array, y: Array, p: Array) -> int:
    count = high = low = polarity = 0
    column, base_y = width, height
    for i in range(len(words)):
        kind, value = int(words[i]) >> 12, int(words[i]) & 0xFFF
        if kind == 3:
            t[count], x[count], y[count], p[count] = time_base + 1000 * (high | low), column, value & 0x7FF, value >> 11
            count += (column < width) & (value & 0x7FF < height)
        elif kind == 2:
            column = value & 0x7FF
        elif kind == 1:
            low = value
        elif kind == 0:
            high = value << 12
        elif kind == 4:
            base_y, polarity = value & 0x7FF, value >> 11
        elif kind == 5:
            for bit in range(8):
                if value >> bit & 1 and column < width and base_y + bit < height:
                    t[count], x[count], y[count], p[count] = (
                        time_base + 1000 * (high | low),
                        column,
                        base_y + bit,
                        polarity,
                    )
                    count += 1
            base_y += 8
    return count


@kernel
def _libcaer(words: Array, time_base: int, width: int, height: int, t: Array, x: Array, y: Array, p: Array) -> int:
    count = previous = 0
    for i in range(len(words)):
        word = int(words[i])
        microseconds, column, row = word >> 32, word >> 17 & 0x7FFF, word >> 2 & 0x7FFF
        if previous - microseconds > 1 << 30:
            time_base += 1000 << 31
        previous = microseconds
        t[count], x[count], y[count], p[count] = time_base + 1000 * microseconds, column, row, word >> 1 & 1
        count += (column < width) & (row < height)
    return count


@kernel
def _mono(words: Array, time_base: int, width: int, height: int, t: Array, x: Array, y: Array, p: Array) -> int:
    count = 0
    for i in range(len(words)):
        word = int(words[i])
        column, row = word >> 32 & 0xFFFF, word >> 48 & 0x7FFF
        t[count], x[count], y[count], p[count] = time_base + (word & 0xFFFFFFFF), column, row, word < 0
        count += (column < width) & (row < height)
    return count


@kernel
def _little_endian(data: Array, start: int, length: int) -> int:
    value = 0
    for k in range(length):
        value |= int(data[start + k]) << 8 * k
    return value


@kernel
def _dvs_array(data: Array, stride: int, width: int, height: int, t: Array, x: Array, y: Array, p: Array) -> int:
    count = 0
    for i in range(len(t)):
        start = i * stride
        # In CDR, x and y follow the polarity of the event before at the next even byte.
        position = start - 2 if i and stride == _DVS_CDR_BYTES else start
        column, row = _little_endian(data, position, 2), _little_endian(data, position + 2, 2)
        t[count] = _little_endian(data, start + 4, 4) * SECOND + _little_endian(data, start + 8, 4)
        x[count], y[count], p[count] = column, row, data[start + 12] != 0
        count += (column < width) & (row < height)
    return count
