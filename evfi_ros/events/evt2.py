"""Prophesee's EVT2, in 32-bit words, and EVT2.1, which follows or precedes each with a mask of 32 columns."""

from __future__ import annotations

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.items import TRIGGER, Array, Columns, Size, empty_columns

_TIME_HIGH, _TRIGGER = 0x8, 0xA
_WRAP = 1 << 34  # Microseconds.
_UNSET = -1


class Evt2Decoder:
    """Decodes a stream's words, in pieces of any length.

    Args:
        mask_at: For EVT2.1, which of a pair of words is the mask: 0, or 1 in the legacy order.
    """

    def __init__(self, mask_at: int | None = None) -> None:
        self._mask_at, self._high = mask_at, _UNSET

    def decode(self, words: Array, size: Size) -> tuple[Columns, Array]:
        """Return the events and the triggers. Those before the first high time, or off the sensor, are dropped."""
        masks = words[:0]
        if self._mask_at is not None:
            words, masks = (np.ascontiguousarray(words[at::2]) for at in (1 - self._mask_at, self._mask_at))
        most_events, most_triggers = _most(words, masks)
        (t, x, y, p), triggers = empty_columns(most_events + 1), np.empty(most_triggers, TRIGGER)
        count, trigger_count, self._high = _decode(words, masks, self._high, *size, t, x, y, p, triggers)
        return (t[:count], x[:count], y[:count], p[:count]), triggers[:trigger_count]


@kernel
def _set_bits(mask: int) -> int:
    pairs = mask - (mask >> 1 & 0x55555555)
    fours = (pairs & 0x33333333) + (pairs >> 2 & 0x33333333)
    return (fours + (fours >> 4) & 0x0F0F0F0F) * 0x01010101 >> 24 & 0xFF


@kernel
def _most(words: Array, masks: Array) -> tuple[int, int]:
    events, triggers = 0 if len(masks) else len(words), np.int32(0)
    for i in range(len(words)):
        triggers = np.int32(triggers + np.int32(words[i] >> np.uint32(28) == _TRIGGER))
    for i in range(len(masks)):
        events += _set_bits(int(np.int64(masks[i]))) * (int(words[i]) >> 29 == 0)
    return events, int(triggers)


@kernel
def _decode(
    words: Array, masks: Array, high: int, width: int, height: int, t: Array, x: Array, y: Array, p: Array, edges: Array
) -> tuple[int, int, int]:
    count = edge_count = 0
    rows = 0 if high == _UNSET else height  # No event is kept before the time is known.
    for i in range(len(words)):
        word = int(np.int64(words[i]))
        kind, time = word >> 28, 1000 * (high + (word >> 22 & 63))
        if kind <= 1:
            column, row = word >> 11 & 0x7FF, word & 0x7FF
            known = row < rows
            if not len(masks):
                at = np.uint64(count)
                t[at], x[at], y[at], p[at] = time, column, row, kind
                if known and column < width:
                    count += 1
                continue
            mask = int(np.int64(masks[i]))
            while mask:
                at, place = np.uint64(count), column + _set_bits((mask & -mask) - 1)
                t[at], x[at], y[at], p[at] = time, place, row, kind
                count += known & (place < width)
                mask &= mask - 1
        elif kind == _TIME_HIGH:
            following = (max(high, 0) & -_WRAP) + ((word & 0xFFFFFFF) << 6)
            high, rows = following + _WRAP * (high - following > _WRAP // 2), height
        elif kind == _TRIGGER and high != _UNSET:
            edge = edges[edge_count]
            edge["t"], edge["edge"], edge["channel"] = time, word & 1, word >> 8 & 31
            edge_count += 1
    return count, edge_count, high
