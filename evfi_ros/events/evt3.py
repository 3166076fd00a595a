"""Prophesee's EVT3: 16-bit words whose meaning depends on words in earlier packets."""

from __future__ import annotations

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.items import TRIGGER, Array, Columns, Size, empty_columns

_LATEST, _BASE_X, _HIGH, _WRAPS, _EXPECTED, _UNKNOWN_WORDS, _LAST_TIME = range(7)
_UNSET = -1
_WRAP = 1 << 24  # Microseconds.
_NOWHERE = 1 << 12  # A vector's base whose columns are outside every sensor.
_ROOM, _TRIGGER_ROOM = 1 << 14, 1 << 8
_SET_BITS = np.array(
    [[i for i in range(12) if mask >> i & 1] + [0] * (12 - mask.bit_count()) for mask in range(4096)], np.int16
)
_BIT_COUNTS = np.array([mask.bit_count() for mask in range(4096)], np.uint8)

# Events, rows and low times come in no order that a processor could predict. So each only replaces its own field of
# one integer, without a branch. The fields have 16 bits, and the highest marks one that has yet to be sent.
_ROW_SHIFT, _TIME_SHIFT = 16, 32
_NO_ROW, _NO_TIME = 0x8000 << _ROW_SHIFT, 0x8000 << _TIME_SHIFT
_KEEP, _PLACE, _IS_EVENT, _IS_RARE = range(4)
_KINDS = np.array([[-1], [0], [0], [-1]]).repeat(16, axis=1)
_KINDS[_IS_RARE, [0x7, 0xE, 0xF]] = 0  # They carry nothing of use.
for _kind, _shift in ((0x2, 0), (0x0, _ROW_SHIFT), (0x6, _TIME_SHIFT)):
    _KINDS[:, _kind] = ~(0xFFFF << _shift), 1 << _shift, _kind == 0x2, 0


class Evt3Decoder:
    def __init__(self) -> None:
        self._state = np.array([_NO_ROW | _NO_TIME, _NOWHERE, _UNSET, 0, _UNSET, 0, _UNSET], np.int64)
        # Packets take consecutive slices of these: allocating for each would cost more than decoding it.
        self._columns, self._triggers, self._used = empty_columns(0), np.empty(0, TRIGGER), (0, 0)

    @property
    def unknown_words(self) -> int:
        return int(self._state[_UNKNOWN_WORDS])

    def skip(self, nanoseconds: int, *, lost_words: bool) -> None:
        """Prepare for a packet that comes this long after the last one. The counter may have wrapped in between."""
        if self._state[_LAST_TIME] != _UNSET:
            self._state[_LAST_TIME] += nanoseconds // 1000
            self._state[_EXPECTED] = max(self._state[_LAST_TIME], 0)
        if lost_words:
            self._state[[_LATEST, _BASE_X, _HIGH]] = _NO_ROW | _NO_TIME, _NOWHERE, _UNSET

    def decode(self, words: Array, size: Size) -> tuple[Columns, Array]:
        """Return the events and the triggers."""
        (first, first_trigger), (t, x, y, p), (width, height) = self._used, self._columns, size
        end, last_trigger = _decode(words, self._state, width, height, t, x, y, p, self._triggers, first, first_trigger)
        if end < 0:
            self._columns, self._used = empty_columns(max(-end, _ROOM)), (0, 0)
            self._triggers = np.empty(max(last_trigger, _TRIGGER_ROOM), TRIGGER)
            return self.decode(words, size)
        self._used = end, last_trigger
        return (t[first:end], x[first:end], y[first:end], p[first:end]), self._triggers[first_trigger:last_trigger]


@kernel
def _most(words: Array) -> tuple[int, int]:
    """Return for how many events and triggers these words need room, counting bits in a way that vectorises."""
    events, triggers = np.int32(1), np.int32(0)
    for i in range(len(words)):
        kind, pairs = np.uint16(words[i] >> 12), np.uint16((words[i] & 0x555) + (words[i] >> 1 & 0x555))
        fours = np.uint16((pairs & 0x333) + (pairs >> 2 & 0x333))
        bits = np.uint16((fours & 15) + (fours >> 4 & 15) + (fours >> 8))
        events = np.int32(events + np.int32(bits if kind >> 1 == 2 else kind == 0x2))
        triggers = np.int32(triggers + np.int32(kind == 0xA))
    return int(events), int(triggers)


