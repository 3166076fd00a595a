"""Reads damaged files of every kind that we parse, as plain Python so that every index is checked.

NUMBA_DISABLE_JIT=1 python test/recordings/fuzz_files.py COUNT [SEED]
"""

import logging
import random
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from evfi_ros import Events, EvfiError, Frame, read
from evfi_ros.events.ecf import decode_chunk
from evfi_ros.recordings.stamps import read_stamps

from support import event_files

logging.disable()
warnings.simplefilter("ignore")  # Plain Python warns of the overflows that compiled code wraps.
rng, outcomes = random.Random(sys.argv[2] if sys.argv[2:] else 0), Counter()
EVENTS = Events(*np.array([(9000 * i, rng.randrange(240), rng.randrange(180), i % 2) for i in range(40)]).T)


def damaged(data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 3, 20])):
        at = rng.randrange(len(data) + 1)
        junk = rng.choice([rng.randbytes(rng.randrange(5)), b"\xff" * 4, bytes(rng.choices(b"09e-.,;#\n ", k=3))])
        data[at : at + rng.choice([0, len(junk), len(junk), len(junk), 40])] = junk
    return bytes(data[: rng.choice([len(data), rng.randrange(len(data) + 1)])])


def check(path):
    if path.name == "stamps.csv":
        read_stamps(path)
    elif path.name.startswith("chunk"):
        decode_chunk(np.fromfile(path, np.uint8))
    else:
        for item in read(path, start=rng.choice([0, 1e-4])):
            if isinstance(item, Events):
                assert len({len(column) for column in item.columns}) == 1
                assert (item.p <= 1).all()


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    names = [name for name in event_files.WRITERS if not name.endswith(("5", "npz"))]
    seeds = {name: event_files.written(folder, name, EVENTS, (240, 180)).read_bytes() for name in names}
    frames = [Frame(50_000, np.ones((4, 6), np.uint16), 2000)]
    seeds["frames.aedat"] = event_files.aedat3(folder / "a", EVENTS, (240, 180), frames).read_bytes()
    seeds["pixels.aedat"] = event_files.aedat2(folder / "a", EVENTS[:0], (6, 4), "Davis240C", frames).read_bytes()
    seeds["stamps.csv"] = "".join(f"{i},{i / 25},images/{i}.png\n" for i in range(9)).encode()
    for flags in range(3):
        seeds[f"chunk{flags}"] = event_files.ecf_chunk(*np.array(event_files.columns(EVENTS)).tolist(), flags)
    for _ in range(int(sys.argv[1])):
        name = rng.choice(sorted(seeds))
        (folder / name).write_bytes(damaged(seeds[name]))
        outcomes["tried"] += 1
        try:
            check(folder / name)
            outcomes["read"] += 1
        except EvfiError as error:
            cause = error
            while cause.__cause__:
                cause = cause.__cause__
            # Readers turn any exception into a message. In compiled code, these would have been a wild access.
            if isinstance(cause, IndexError | MemoryError | AssertionError) or "\n" in str(error):
                raise
print(outcomes["read"], "of", outcomes["tried"], "could still be read")
