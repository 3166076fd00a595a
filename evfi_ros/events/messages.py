"""Event messages, to and from raw bytes. The node and the bag reader share this."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from evfi_ros.errors import BrokenMessageError
from evfi_ros.events import stateless
from evfi_ros.events.evt3 import Evt3Decoder
from evfi_ros.events.wire import Bytes, WireReader, WireWriter
from evfi_ros.items import MILLISECOND, SECOND, Array, Events, Size, check_size, empty_columns

EVENT_PACKET = "event_camera_msgs/msg/EventPacket"
PACKET_TYPES = (EVENT_PACKET, "event_array_msgs/msg/EventArray")
DVS_ARRAY = "dvs_msgs/msg/EventArray"
EVENT_TYPES = (EVENT_PACKET, DVS_ARRAY)  # Any other type with the same fields is decoded as one of these.
PACKET_DEFINITION = (
    "std_msgs/Header header\nuint32 height\nuint32 width\nuint64 seq\nuint64 time_base\nstring encoding\n"
    "bool is_bigendian\nuint8[] events\n"
)

LARGEST_MESSAGE = 64 << 20
_WORD_BYTES = {"evt3": 2, "libcaer_cmp": 2, "libcaer": 8, "mono": 8, "trigger": 8}
_STATELESS = {"libcaer_cmp": stateless.libcaer_cmp, "libcaer": stateless.libcaer, "mono": stateless.mono}
_LATEST_TIME = 1 << 62
_REORDERING = 100 * MILLISECOND
_SILENCE = SECOND
_LONGEST_PACKET = 1 << 32


class EventDecoder:
    """Decodes one topic's messages, in the order in which they came.

    Attributes:
        counts: `packets`, `lost_packets`, `late_packets` and `unknown_words` so far.
        encoding: Of the last message.
    """

    def __init__(self, message_type: str, *, ros1: bool = False) -> None:
        self.message_type, self._is_dvs, self._ros1 = message_type, message_type == DVS_ARRAY, ros1
        self._evt3 = Evt3Decoder()
        self._last: tuple[int, int, Array] | None = None  # Sequence number, stamp and payload.
        self.counts: Counter[str] = Counter()
        self.encoding = "a list of events" if self._is_dvs else ""

    def decode(self, data: Bytes) -> Events:
        if len(data) > LARGEST_MESSAGE:
            raise BrokenMessageError(
                f"a packet of {len(data) >> 20} MB is over the limit of {LARGEST_MESSAGE >> 20} MB"
            )
        self.counts["packets"] += 1
        wire = WireReader(data, ros1=self._ros1)
        stamp, _ = wire.header()
        height, width = wire.number("I"), wire.number("I")
        size = check_size(width, height)
        if self._is_dvs:
            count = wire.number("I")
            payload = wire.block(stateless.dvs_array_bytes(count, ros1=self._ros1))
            return Events.trusted(*stateless.dvs_array(_read_only(payload), count, size, ros1=self._ros1), size=size)
        return self._packet(wire, stamp, size)

    def _packet(self, wire: WireReader, stamp: int, size: Size) -> Events:
        sequence, time_base, encoding = wire.number("Q"), wire.number("Q"), wire.text()
        big_endian, payload = wire.number("B"), wire.block()
        if encoding not in _WORD_BYTES:
            raise BrokenMessageError(f"the event encoding {encoding!r:.40} is not one of {', '.join(_WORD_BYTES)}")
        if big_endian:
            raise BrokenMessageError("big-endian event packets are not supported")
        if len(payload) % _WORD_BYTES[encoding]:
            raise BrokenMessageError(f"{len(payload)} bytes are not a whole number of {encoding} words")
        if time_base > _LATEST_TIME and encoding != "evt3":
            raise BrokenMessageError(f"time_base {time_base} is not a time")
        self.encoding = encoding
        words = _read_only(np.require(payload.view(f"<u{_WORD_BYTES[encoding]}"), requirements="A"))
        if not self._follows(sequence, stamp, payload):
            words = words[:0]
        triggers = None
        if encoding == "evt3":
            unknown = self._evt3.unknown_words
            columns, triggers = self._evt3.decode(words, size)
            self.counts["unknown_words"] += self._evt3.unknown_words - unknown
        elif encoding == "trigger":
            columns, triggers = empty_columns(0), stateless.triggers(words, time_base)
        else:
            columns = _STATELESS[encoding](words, time_base, size)
        return Events.trusted(*columns, size=size, triggers=triggers, stamp=stamp)

    def _follows(self, sequence: int, stamp: int, payload: Array) -> bool:
        """Account for the packets between the last one and this, and return whether to decode it."""
        if self._last is not None:
            step, elapsed = sequence - self._last[0], stamp - self._last[1]
            # Some publishers never count, so the same number alone is no repetition.
            if step == elapsed == 0 and np.array_equal(payload, self._last[2]):
                return False
            if step < 0 and -_REORDERING < elapsed <= 0:
                self.counts["late_packets"] += 1
                return self.encoding != "evt3"
            if step < 0 or elapsed < -_SILENCE:
                self._evt3 = Evt3Decoder()
            elif step > 1 or elapsed > _SILENCE:
                self.counts["lost_packets"] += max(step - 1, 0)
                self._evt3.skip(elapsed, lost_words=step > 1)
        self._last = sequence, stamp, payload
        return True


def _read_only(words: Array) -> Array:
    """Give Numba one array type, so that it compiles each decoder once."""
    words.flags.writeable = False
    return words


class EventEncoder:
    """Writes `EventPacket`s in the `mono` and `trigger` encodings, the only ones that keep nanoseconds."""

    def __init__(self, frame_id: str) -> None:
        self._frame_id, self._sequence = frame_id, 0

    def encode(self, events: Events, size: Size) -> Iterator[bytes]:
        events = events.in_time_order()
        delay = events.stamp - int(events.t[0]) if events.stamp is not None and len(events) else 0
        if events.triggers is not None:
            for t, edge, channel in events.triggers.tolist():
                word = np.array([edge << 63 | channel << 48], np.uint64)
                yield self._packet("trigger", t if events.stamp is None else events.stamp, t, word, size)
        while len(events):
            start = int(events.t[0])
            part = events[: LARGEST_MESSAGE // 16].between(start, start + _LONGEST_PACKET)
            t, x, y, p = (column.astype(np.int64) for column in part.columns)
            yield self._packet("mono", start + delay, start, t - start | x << 32 | y << 48 | p << 63, size)
            events = events[len(part) :]

    def _packet(self, encoding: str, stamp: int, time_base: int, words: Array, size: Size) -> bytes:
        self._sequence += 1
        wire = WireWriter(stamp, self._frame_id).number("I", size[1]).number("I", size[0])
        return wire.number("Q", self._sequence).number("Q", time_base).text(encoding).number("B", 0).ending_with(words)


def compile_decoders() -> None:
    """Run every decoder once, so that none is compiled while messages are queueing."""
    size, nothing = (1, 1), _read_only(np.zeros(8, np.uint8))
    Evt3Decoder().decode(nothing.view("<u2"), size)
    stateless.dvs_array(nothing, 0, size, ros1=False)
    for encoding, decode in _STATELESS.items():
        decode(nothing.view(f"<u{_WORD_BYTES[encoding]}"), 0, size)
