"""ECF, the filter that compresses the events in Prophesee's HDF5 files. Its plugin has no wheel.

A chunk is a count with two flags, the times as runs, and then the places in one of three layouts.
"""

from __future__ import annotations

from evfi_ros.compiled import kernel
from evfi_ros.errors import EvfiError
from evfi_ros.items import Array, Columns, empty_columns

FILTER = 0x8ECF
_MOST_EVENTS = 65535
_LATEST = 1 << 52  # Microseconds.
_BROKEN = 1 << 40  # A position past the end of any chunk.


def decode_chunk(data: Array) -> Columns:
    """Return a chunk's events, with times in microseconds."""
    head = int.from_bytes(data[:4].tobytes(), "little")
    if head >> 2 <= _MOST_EVENTS:
        t, x, y, p = empty_columns(head >> 2)
        if _decode(data, head & 3, t, x, y, p) <= len(data):
            return t, x, y, p
    raise EvfiError("a chunk of its compressed events is damaged")


@kernel
def _number(data: Array, at: int, length: int) -> int:
    value = 0
    if at + length <= len(data):
        for k in range(length):
            value |= int(data[at + k]) << 8 * k
    return value


@kernel
def _times(data: Array, t: Array) -> int:
    """A byte is a step and a count. The step 15 marks four bits of a longer one, and the count 15 a longer count."""
    time, at, done, shift = _number(data, 4, 8), 12, 0, 0
    while done < len(t):
        if at >= len(data) or shift > 52 or not 0 <= time < _LATEST:
            return _BROKEN
        step, run = int(data[at]) >> 4, int(data[at]) & 15
        at += 1
        if step == 15:
            time, shift = time + (run << shift), shift + 4
            continue
        if run == 15:
            run, at = _number(data, at, 2), at + 2
        time, shift = time + step, 0
        for i in range(done, min(done + run, len(t))):
            t[i] = time
        done += run
    return at


@kernel
def _runs(data: Array, at: int, length: int, count_bits: int, values: Array) -> int:
    """Each word is a value above a count. The highest count says that the true one follows."""
    done, highest = 0, (1 << count_bits) - 1
    while done < len(values):
        if at >= len(data):
            return _BROKEN
        word, at = _number(data, at, length), at + length
        run = word & highest
        if run == highest:
            run, at = _number(data, at, 2), at + 2
        for i in range(done, min(done + run, len(values))):
            values[i] = word >> count_bits
        done += run
    return at


@kernel
def _masked_columns(data: Array, at: int, x: Array) -> int:
    """Each word is a column, above a mask of the five that follow it."""
    done = 0
    while done < len(x):
        if at >= len(data):
            return _BROKEN
        word, at = _number(data, at, 2), at + 2
        for step in range(6):
            if (word | 32) >> 5 - step & 1 and done < len(x):
                x[done] = (word >> 5) + step
                done += 1
    return at


@kernel
def _packed(data: Array, at: int, length: int, x: Array, y: Array, p: Array) -> int:
    """Three words of `length` bytes hold four events. With four bytes they have their rows too."""
    q = 2 * length  # A quarter of a word's bits.
    for first in range(0, len(x), 4):
        a, b, c = _number(data, at, length), _number(data, at + length, length), _number(data, at + 2 * length, length)
        events = a >> q, a & (1 << q) - 1 | b >> 2 * q << q, b & (1 << 2 * q) - 1 | c >> 3 * q << 2 * q, c
        for k in range(min(4, len(x) - first)):
            x[first + k], p[first + k] = events[k] >> 1 & 0x7FF, events[k] & 1
            if length == 4:
                y[first + k] = events[k] >> 12 & 0x7FF
        at += 3 * length
    return at


@kernel
def _decode(data: Array, flags: int, t: Array, x: Array, y: Array, p: Array) -> int:
    """Return how many bytes it took."""
    at = _times(data, t)
    if flags & 2:
        return _packed(data, at, 4, x, y, p)
    at = _runs(data, at, 2, 5, y)
    if flags & 1:
        return _packed(data, at, 2, x, y, p)
    return _runs(data, _masked_columns(data, at, x), 1, 7, p)
