"""Writers of event files, from the formats' descriptions. They share no code with the readers."""

import struct
from itertools import groupby

import h5py
import numpy as np

RECORD = np.dtype({"names": list("xypt"), "formats": ["u2", "u2", "i2", "i8"], "offsets": [0, 2, 4, 8], "itemsize": 16})


def columns(events):
    """Return t in microseconds, x, y and p, wide enough to shift."""
    return events.t // 1000, *(column.astype(np.int64) for column in events.columns[1:])


def _by_time(times, words):
    return np.concatenate(words)[np.argsort(np.concatenate(times), kind="stable")]


def _edges(edges):
    return np.array(edges, np.int64).reshape(-1, 3).T


def raw(path, events, size, encoding="EVT2", edges=()):
    """`edges` are (microseconds, level, channel). Each word follows the words that give its time."""
    (t, x, y, p), (at, level, channel) = columns(events), _edges(edges)
    if encoding == "EVT3":
        rows = [
            np.c_[0x8000 | at >> 12 & 0xFFF, 0x6000 | at & 0xFFF, 0xA000 | channel << 8 | level, at * 0 + 0xE000],
            np.c_[0x8000 | t >> 12 & 0xFFF, 0x6000 | t & 0xFFF, y, 0x2000 | p << 11 | x],
        ]
        words = _by_time([at, t], rows).astype("<u2")
    else:
        masked = encoding != "EVT2"
        rows = [
            np.c_[0xA << 28 | (at & 63) << 22 | channel << 8 | level, at, at * 0],
            np.c_[p << 28 | (t & 63) << 22 | (x & -32 if masked else x) << 11 | y, t, 1 << (x & 31)],
        ]
        word, time, mask = _by_time([at, t], rows).T
        high = 8 << 28 | time >> 6 & 0xFFFFFFF
        order = [high, mask * 0, word, mask] if "legacy" in encoding else [mask * 0, high, mask, word]
        words = np.stack(order if masked else [high, word], axis=1).astype("<u4")
    path.write_bytes(f"% format {encoding};height={size[1]};width={size[0]}\n% end\n".encode() + words.tobytes())
    return path


def dat(path, events, size):
    t, x, y, p = columns(events)
    head = f"% Height {size[1]}\n% Version 2\n% Width {size[0]}\n\x0c\x08".encode()
    path.write_bytes(head + np.c_[t, p << 28 | y << 14 | x].astype("<u4").tobytes())
    return path


def _runs(values, most):
    for value, run in groupby(values):
        count = len(list(run))
        yield value, min(count, most), struct.pack("<H", count) if count >= most else b""


