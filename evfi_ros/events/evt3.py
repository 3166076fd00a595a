"""Prophesee's EVT3: 16-bit words whose meaning depends on words in earlier packets."""

from __future__ import annotations

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.items import TRIGGER, Array, Columns, Size, empty_columns

_Y, _BASE_X, _POLARITY, _HIGH, _TIME, _WRAPS, _EXPECTED, _UNKNOWN_WORDS = range(8)
_UNSET = -1
_WRAP = 1 << 24  # Microseconds.
_NOWHERE = 1 << 16  # A coordinate outside every sensor.
_SET_BITS = np.array(
    [[i for i in range(12) if mask >> i & 1] + [0] * (12 - mask.bit_count()) for mask in range(4096)], np.uint8
)
_BIT_COUNTS = np.array([mask.bit_count() for mask in range(4096)], np.uint8)


class Evt3Decoder:
    def __init__(self) -> None:
        self._state = np.array([_NOWHERE, _NOWHERE, 0, _UNSET, _UNSET, 0, _UNSET, 0], np.int64)
        self._last_time = _UNSET

    @property
    def unknown_words(self) -> int:
        return int(self._state[_UNKNOWN_WORDS])

    def skip(self, nanoseconds: int, *, lost_words: bool) -> None:
        """Prepare for a packet that comes this long after the last one. The counter may have wrapped in between."""
        if self._last_time != _UNSET:
            self._last_time += nanoseconds // 1000
            self._state[_EXPECTED] = max(self._last_time, 0)
        if lost_words:
            self._state[[_Y, _BASE_X, _HIGH, _TIME]] = _NOWHERE, _NOWHERE, _UNSET, _UNSET

    def decode(self, words: Array, size: Size) -> tuple[Columns, Array]:
        """Return the events and the triggers."""
        most_events, most_triggers = _count(words, _BIT_COUNTS)
        t, x, y, p = empty_columns(most_events + 1)
        triggers = np.empty(most_triggers, TRIGGER)
        count, trigger_count = _decode(words, self._state, *size, t, x, y, p, triggers, _BIT_COUNTS, _SET_BITS)
        if self._state[_TIME] != _UNSET:
            self._last_time = int(self._state[_TIME])
        return (t[:count], x[:count], y[:count], p[:count]), triggers[:trigger_count]


@kernel
def _count(words: Array, bit_counts: Array) -> tuple[int, int]:
    events = triggers = 0
    for i in range(len(words)):
        word = np.int64(words[i])
        kind = word >> 12
        events += (kind == 0x2) + np.int64(bit_counts[word & 0xFFF]) * (kind >> 1 == 2)
        triggers += kind == 0xA
    return events, triggers


@kernel
def _decode(
    words: Array,
    state: Array,
    width: int,
    height: int,
    t: Array,
    x: Array,
    y: Array,
    p: Array,
    triggers: Array,
    bit_counts: Array,
    set_bits: Array,
) -> tuple[int, int]:
    row, base_x, polarity, high, time, wraps, expected, unknown = state
    count = trigger_count = 0
    for i in range(len(words)):
        kind, value = np.int64(words[i]) >> 12, np.int64(words[i]) & 0xFFF
        if kind == 0x2:
            t[count], x[count], y[count], p[count] = time * 1000, value & 0x7FF, row & 0x7FF, value >> 11
            count += (value & 0x7FF < width) & (row < height) & (time != _UNSET)
        elif kind == 0x0:
            row = value & 0x7FF
        elif kind == 0x6:
            if high != _UNSET:
                time = wraps * _WRAP + (high << 12 | value)
        elif kind == 0x3:
            base_x, polarity = value & 0x7FF, value >> 11
        elif kind >> 1 == 2:
            mask = value if kind == 0x4 else value & 0xFF
            if row < height and time != _UNSET:
                for k in range(bit_counts[mask]):
                    column = base_x + set_bits[mask, k]
                    t[count], x[count], y[count], p[count] = time * 1000, column & 0xFFFF, row, polarity
                    count += column < width
            base_x += 12 if kind == 0x4 else 8
        elif kind == 0x8:
            if expected != _UNSET:
                wraps, expected = max((expected - (value << 12) + _WRAP // 2) // _WRAP, 0), _UNSET
            elif high != _UNSET and high - value >= 2048:
                wraps += 1
            elif high != _UNSET and value - high >= 4080 and wraps > 0:
                wraps -= 1  # A small step back, across a wrap.
            if time != _UNSET and time >> 12 != wraps << 12 | value:
                time = wraps * _WRAP + (value << 12)
            high = value
        elif kind == 0xA:
            if time != _UNSET:
                trigger = triggers[trigger_count]
                trigger["t"], trigger["edge"], trigger["channel"] = time * 1000, value & 1, value >> 8
                trigger_count += 1
        elif kind != 0x7 and kind < 0xE:
            unknown += 1
    for field, kept in enumerate((row, base_x, polarity, high, time, wraps, expected, unknown)):
        state[field] = kept
    return count, trigger_count
