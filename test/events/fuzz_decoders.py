"""Feeds arbitrary bytes to the decoders, as plain Python so that every index is checked.

NUMBA_DISABLE_JIT=1 python test/events/fuzz_decoders.py -max_total_time=120   # coverage-guided; needs atheris
NUMBA_DISABLE_JIT=1 python test/events/fuzz_decoders.py --seeded
"""

import contextlib
import random
import sys

SEEDED = "--seeded" in sys.argv
if not SEEDED:
    import atheris

with contextlib.nullcontext() if SEEDED else atheris.instrument_imports(include=["evfi_ros"]):
    from evfi_ros.errors import BrokenMessageError
    from evfi_ros.events.messages import DVS_ARRAY, EVENT_PACKET, EventDecoder
    from evfi_ros.events.wire import WireWriter
    from evfi_ros.recordings.image_messages import IMAGE_TYPES, decode_image

import numpy as np  # noqa: E402

ENCODINGS = ["evt3", "evt3", "libcaer_cmp", "libcaer", "mono", "trigger"]


def decode_all(data):
    if len(data) < 4:
        return 0
    choice, size, body = data[0] % 10, (1 + 9 * data[1], 1 + 9 * data[2]), data[4:]
    decoder, count = EventDecoder(DVS_ARRAY if choice == 6 else EVENT_PACKET, ros1=choice == 7), 0
    for index, start in enumerate(range(0, len(body), 64)):
        part = np.frombuffer(body[start : start + 64], np.uint8)
        wire = WireWriter(int(part[0]) * 10**8, "").number("I", size[1]).number("I", size[0])
        if choice < len(ENCODINGS):
            wire.number("Q", index + (data[3] >> index % 8 & 1)).number("Q", 0).text(ENCODINGS[choice]).number("B", 0)
            message = wire.ending_with(part)
        elif choice == 6:
            message = wire.number("I", data[3] % 6).ending_with(part)
        else:
            message = b"\0\1\0\0" + body
        with contextlib.suppress(BrokenMessageError):
            if choice == 9:
                decode_image(message, IMAGE_TYPES[data[3] % 2])
                continue
            events = decoder.decode(message)
            assert ((events.x < events.size[0]) & (events.y < events.size[1]) & (events.p <= 1)).all()
            count += len(events)
    return count


if SEEDED:
    rng = random.Random(0)
    print(sum(decode_all(rng.randbytes(4 + 8 * rng.randrange(40))) for _ in range(3000)))
else:
    atheris.Setup(sys.argv, decode_all)
    atheris.Fuzz()
