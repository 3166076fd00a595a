import numpy as np
import pytest

from evfi_ros import Events, EvfiError, Frame, read
from evfi_ros.recordings.base import Selection, in_time_order
from evfi_ros.recordings.formats import open_recording

from support.clips import MS, assert_same_events, assert_same_frames, events_of, frames_of, save, simulated


def assert_in_time_order(items):
    times = np.concatenate([[item.t] if isinstance(item, Frame) else item.t for item in items])
    assert (np.diff(times) >= 0).all()


@pytest.mark.parametrize(("aedat", "npz"), [("davis346", "davis346_aedat"), ("emlb_demo01", "emlb_demo01")])
def test_aedat4_gives_what_its_conversion_holds(shared, aedat, npz):
    data = np.load(shared / f"recordings/{npz}.npz")
    for name in (f"{aedat}.aedat4", f"{npz}.npz"):
        items = list(read(shared / "recordings" / name))
        assert_same_frames(frames_of(items), list(map(Frame, data["frame_t"], data["frames"])))
        assert_same_events(events_of(items), Events(*(data[key] for key in "txyp")))
        assert_in_time_order(items)


@pytest.mark.parametrize("name", ["clip.npz", "clip.mcap", "clip.db3", "clip.bag", "folder"])
def test_what_is_written_reads_back_whole_or_in_part(tmp_path, name):
    items = simulated(colour=True)
    path = save(tmp_path / name, items)
    got = list(read(path))
    assert_same_frames(frames_of(got), frames_of(items))
    assert_same_events(events_of(got), events_of(items))
    assert_in_time_order(got)
    part = list(read(path, start=0.03, duration=0.1))
    assert [frame.t // MS for frame in frames_of(part)] == [40, 80, 120]
    assert 25 * MS < events_of(part).t[0] < events_of(part).t[-1] < 131 * MS


def test_each_lap_of_a_loop_keeps_its_events_beside_its_frames():
    lap = list(simulated())
    got = list(in_time_order(iter(lap * 2)))
    assert [type(item) for item in got] == [type(item) for item in lap * 2]


@pytest.mark.parametrize("name", ["davis346.aedat4", "clip.mcap", "clip.db3", "clip.bag"])
def test_a_truncated_recording_gives_the_frames_before_the_cut(tmp_path, request, name):
    if "aedat" in name:
        whole = request.getfixturevalue("shared") / "recordings" / name
    else:
        whole = save(tmp_path / name, simulated(40, (346, 260), speed=0.1))
    cut = tmp_path / f"cut_{name}"
    cut.write_bytes(whole.read_bytes()[: whole.stat().st_size * 7 // 10])
    recording, wanted = open_recording(cut, Selection()), frames_of(read(whole))
    got = frames_of(recording)
    assert 0.65 * len(wanted) <= len(got) < len(wanted)
    assert_same_frames(got, wanted[: len(got)])
    assert any("truncated" in note for note in recording.notes)


@pytest.mark.parametrize("name", ["a.aedat4", "a.npz", "a.bag", "a.mcap", "a.db3", "a.h5", "a.txt"])
@pytest.mark.parametrize("content", [b"", b"not a recording" * 99])
def test_a_file_that_is_no_recording_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(EvfiError, match=name):
        list(read(tmp_path / name))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"frame_t": np.arange(3)}, "frame_t"),
        ({"frame_t": np.array([0, np.nan])}, "frame_t must hold times"),
        ({"x": np.arange(2)}, "one length"),
        ({"p": np.array([{}, {}, {}])}, "array of numbers"),
    ],
)
def test_a_wrong_npz_file_says_what_is_wrong(tmp_path, change, cause):
    arrays = {"frames": np.zeros((2, 4, 4), np.uint8), "frame_t": np.arange(2)} | dict.fromkeys("txyp", np.arange(3))
    np.savez(tmp_path / "a.npz", **arrays | change)
    with pytest.raises(EvfiError, match=f"a.npz: .*{cause}"):
        list(read(tmp_path / "a.npz"))