def ecf_chunk(t, x, y, p, flags):
    data, now = struct.pack("<IQ", len(t) << 2 | flags, t[0]), t[0]
    for time, count, longer in _runs(t, 15):
        step, now = time - now, time
        if step >= 15:
            data, step = data + bytes(0xF0 | int(digit, 16) for digit in reversed(f"{step:x}")), 0
        data += bytes([step << 4 | count]) + longer
    if flags != 2:
        data += b"".join(struct.pack("<H", row << 5 | count) + longer for row, count, longer in _runs(y, 31))
    if not flags:
        words = []
        for index, column in enumerate(x):
            if words and x[index - 1] < column <= (words[-1] >> 5) + 5:
                words[-1] |= 32 >> column - (words[-1] >> 5)
            else:
                words.append(column << 5)
        data += struct.pack(f"<{len(words)}H", *words)
        return data + b"".join(bytes([on << 7 | count]) + longer for on, count, longer in _runs(p, 127))
    q, values = 4 * flags, [(flags // 2 * c << 12) | a << 1 | b for a, b, c in zip(x, p, y, strict=True)] + [0] * 3
    for first in range(0, len(t), 4):
        a, b, c, d = values[first : first + 4]
        words = a << q | b % 2**q, b >> q << 2 * q | c % 4**q, c >> 2 * q << 3 * q | d
        data += struct.pack("<3H" if flags == 1 else "<3I", *words)
    return data


def prophesee_hdf5(path, events, size, edges=(), *, ecf=True, rows=500):
    table = columns(events)
    with h5py.File(path, "w") as file:
        file.attrs["geometry"] = "{}x{}".format(*size)
        options = {"compression": 0x8ECF, "allow_unknown_filter": True} if ecf else {}
        stored = file.create_dataset("CD/events", (len(events),), RECORD, chunks=(rows,), maxshape=(None,), **options)
        for number, first in enumerate(range(0, len(events), rows) if ecf else ()):
            chunk = ecf_chunk(*(column[first : first + rows].tolist() for column in table), number % 3)
            stored.id.write_direct_chunk((first,), chunk)
        if not ecf:
            stored[:] = np.rec.fromarrays([*table[1:], table[0]], dtype=RECORD)
        file["EXT_TRIGGER/events"] = np.rec.fromarrays(_edges(edges)[[1, 0, 2]], names="p,t,id")
    return path


def aedat2(path, events, size, chip, frames=()):
    (t, x, y, p), (width, height) = columns(events), size
    x, y = width - 1 - x, height - 1 - y
    times, rows = [t], [np.c_[y << 8 | x << 1 | 1 - p if "128" in chip else y << 22 | x << 12 | p << 11, t]]
    column, row = np.indices(size).reshape(2, -1)
    for frame in frames:
        for sign, kind, levels in ((-1, 0, 1000), (1, 0x400, 1000 - frame.image[::-1][row, column].astype(int))):
            times.append(np.full(len(row), (frame.t + sign * frame.exposure // 2) // 1000))
            rows.append(np.c_[1 << 31 | row << 22 | column << 12 | kind | levels, times[-1]])
    head = "#!AER-DAT2.0\r\n" + f"# AEChip: eu.seebetter.{chip}\r\n" * bool(chip)
    path.write_bytes(head.encode() + _by_time(times, rows).astype(">u4").tobytes())
    return path


def aedat3(path, events, size, frames=(), version="3.1", rows=500):
    """All its times must have the same bits above the 31st."""
    t, x, y, p = columns(events)
    y, wraps = size[1] - 1 - y if version == "3.0" else y, int(t[0]) >> 31
    words, packets = np.c_[x << 17 | y << 2 | p << 1 | 1, t % 2**31].astype("<u4"), []
    for first in range(0, len(t), rows):
        part = words[first : first + rows]
        packets.append((t[first], struct.pack("<2h6i", 1, 1, 8, 4, wraps, *[len(part)] * 3) + part.tobytes()))
    for frame in frames:
        opened, closed = ((frame.t + sign * frame.exposure // 2) // 1000 % 2**31 for sign in (-1, 1))
        pixels = (frame.image[::-1] if version == "3.0" else frame.image).astype("<u2").tobytes()
        body = struct.pack("<9i", 3, opened, closed, opened, closed, *frame.size, 0, 0) + pixels
        packets.append((frame.t // 1000, struct.pack("<2h6i", 2, 1, len(body), 8, wraps, 1, 1, 1) + body))
    head = f"#!AER-DAT{version}\r\n#Format: RAW\r\n#Source 1: DAVIS{size[0]}B\r\n" + "#!END-HEADER\r\n" * (
        version > "3.0"
    )
    path.write_bytes(head.encode() + b"".join(packet for _, packet in sorted(packets)))
    return path


def text(path, events, order="txyp", unit=1000, head="", separator=" "):
    digits = len(str(unit)) - 1
    t = [f"{t // unit}.{t % unit:0{digits}}" if unit > 1000 else t // unit for t in events.t.tolist()]
    named = dict(zip("txyp", [t, *(column.tolist() for column in events.columns[1:])], strict=True))
    lines = (separator.join(map(str, row)) + "\n" for row in zip(*(named[name] for name in order), strict=True))
    path.write_text(head + "".join(lines))
    return path


def arrays(path, events, layout):
    t, x, y, p = columns(events)
    records = np.rec.fromarrays([x, y, p > 0, t], names="x,y,polarity,timestamp")
    stored = {"records": records, "rows": np.c_[x, y, t, 2 * p - 1], "columns": np.array([t, x, y, p + 1])}[layout]
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["left/events"] = stored
    else:
        (np.save if path.suffix == ".npy" else np.savez_compressed)(path, stored)
    return path


WRITERS = {
    "evt2.raw": raw,
    "evt21.raw": lambda path, events, size: raw(path, events, size, "EVT21"),
    "legacy.raw": lambda path, events, size: raw(path, events, size, "EVT21;endianness=legacy"),
    "evt3.raw": lambda path, events, size: raw(path, events, size, "EVT3"),
    "a.dat": dat,
    "ecf.hdf5": prophesee_hdf5,
    "plain.hdf5": lambda path, events, size: prophesee_hdf5(path, events, size, ecf=False),
    "two.aedat": lambda path, events, size: aedat2(path, events, size, f"Davis{size[0]}B"),
    "three.aedat": aedat3,
    "seconds.txt": lambda path, events, _: text(path, events, unit=10**9),
    "metavision.csv": lambda path, events, size: text(
        path, events, "xypt", 1000, "%geometry:{},{}\n".format(*size), ","
    ),
    "records.npy": lambda path, events, _: arrays(path, events, "records"),
    "rows.npy": lambda path, events, _: arrays(path, events, "rows"),
    "columns.npy": lambda path, events, _: arrays(path, events, "columns"),
    "rows.npz": lambda path, events, _: arrays(path, events, "rows"),
    "records.h5": lambda path, events, _: arrays(path, events, "records"),
}


def written(folder, name, events, size):
    return WRITERS[name](folder / name, events, size)
