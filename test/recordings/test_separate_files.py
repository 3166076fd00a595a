"""Pictures or a video, with events from another file."""

import os
import shlex
from dataclasses import replace
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from mcap.stream_reader import StreamReader

from evfi_ros import Events, EvfiError, Frame, Interpolator, read
from evfi_ros.recordings.base import Selection
from evfi_ros.recordings.formats import open_recording

from support import event_files
from support.clips import MS, assert_same_events, assert_same_frames, events_of, frames_of, save, simulated

SIZE, DATE = (96, 64), 1_600_000_000 * 10**9
CLIP = [replace(item, t=item.t // 1000 * 1000 + 200 * MS) for item in simulated(12)]
FRAMES, EVENTS = frames_of(CLIP), events_of(CLIP)
TIMES = [frame.t for frame in FRAMES]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pictures(tmp_path, names=None):
    (tmp_path / "frames").mkdir()
    for index, frame in enumerate(FRAMES):
        cv2.imwrite(f"frames/{names[index] if names else index}.png", frame.image)
    return "frames"


def stamps(tmp_path, lines, name="stamps.txt"):
    (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
    return name


def video(name="a.mkv", codec="ffv1", **options):
    with av.open(name, "w", options=options) as container:
        stream = container.add_stream(codec, 25, options={"g": "4", "bf": "2"})
        coder = stream.codec_context
        coder.width, coder.height, coder.pix_fmt = *SIZE, "gray" if codec == "ffv1" else "yuv420p"
        for index, frame in enumerate(FRAMES):
            picture = av.VideoFrame.from_ndarray(frame.image, "gray")
            picture.pts, picture.time_base = index, Fraction(1, 25)
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return name


def strobe(times=TIMES, channel=0, levels=(1, 0)):
    return [
        (t // 1000 + step, level, channel) for t in times for step, level in zip((-3000, 3000), levels, strict=True)
    ]


def later(shift):
    return replace(EVENTS, t=EVENTS.t + shift)


def assert_is_the_clip(items, shift=0):
    items = list(items)
    assert_same_frames(frames_of(items), [replace(frame, t=frame.t + shift) for frame in FRAMES])
    assert_same_events(events_of(items), later(shift))
    assert (np.diff(np.concatenate([np.ravel(item.t) for item in items])) >= 0).all()
    return frames_of(items)


@pytest.mark.parametrize("start", [0, DATE])
@pytest.mark.parametrize("event_unit", [1, 1000, 10**6, 10**9])
@pytest.mark.parametrize("frame_unit", [1, 1000, 10**6, 10**9])
def test_any_two_units_are_found(tmp_path, start, event_unit, frame_unit):
    path = event_files.text(tmp_path / "a.txt", later(start), unit=event_unit)
    times = stamps(tmp_path, [f"{(t + start) // frame_unit}.{t % frame_unit * 10**9 // frame_unit:09}" for t in TIMES])
    assert_is_the_clip(read(pictures(tmp_path), events=path, frame_times=times), start)


STAMP_FILES = {
    "numbered": lambda i, t: f"{i + 1} {t // 1000}",
    "EuRoC": lambda i, t: "#timestamp [ns],filename\n" * (i == 0) + f"{t},{i}.png",
    "name first": lambda i, t: (
        "file;seconds\n" * (i == 0) + f"frames\\{i}.png;{t / 1e9}".replace("0.", "0,").replace("0,p", "0.p")
    ),
    "with a remark": lambda i, t: f"{t // 1000},{i}.png,checked",
    "with a gain": lambda i, t: f"{t / 1e9:.18e}\t1.5",
    "start and end": lambda i, t: f"{t // 1000 - 2000}, {t // 1000 + 2000}",
}


@pytest.mark.parametrize("kind", STAMP_FILES)
def test_files_of_stamps(tmp_path, kind):
    times = stamps(tmp_path, [STAMP_FILES[kind](*row) for row in enumerate(TIMES)])
    frames = assert_is_the_clip(
        read(pictures(tmp_path), events=event_files.dat(tmp_path / "a.dat", EVENTS, SIZE), frame_times=times)
    )
    assert frames[3].exposure == (4 * MS if kind == "start and end" else None)


@pytest.mark.parametrize(
    ("start", "name"),
    [(DATE, "{t}"), (DATE, "cam0_{seconds}_{rest:09}"), (0, "frame_{microseconds}"), (0, "{fraction}")],
)
def test_times_in_the_pictures_names(tmp_path, start, name):
    times = [t + start for t in TIMES]
    names = [
        name.format(t=t, seconds=t // 10**9, rest=t % 10**9, microseconds=t // 1000, fraction=t / 1e9) for t in times
    ]
    assert_is_the_clip(
        read(pictures(tmp_path, names), events=event_files.text(tmp_path / "a.txt", later(start))), start
    )


@pytest.mark.parametrize("step", [1, 5, 100])
def test_numbered_pictures_are_not_taken_for_times(tmp_path, step):
    folder, path = pictures(tmp_path, range(0, 12 * step, step)), event_files.raw(tmp_path / "a.raw", EVENTS, SIZE)
    with pytest.raises(EvfiError, match=r"12 pictures, but no times .* a.raw has 0 trigger edges; pass --frame-times"):
        read(folder, events=path)


@pytest.mark.parametrize("levels", [(1, 0), (0, 1)])
@pytest.mark.parametrize("name", ["EVT2", "EVT3", "hdf5"])
def test_triggers_give_times_and_exposures(tmp_path, name, levels):
    edges = sorted(strobe(channel=6, levels=levels) + [(t, 1, 0) for t in range(200_000, 600_000, 1000)])
    if name == "hdf5":
        path = event_files.prophesee_hdf5(tmp_path / "a.hdf5", EVENTS, SIZE, edges, ecf=False)
    else:
        path = event_files.raw(tmp_path / "a.raw", EVENTS, SIZE, name, edges)
    assert {frame.exposure for frame in assert_is_the_clip(read(pictures(tmp_path), events=path))} == {6 * MS}


def test_frames_timed_by_triggers_are_interpolated_as_from_one_file(tmp_path, evfi):
    event_files.raw(tmp_path / "events.raw", EVENTS, SIZE, edges=strobe())
    stamps(tmp_path, [DATE + t for t in TIMES], "host_times.txt")
    pictures(tmp_path)
    wanted = list(Interpolator(factor=2, auto_align=False).run(CLIP))
    for number, arguments in enumerate((["frames", "--events", "events.raw"], ["."])):
        evfi("interpolate", *arguments, "-o", f"{number}.npz", "--factor", 2, "--no-auto-align")
        assert_same_frames(frames_of(read(f"{number}.npz")), wanted)


def test_a_lost_pulse_is_reported_and_filled_in(tmp_path):
    path = event_files.raw(tmp_path / "a.raw", EVENTS, SIZE, edges=strobe(TIMES[:4] + TIMES[5:]))
    assert_is_the_clip(recording := open_recording(pictures(tmp_path), Selection(events=path)))
    assert "12 frames and 11 trigger pulses" in next(iter(recording.notes))


@pytest.mark.parametrize("times", [TIMES[1:], TIMES[:-1], [*TIMES, TIMES[-1] + 40 * MS]])
def test_counts_that_disagree_are_refused_with_the_numbers(tmp_path, times):
    events = EVENTS.between(times[0], 2**62)
    folder, path = pictures(tmp_path), event_files.raw(tmp_path / "a.raw", events, SIZE, edges=strobe(times))
    if times == TIMES[:-1]:
        path = event_files.raw(path, later(100 * MS), SIZE, edges=strobe(times))  # The events go on without pulses.
    with pytest.raises(EvfiError, match=f"12 frames, but a.raw has {len(times)} trigger pulses.*--frame-times"):
        read(folder, events=path)
    with pytest.raises(EvfiError, match=f"12 pictures, but stamps.txt has {len(times)} times"):
        read(folder, events=path, frame_times=stamps(tmp_path, times))


def test_a_truncated_raw_file_gives_the_frames_whose_pulses_it_has(tmp_path):
    path = event_files.raw(tmp_path / "a.raw", EVENTS.between(0, TIMES[7] + 9 * MS), SIZE, edges=strobe(TIMES[:8]))
    os.truncate(path, path.stat().st_size - 1)
    recording = open_recording(pictures(tmp_path), Selection(events=path))
    assert_same_frames(frames_of(recording), FRAMES[:8])
    assert "12 frames, but a.raw ends after 8 pulses" in "".join(recording.notes)
    assert "truncated" in "".join(recording.notes)


def test_stamps_may_count_from_a_raw_files_start_as_metavision_does(tmp_path):
    zero = 4096 * 2000 * 1000
    path = event_files.raw(tmp_path / "a.raw", later(zero - 200 * MS), SIZE, "EVT3")
    times = stamps(tmp_path, [(t - 200 * MS) // 1000 for t in TIMES])
    assert_is_the_clip(
        recording := open_recording(pictures(tmp_path), Selection(events=path, frame_times=times)), -200 * MS
    )
    assert "count from the start of a.raw" in next(iter(recording.notes))


def test_another_clock_is_interleaved_so_that_time_offset_works(tmp_path, evfi):
    event_files.text(tmp_path / "a.txt", EVENTS)
    arguments = (
        pictures(tmp_path),
        "--events",
        "a.txt",
        "--frame-times",
        stamps(tmp_path, [t + 50 * 10**9 for t in TIMES]),
    )
    evfi(
        "interpolate",
        *arguments,
        "-o",
        "a.npz",
        "--factor",
        2,
        "--no-auto-align",
        "--time-offset",
        50,
        "--max-wait",
        0.2,
    )
    wanted = Interpolator(factor=2, auto_align=False).run(CLIP)
    assert_same_frames(frames_of(read("a.npz")), [replace(frame, t=frame.t + 50 * 10**9) for frame in wanted])


def test_a_video_is_timed_by_itself_by_stamps_or_by_triggers(tmp_path):
    name = video()
    assert_is_the_clip(read(name, events=event_files.dat(tmp_path / "a.dat", later(-200 * MS), SIZE)), -200 * MS)
    assert_is_the_clip(read(name, events=event_files.raw(tmp_path / "a.raw", EVENTS, SIZE, edges=strobe())))
    (tmp_path / "a.dat").unlink()
    assert_is_the_clip(read(tmp_path))
    assert_is_the_clip(read(name, events=save(tmp_path / "a.mcap", CLIP), frame_times=stamps(tmp_path, TIMES)))
    with pytest.raises(EvfiError, match=r"12 video frames, but stamps.txt has 11 times"):
        read(name, frame_times=stamps(tmp_path, TIMES[1:]))


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "ffv1"), ("a.mp4", "h264"), ("a.avi", "h264")])
def test_a_video_starts_at_any_frame(name, codec):
    whole = frames_of(recording := open_recording(video(name, codec), Selection()))
    assert not recording.notes
    assert [frame.t for frame in whole] == [40 * MS * index for index in range(12)]
    assert_same_frames(frames_of(read(name, start=0.23)), whole[6:])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_truncated_video_keeps_its_first_stamps(tmp_path, name):
    video(name, "h264", movflags="faststart") if name == "a.mp4" else video(name)
    whole = frames_of(read(name, frame_times=stamps(tmp_path, TIMES)))
    os.truncate(name, (tmp_path / name).stat().st_size * 2 // 3)
    got = frames_of(recording := open_recording(name, Selection(frame_times="stamps.txt")))
    assert 3 < len(got) < 12
    assert_same_frames(got, whole[: len(got)])
    assert f"truncated: {len(got)} of its 12 frames" in next(iter(recording.notes))


def test_another_sensors_size_is_found(tmp_path):
    arguments = {"path": pictures(tmp_path), "frame_times": stamps(tmp_path, TIMES)}
    events = Events(EVENTS.t, EVENTS.x * 3, EVENTS.y * 2, EVENTS.p)
    got = events_of(read(events=event_files.text(tmp_path / "a.txt", events), **arguments))
    assert_same_events(got, events)
    assert got.size == (events.x.max() + 1, events.y.max() + 1)


@pytest.mark.parametrize("name", ["a.mcap", "a.bag"])
def test_any_recording_becomes_a_bag_with_its_events(tmp_path, evfi, name):
    event_files.text(tmp_path / "a.txt", EVENTS)
    arguments = pictures(tmp_path), "--events", "a.txt", "--frame-times", stamps(tmp_path, TIMES)
    evfi("interpolate", *arguments, "-o", name, "--factor", 1)
    assert_is_the_clip(read(name))
    evfi("interpolate", *arguments, "-o", name, "--factor", 2, "--scale", 0.5, "--force")
    assert_same_events(got := events_of(read(name)), EVENTS)
    assert got.size == SIZE
    assert "would replace the input" in evfi("interpolate", *arguments, "-o", "frames", "--force", fails=True)


def test_a_bag_is_written_in_the_order_of_time(tmp_path, evfi):
    evfi("interpolate", save(tmp_path / "a.npz", CLIP), "-o", "a.mcap")
    times = [record.log_time for record in StreamReader("a.mcap").records if hasattr(record, "publish_time")]
    assert len(times) > 100
    assert times == sorted(times)


def test_info_names_what_is_missing_and_prints_a_command_that_runs(tmp_path, evfi):
    (tmp_path / "my rig").mkdir()
    for name in ("it's.raw", "other.raw"):
        event_files.raw(tmp_path / "my rig" / name, EVENTS, SIZE, edges=strobe())
    assert evfi("info", pictures(tmp_path)).endswith("evfi info frames --frame-times FILE\n")
    (tmp_path / "frames").rename("my rig/images")
    report = evfi("info", "my rig")
    assert "several files of events; pass --events with one of my rig/it's.raw, my rig/other.raw" in report
    assert "trigger pulses on input 0 of it's.raw" in report
    assert "45 frames" in evfi(*shlex.split(report.splitlines()[-1])[2:])


def test_a_refusal_says_what_was_found(tmp_path):
    (tmp_path / "notes.md").touch()
    with pytest.raises(EvfiError, match=r"holds notes\.md, but no bag, no pictures and no video"):
        read(tmp_path)
    with pytest.raises(EvfiError, match="--events does not apply"):
        read(save(tmp_path / "a.mcap", CLIP), events="notes.md")


def test_npz_keeps_exposures(tmp_path):
    frames = [Frame(frame.t, frame.image, MS * index or None) for index, frame in enumerate(FRAMES)]
    assert [frame.exposure for frame in read(save(tmp_path / "a.npz", frames))] == [frame.exposure for frame in frames]
    assert "exposure" not in np.load(save(tmp_path / "b.npz", FRAMES))


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz_events_in_microseconds_are_read_so_and_reported(tmp_path, write):
    write("a.npz", **dict(np.load(save(tmp_path / "b.npz", CLIP))) | {"t": EVENTS.t // 1000})
    assert_is_the_clip(recording := open_recording("a.npz", Selection()))
    assert "as microseconds" in next(iter(recording.notes))
