"""Files of events alone."""

import os
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evfi_ros import Events, EvfiError, Frame, read
from evfi_ros.events.ecf import decode_chunk
from evfi_ros.events.evt2 import Evt2Decoder
from evfi_ros.events.text import character_kinds, parse_rows
from evfi_ros.recordings.base import Selection
from evfi_ros.recordings.formats import open_recording
from evfi_ros.recordings.tables import EventTable

from support import event_files
from support.clips import MS, assert_same_events, assert_same_frames, events_of, frames_of
from support.event_files import WRITERS, written

SIZE = (240, 180)


def noise(count, seed=0, start=10**9, step=20):
    rng = np.random.default_rng(seed)
    t = start + 1000 * np.cumsum(rng.integers(step, size=count))
    return Events(t, rng.integers(SIZE[0], size=count), rng.integers(SIZE[1], size=count), rng.integers(2, size=count))


EVENTS, LONG = noise(6000), noise(300_000)


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_its_events_whole_or_in_part(tmp_path, evfi, name):
    path = written(tmp_path, name, EVENTS, SIZE)
    assert_same_events(got := events_of(read(path)), EVENTS)
    assert got.size == SIZE
    wanted = EVENTS.between(EVENTS.t[0] + 20 * MS, EVENTS.t[0] + 30 * MS)
    assert_same_events(events_of(read(path, start=0.02, duration=0.01)), wanted)
    report = evfi("info", name)
    assert "6000, 240x180" in report
    assert report.endswith(f"evfi info PICTURES_OR_VIDEO --events {name}\n")


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith(("5", "npz", "columns.npy"))])
def test_a_truncated_file_gives_the_events_before_the_cut(tmp_path, name):
    path = written(tmp_path, name, EVENTS, SIZE)
    data = path.read_bytes()
    cut = (
        data.index(b"\n", len(data) // 2) - 3 if name.endswith(("txt", "csv")) else len(data) - len(data) // 32 * 16 - 3
    )
    path.write_bytes(data[:cut])
    got = events_of(recording := open_recording(path, Selection()))
    assert len(got) == pytest.approx(3000, abs=60)
    assert_same_events(got, EVENTS[: len(got)])
    assert ["truncated" in note for note in recording.notes] == [True]


@pytest.mark.parametrize("name", ["ecf.hdf5", "rows.npz", "columns.npy"])
def test_a_truncated_file_of_which_nothing_can_be_read_says_so(tmp_path, name):
    path = written(tmp_path, name, EVENTS, SIZE)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(EvfiError, match=f"{name}: is truncated"):
        read(path)


@pytest.mark.parametrize("name", ["a.dat", "seconds.txt", "plain.hdf5", "records.npy"])
def test_start_seeks(tmp_path, monkeypatch, name):
    path, starts, plain = written(tmp_path, name, LONG, SIZE), [], EventTable.events
    monkeypatch.setattr(EventTable, "events", lambda table, *span: starts.append(span[0]) or plain(table, *span))
    assert_same_events(events_of(read(path, start=2.7)), LONG.between(LONG.t[0] + 2700 * MS, 2**62))
    assert len(starts) <= 3  # The first event's batch, and the last two.


@pytest.mark.parametrize("name", ["evt3.raw", "a.dat", "two.aedat", "records.h5"])
def test_memory_is_flat_at_ten_times_the_length(tmp_path, name):
    peaks = []
    for laps in (1, 10):
        (folder := tmp_path / str(laps)).mkdir()
        path = written(folder, name, Events.join([replace(LONG, t=LONG.t + 3000 * MS * i) for i in range(laps)]), SIZE)
        next(read(path))
        tracemalloc.start()
        assert sum(map(len, read(path))) == laps * len(LONG)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize(("name", "bits"), [("evt2.raw", 34), ("evt3.raw", 24), ("a.dat", 32), ("two.aedat", 32)])
def test_a_clock_that_wraps_goes_on(tmp_path, name, bits):
    events = noise(100_000, start=(1000 << bits) - 100 * MS)
    assert_same_events(events_of(read(written(tmp_path, name, events, SIZE))), events)


@pytest.mark.parametrize("name", ["EVT2", "EVT21", "EVT3", "hdf5"])
def test_triggers_come_once_each(tmp_path, name):
    edges = [(1_000_000 + 9000 * index, index % 2, 6) for index in range(9)]
    if name == "hdf5":
        path = event_files.prophesee_hdf5(tmp_path / "a.hdf5", EVENTS, SIZE, edges)
    else:
        path = event_files.raw(tmp_path / "a.raw", EVENTS, SIZE, name, edges)
    assert [edge for batch in read(path) for edge in batch.triggers.tolist()] == [
        (1000 * t, *rest) for t, *rest in edges
    ]


def test_an_old_raw_header_names_only_its_camera(tmp_path):
    path = event_files.raw(tmp_path / "a.raw", EVENTS, SIZE, "EVT3")
    words = path.read_bytes().partition(b"% end\n")[2]
    path.write_bytes(b"% Date 2020-09-25 07:48:29\n% system_ID 48\n" + words)
    assert_same_events(got := events_of(read(path)), EVENTS)
    assert got.size == (1280, 720)
    path.write_bytes(b"% format HISTO3D;height=2;width=2\n" + words)
    with pytest.raises(EvfiError, match="is HISTO3D"):
        read(path)


@pytest.mark.parametrize("version", ["2.0", "2.0 with no camera", "3.0", "3.1"])
def test_a_davis_in_the_older_aedat_versions(tmp_path, version):
    rng = np.random.default_rng(0)
    frames = [Frame(1010 * MS + 20 * MS * i, rng.integers(900, size=(180, 240), dtype="u2"), 4 * MS) for i in range(3)]
    if version < "3":
        path = event_files.aedat2(tmp_path / "a.aedat", EVENTS, SIZE, "Davis240C" * (version == "2.0"), frames)
    else:
        path = event_files.aedat3(tmp_path / "a.aedat", EVENTS, SIZE, frames, version)
    items = list(read(path))
    assert_same_frames(frames_of(items), frames)
    assert [frame.exposure for frame in frames_of(items)] == [4 * MS] * 3
    assert_same_events(events_of(items), EVENTS)


def test_a_dvs128_in_aedat_2(tmp_path):
    events = EVENTS[(EVENTS.x < 128) & (EVENTS.y < 128)]
    assert_same_events(events_of(read(event_files.aedat2(tmp_path / "a.aedat", events, (128, 128), "DVS128"))), events)


@pytest.mark.parametrize("name", ["davis346", "emlb_demo01"])
def test_aedat4_seeks_and_has_exposures(shared, name):
    path = shared / f"recordings/{name}.aedat4"
    whole, part = list(read(path)), list(read(path, start=0.25, duration=0.2))
    start = min(frames_of(whole)[0].t, events_of(whole).t[0]) + 250 * MS
    assert_same_frames(frames_of(part), [frame for frame in frames_of(whole) if 0 <= frame.t - start < 200 * MS])
    assert_same_events(events_of(part), events_of(whole).between(start, start + 200 * MS))
    assert frames_of(part)[0].exposure == pytest.approx(20 * MS if "emlb" in name else MS / 2, rel=0.05)


SAVED_AS = {
    "pandas": lambda rows: (
        ",t,x,y,on\n" + "".join(f"{i},{t},{x},{y},{p == 1}\n" for i, (t, x, y, p) in enumerate(rows))
    ),
    "savetxt": lambda rows: "".join(" ".join(f"{value:.18e}" for value in row) + "\n" for row in rows),
    "y first": lambda rows: (
        "Events\n\nY;X;Polarity;Time [us]\n" + "".join(f"{y};{x};{p};{t},0\n" for t, x, y, p in rows)
    ),
    "quoted": lambda rows: "\r\n".join(",".join(f'"{value}"' for value in row) for row in rows) + "\r\n,,,\r\n",
}


@pytest.mark.parametrize("saved", SAVED_AS)
def test_text_as_people_save_it(tmp_path, saved):
    (tmp_path / "a.csv").write_text(SAVED_AS[saved](np.transpose(event_files.columns(EVENTS)).tolist()))
    assert_same_events(events_of(read(tmp_path / "a.csv")), EVENTS)


def test_a_spoiled_first_row_is_not_taken_for_a_header(tmp_path):
    (tmp_path / "a.csv").write_text("t,y,x,p\nNaN,1,2,1\n5,1,2,0\n")
    with pytest.raises(EvfiError, match="the line 'NaN,1,2,1' is not"):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize("unit", [1, 1000, 10**9])
@pytest.mark.parametrize("start", [0, 1_600_000_000 * 10**9])
def test_the_unit_of_events_alone_is_found_exactly(tmp_path, unit, start):
    events = noise(3000, start=start)
    assert_same_events(events_of(read(event_files.text(tmp_path / "a.txt", events, unit=unit))), events)


def test_an_unclear_unit_is_refused_with_the_flag(tmp_path, evfi):
    events = noise(3000, step=5000)
    path = event_files.text(tmp_path / "a.txt", events)
    with pytest.raises(EvfiError, match=r"unit of the times in a.txt.* --event-time-unit UNIT, one of ms, us, ns"):
        read(path)
    assert_same_events(events_of(read(path, event_time_unit="us")), events)
    assert evfi("info", "a.txt").endswith("evfi info a.txt --event-time-unit UNIT\n")


SMALL_EVENTS = st.lists(
    st.tuples(
        st.sampled_from([0, 0, 0, 1, 14, 15, 999, 70_000]), st.integers(0, 239), st.integers(0, 179), st.booleans()
    ),
    min_size=1,
    max_size=40,
)


def from_steps(rows, repeats):
    steps, x, y, p = np.repeat(rows, repeats, axis=0).T
    return Events(1000 * np.cumsum(steps), x, y, p)


@given(SMALL_EVENTS, st.sampled_from([name for name in WRITERS if name.endswith(("raw", "dat"))]))
def test_any_events_survive_each_binary_format(tmp_path_factory, rows, name):
    events = from_steps(rows, 1)
    assert_same_events(events_of(read(written(tmp_path_factory.getbasetemp(), name, events, SIZE))), events)


@given(SMALL_EVENTS, st.sampled_from([1, 15, 31, 130]), st.integers(0, 2))
def test_any_events_survive_ecf(rows, repeats, flags):
    events = from_steps(rows, repeats)
    chunk = event_files.ecf_chunk(*(column.tolist() for column in event_files.columns(events)), flags)
    t, x, y, p = decode_chunk(np.frombuffer(chunk, np.uint8))
    assert_same_events(Events(1000 * t, x, y, p), events)
    with pytest.raises(EvfiError, match="damaged"):
        decode_chunk(np.frombuffer(chunk[:-1], np.uint8))


@given(st.integers(0, 2**32 - 1), st.integers(0, 63))
def test_an_evt21_mask_gives_a_column_for_each_bit(mask, block):
    words = np.frombuffer(np.array([0, 8 << 28, mask, 1 << 28 | 32 * block << 11 | 7], "<u4").tobytes(), "<u4")
    (_, x, y, p), _ = Evt2Decoder(0).decode(words, (2000, 8))
    assert x.tolist() == [column for bit in range(32) if mask >> bit & 1 and (column := 32 * block + bit) < 2000]
    assert (y == 7).all()
    assert p.all()


@given(
    st.integers(-(2**62), 2**62),
    st.sampled_from([0, 3, 6, 9]),
    st.sampled_from(["f", "e", "E", "+f"]),
    st.integers(-9, 9999),
)
def test_any_spelling_of_a_time_keeps_every_nanosecond(t, zeros, spelling, x):
    line = f" {Decimal(t).scaleb(-zeros):{spelling}}\t{x:.3e} # A remark.\n\n".encode()
    times, values, bad = parse_rows(line, character_kinds(decimal_comma=False), 2, 0, 10**zeros)
    assert (times.tolist(), values[1].tolist(), bad) == ([t], [x], -1)


def test_damaged_files_end_in_events_or_in_one_line():
    command = [sys.executable, Path(__file__).with_name("fuzz_files.py"), "300"]
    result = subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout.split()[0]) > 50