@kernel
def _unpack(t: Array, x: Array, y: Array, p: Array, width: int, height: int, high_time: int) -> int:
    """Turn the packed events in `t` into columns, and keep those with a time and a place on the sensor."""
    all_good = True
    for i in range(len(t)):
        packed = t[i]
        x[i], p[i], y[i] = packed & 0x7FF, packed >> 11 & 1, packed >> _ROW_SHIFT & 0x87FF
        t[i] = _UNSET if packed & _NO_TIME else (high_time + (packed >> _TIME_SHIFT)) * 1000
        all_good &= (t[i] >= 0) & (x[i] < width) & (y[i] < height)
    if all_good:
        return len(t)
    kept = 0
    for i in range(len(t)):
        t[kept], x[kept], y[kept], p[kept] = t[i], x[i], y[i], p[i]
        kept += int((t[i] >= 0) & (x[i] < width) & (y[i] < height))
    return kept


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
    count: int,
    trigger_count: int,
) -> tuple[int, int]:
    """Append after the two counts, and return them. Without room, return how much is needed, the first negated."""
    most_events, most_triggers = _most(words)
    if count + most_events > len(t) or trigger_count + most_triggers > len(triggers):
        return -most_events, most_triggers
    latest, base_x, high, wraps, expected, unknown, last_time = state
    done, i, repeated = count, 0, 0
    while True:
        # The common words. A function of their own would count references to its arrays at every call.
        kind, value = np.int64(-1), np.int64(0)
        while i < len(words):
            word = np.int64(words[np.uint64(i)])
            i += 1
            if _KINDS[_IS_RARE, word >> 12] & (word ^ repeated):
                kind, value = word >> 12, word & 0xFFF
                break
            latest = latest & _KINDS[_KEEP, word >> 12] | (word & 0xFFF) * _KINDS[_PLACE, word >> 12]
            t[np.uint64(count)] = latest
            count += _KINDS[_IS_EVENT, word >> 12]
        high_time = -_WRAP if high == _UNSET else wraps * _WRAP + (high << 12)
        time = _UNSET if latest & _NO_TIME else high_time + (latest >> _TIME_SHIFT)
        if kind == 0x3:
            base_x = value
        elif kind >> 1 == 2:
            mask, column = value if kind == 0x4 else value & 0xFF, base_x & ~0x800
            for k in range(_BIT_COUNTS[mask]):
                t[np.uint64(count)] = (latest & ~0xFFFF | base_x & 0xFFF) + _SET_BITS[mask, k]
                count += int(column + _SET_BITS[mask, k] <= 0x7FF)
            step = 12 if kind == 0x4 else 8
            base_x = base_x + step if column + step <= 0x7FF else _NOWHERE
        elif kind == 0xA:
            if time >= 0:
                trigger = triggers[trigger_count]
                trigger["t"], trigger["edge"], trigger["channel"] = time * 1000, value & 1, value >> 8
                trigger_count += 1
        elif kind == 0x8 or kind < 0:
            done = count = done + _unpack(t[done:count], x[done:], y[done:], p[done:], width, height, high_time)
            if kind < 0:
                last_time = time if time >= 0 else last_time
                break
            if expected != _UNSET:
                wraps, expected = max((expected - (value << 12) + _WRAP // 2) // _WRAP, 0), _UNSET
            elif high != _UNSET and high - value >= 2048:
                wraps += 1
            elif high != _UNSET and value - high >= 4080 and wraps > 0:
                wraps -= 1  # A small step back, across a wrap.
            if high_time != wraps * _WRAP + (value << 12):
                latest = latest & (1 << _TIME_SHIFT) - 1 | _NO_TIME * (time < 0)
            high, repeated = value, int(0x8000 | value)  # Sensors send this word again and again.
        else:
            unknown += 1
    for field, kept in enumerate((latest, base_x, high, wraps, expected, unknown, last_time)):
        state[field] = kept
    return count, trigger_count
