"""We have none of these datasets: the files here follow their published layouts."""

import json
from dataclasses import replace

import cv2
import h5py
import hdf5plugin
import numpy as np
import pytest
import yaml
from rosbags.typesys import get_types_from_msg

from evfi_ros import EvfiError, Interpolator, read
from evfi_ros.recordings.base import Selection
from evfi_ros.recordings.formats import find_recordings, open_recording
from evfi_ros.recordings.image_messages import IMAGE

from support import calibrations
from support import event_files as files
from support.clips import MS, assert_same_events, assert_same_frames, events_of, frames_of, moved, simulated
from support.wire import DVS_ARRAY, STORES, dvs_array, image, write_bag

CLIP = [replace(item, t=item.t // 1000 * 1000 + 10**9) for item in simulated(colour=True)]
FRAMES, BATCHES, EVENTS = CLIP[::2], CLIP[1::2], events_of(CLIP)


def pictures(folder, digits=6, frames=FRAMES, stamps=None):
    folder.mkdir(parents=True)
    for index, frame in enumerate(frames):
        cv2.imwrite(str(folder / f"{index:0{digits}}.png"), frame.image[..., ::-1])
    if stamps:
        (folder / "timestamp.txt").write_text("".join(f"{t / 1000:.18e}\n" for t in stamps))


def event_files(folder, keys, coordinates, digits=6, first=0):
    folder.mkdir(parents=True)
    for index, batch in enumerate(BATCHES, start=first):
        columns = batch.t // 1000, coordinates(batch.x), coordinates(batch.y), batch.p
        np.savez(folder / f"{index:0{digits}}.npz", **dict(zip(keys, columns, strict=True)))


def bs_ergb(folder, early=()):
    pictures(folder / "images", stamps=[*early, *(frame.t for frame in FRAMES)])
    event_files(folder / "events", ("timestamp", "x", "y", "polarity"), lambda axis: axis * 32 + 31)
    return folder


def assert_is_the_clip(path):
    items = list(read(path))
    assert_same_frames(frames_of(items), FRAMES)
    assert_same_events(events_of(items), EVENTS)


@pytest.mark.parametrize("early", [(), (10**8, 2 * 10**8)])
def test_bs_ergb_with_wrapped_coordinates_and_extra_stamps(tmp_path, early):
    sequence = bs_ergb(tmp_path / "1_TEST/horse", early)
    arrays = dict(np.load(sequence / "events/000001.npz"))
    np.savez(
        sequence / "events/000001.npz",
        **{k: np.append(v, np.uint16(65534) if k == "x" else v[-1]) for k, v in arrays.items()},
    )
    assert find_recordings(tmp_path) == [sequence]
    assert_is_the_clip(sequence)


@pytest.mark.parametrize("coordinates", [lambda axis: axis + 0.2, lambda axis: axis * 32, lambda axis: axis])
def test_hs_ergb_follows_its_stamps_and_counts_files_from_the_frame_before(tmp_path, coordinates):
    pictures(tmp_path / "images_corrected", frames=FRAMES + FRAMES[:2], stamps=[frame.t for frame in FRAMES])
    event_files(tmp_path / "events_aligned", "txyp", coordinates, first=1)
    assert_is_the_clip(tmp_path)
    assert "7 pictures but 5 stamps" in next(iter(open_recording(tmp_path, Selection()).notes))


@pytest.mark.parametrize("name", ["erf", "gopro"])
def test_datasets_without_stamps(tmp_path, name):
    sequence = tmp_path / "test/video"
    if name == "erf":
        pictures(sequence / "processed_images", 5)
        event_files(sequence / "processed_events", "txyp", lambda axis: axis.astype(np.int32) * 128, 5)
    else:
        pictures(sequence / "gt")
        event_files(tmp_path / "test_event/video", ("timestamp", "x", "y", "polarity"), lambda axis: axis, first=7)
    assert find_recordings(tmp_path) == [sequence]
    items, rate = list(read(sequence)), 170 if name == "erf" else 240
    assert_same_frames(frames_of(items), [replace(frame, t=i * 10**9 // rate) for i, frame in enumerate(FRAMES)])
    assert_same_events(replace(events_of(items), t=EVENTS.t), EVENTS)
    np.testing.assert_allclose(events_of(items).t * rate / 25, EVENTS.t - 10**9, atol=4e5)


def test_bad_event_files_are_named_and_their_frames_are_not_scored(tmp_path, evfi):
    bs_ergb(tmp_path / "set/good")
    for name, spoil in {"missing": lambda f: f.unlink(), "empty": lambda f: f.write_bytes(b"")}.items():
        spoil(bs_ergb(tmp_path / "set" / name) / "events/000003.npz")
    swapped = bs_ergb(tmp_path / "set/swapped") / "events"
    (swapped / "000003.npz").write_bytes((swapped / "000000.npz").read_bytes())
    (bs_ergb(tmp_path / "set/holed") / "images/000002.png").unlink()
    report = evfi("eval", "set")
    assert "overall (5 frames)" in report
    assert "1 frames of set/missing: the event file after 000003.png is missing" in report
    assert "1 frames of set/empty: events/000003.npz" in report
    assert "1 frames of set/swapped: the times in 000003.npz" in report
    assert "set/holed: the picture before 000003.png is missing" in report


def test_hqf_as_a_bag_and_as_hdf5(tmp_path):
    rows = [("/dvs/image_raw", IMAGE, f.t, image(f.t, f.image, "rgb8", ros1=True)) for f in FRAMES]
    rows += [("/dvs/events", DVS_ARRAY, int(b.t[-1]), dvs_array(b, (96, 64), ros1=True)) for b in BATCHES]
    assert_is_the_clip(write_bag(tmp_path / "hqf.bag", rows, ros1=True))
    with h5py.File(tmp_path / "hqf.h5", "w") as file:
        file["events/xs"], file["events/ys"] = EVENTS.x.astype(np.int16), EVENTS.y.astype(np.int16)
        file["events/ts"], file["events/ps"], file.attrs["sensor_resolution"] = EVENTS.t / 1e9, EVENTS.p > 0, (64, 96)
        for index, frame in enumerate(FRAMES):
            file.create_dataset(f"images/image{index:09}", data=frame.image[..., ::-1]).attrs["timestamp"] = (
                frame.t / 1e9
            )
    assert_is_the_clip(tmp_path / "hqf.h5")


SAVED_AS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n",
    "old mac": lambda text: text.replace("\n", "\r"),
    "commas and a header": lambda text: "t,x,y,p\n" + text.replace(" ", ","),
    "a spreadsheet": lambda text: text.replace(" ", ";").replace("1.", "1,").replace("1,png", "1.png"),
    "a comment": lambda text: "# 240 180\n" + text.replace(" ", "\t"),
}


@pytest.mark.parametrize("saved", SAVED_AS)
@pytest.mark.parametrize("first_line", ["", "96 64\n"])
def test_the_event_camera_dataset_as_people_save_it(tmp_path, saved, first_line):
    pictures(tmp_path / "images")
    events = first_line + "".join(f"{t / 1e9:.9f} {x} {y} {p}\n" for t, x, y, p in zip(*EVENTS.columns, strict=True))
    frames = "".join(f"{frame.t / 1e9:.9f} images/{index:06}.png\n" for index, frame in enumerate(FRAMES))
    for name, text in (("events.txt", events), ("images.txt", frames)):
        (tmp_path / name).write_bytes(SAVED_AS[saved](text).encode())
    assert_is_the_clip(tmp_path)


def test_a_broken_line_of_text_names_its_file(tmp_path):
    (tmp_path / "events.txt").write_text("0.1 1 2 1\n0.2 1 oops 1\n")
    with pytest.raises(EvfiError, match=r"events.txt: .*oops"):
        list(read(tmp_path))


@pytest.mark.parametrize("kind", [np.uint16, np.float32])
@pytest.mark.parametrize("scale", [1, 32, 128])
def test_the_scale_of_coordinates_is_decided_from_the_values(tmp_path, evfi, kind, scale):
    pictures(tmp_path / "own/images", stamps=[frame.t for frame in FRAMES])
    event_files(tmp_path / "own/events", "txyp", lambda axis: axis.astype(kind) * scale)
    assert_is_the_clip(tmp_path / "own")
    assert ("pixels of the frames" if scale == 1 else f"{scale} steps to a pixel") in evfi("info", "own")


def test_an_unclear_scale_is_refused_with_the_flag(tmp_path):
    pictures(tmp_path / "images", stamps=[frame.t for frame in FRAMES])
    event_files(tmp_path / "events", "txyp", lambda axis: axis.astype(np.int32) * 1000)
    with pytest.raises(EvfiError, match=r"reach x=9\d000 .* of 96x64 frames; pass --subpixels"):
        read(tmp_path)
    assert_same_events(events_of(read(tmp_path, subpixels=1000)), EVENTS)


def test_event_files_need_not_be_cut_at_the_frames(tmp_path):
    pictures(tmp_path / "images", stamps=[frame.t for frame in FRAMES])
    (tmp_path / "events").mkdir()
    for index, rows in enumerate(np.array_split(np.arange(len(EVENTS)), 3)):
        np.savez(tmp_path / f"events/{index}.npz", **dict(zip("txyp", EVENTS[rows].columns, strict=True)))
    assert_is_the_clip(tmp_path)


def test_a_part_of_a_folder_is_read_without_the_rest(tmp_path):
    sequence = bs_ergb(tmp_path)
    (sequence / "images/000001.png").write_bytes(b"never opened")
    items = list(read(sequence, start=0.07, duration=0.07))
    assert_same_frames(frames_of(items), FRAMES[2:4])
    assert_same_events(events_of(items), EVENTS.between(1070 * MS, 1140 * MS))


# The robotics datasets have an event camera that is upside down beside the frames', and their calibration says so.
FRAME_CAMERA = ([80.0, 80.0, 47.5, 31.5], (96, 64), calibrations.pose())
EVENT_CAMERA = (*FRAME_CAMERA[:2], calibrations.pose((0, 0, np.pi)))
TURNED = events_of(moved(CLIP, np.array([[-1, 0, 95], [0, -1, 63], [0, 0, 1]]), (96, 64)))
MICROSECONDS = np.array([frame.t // 1000 for frame in FRAMES])


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else "".join(f"{row}\n" for row in text))


def event_columns(path, group, offset=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "a") as file:
        t = TURNED.t // 1000 if offset is None else (TURNED.t // 1000 - offset).astype(np.uint32)
        for key, column in zip("txyp", (t, *TURNED.columns[1:]), strict=True):
            file.create_dataset(f"{group}/{key}", data=column, **hdf5plugin.Blosc(cname="zstd"))
        if offset:
            file["t_offset"] = offset


def dsec(root, images="seq/images", events="seq/events", calibration="seq/calibration"):
    pictures(root / images / "left/rectified")
    put(root / images / "timestamps.txt", MICROSECONDS)
    put(
        root / images / "left/exposure_timestamps.txt",
        ["# start, end", *(f"{t - 900}, {t + 1100}" for t in MICROSECONDS)],
    )
    event_columns(root / events / "left/events.h5", "events", 999_000)
    put(root / calibration / "cam_to_cam.yaml", yaml.safe_dump(calibrations.dsec(EVENT_CAMERA, FRAME_CAMERA)))
    return (root / images).parent


def dsec_by_kind(root):
    return dsec(root, *(f"train_{part}/seq [1]/{part}" for part in ("images", "events", "calibration")))


def dsec_by_sequence(root):
    pictures(root / "seq/seq_images_rectified_left")
    put(root / "seq/seq_image_exposure_timestamps_left.txt", [f"{t - 1000}, {t + 1000}" for t in MICROSECONDS])
    event_columns(root / "seq/seq_events_left/events.h5", "events", 999_000)
    put(root / "seq/seq_calibration/cam_to_cam.yaml", yaml.safe_dump(calibrations.dsec(EVENT_CAMERA, FRAME_CAMERA)))
    return root / "seq"


def tum_vie(root):
    pictures(root / "seq/left_images", 5)
    put(root / "seq/left_images/image_timestamps_left.txt", ["# timestamps [us]", *MICROSECONDS.astype(float)])
    put(root / "seq/left_images/image_exposures_left.txt", [2000.0] * 5)
    event_columns(root / "seq/seq-events_left.h5", "events")
    put(root / "camera-calibrationA.json", json.dumps(calibrations.basalt(*[FRAME_CAMERA] * 2, *[EVENT_CAMERA] * 2)))
    return root / "seq"


def eds(root):
    pictures(root / "seq/images")
    put(root / "seq/images_timestamps.txt", MICROSECONDS)
    put(root / "seq/times.txt", [f"{i} {t / 1e6} 2.0 {i % 2} {i:06}.png" for i, t in enumerate(MICROSECONDS)])
    event_columns(root / "seq/events.h5", "")
    chain = calibrations.camchain(FRAME_CAMERA, EVENT_CAMERA)
    put(root / "00_calib/camchain-rig.yaml", yaml.safe_dump(chain | {"cam0": chain["cam0"] | {"flip": True}}))
    return root / "seq"


def m3ed(root):
    for side in ("left", "right"):
        event_columns(root / "seq_data.h5", f"prophesee/{side}")
    with h5py.File(root / "seq_data.h5", "a") as file:
        file["ovc/left/data"], file["ovc/ts"] = [frame.image[..., ::-1] for frame in FRAMES], MICROSECONDS
        calibrations.m3ed(file, EVENT_CAMERA, FRAME_CAMERA)
    return root / "seq_data.h5"


@pytest.mark.parametrize("dataset", [dsec, dsec_by_kind, dsec_by_sequence, tum_vie, eds, m3ed])
def test_datasets_of_two_cameras_use_their_own_calibration(tmp_path, evfi, dataset):
    path = dataset(tmp_path / "set")
    assert find_recordings(tmp_path / "set") == [path]
    items = list(read(path))
    assert_same_frames(frames_of(items), FRAMES)
    assert_same_events(events_of(items), TURNED)
    assert frames_of(items)[1].exposure == (None if dataset is m3ed else 2 * MS)
    evfi("interpolate", path, "-o", "out.npz", "--factor", 2, "--no-auto-align")
    wanted = [frame.image for frame in Interpolator(factor=2, auto_align=False).run(CLIP)]
    np.testing.assert_allclose(np.load("out.npz")["frames"], np.array(wanted, int), atol=1)


def test_of_two_calibrations_neither_is_guessed(tmp_path, evfi):
    path = tum_vie(tmp_path)
    put(tmp_path / "camera-calibrationB.json", "{}")
    assert not open_recording(path, Selection()).settings
    assert "camera-calibrationB.json); pass the dataset's own as --calibration FILE" in evfi("info", path)


def test_mvsec_from_either_camera(tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        for side, events in (("left", EVENTS), ("right", TURNED)):
            file[f"davis/{side}/events"] = np.c_[events.x, events.y, events.t / 1e9, 2.0 * events.p - 1]
            file[f"davis/{side}/image_raw"] = [frame.image for frame in FRAMES]
            file[f"davis/{side}/image_raw_ts"] = MICROSECONDS / 1e6
    assert_is_the_clip(tmp_path / "a.hdf5")
    right = read(tmp_path / "a.hdf5", events_topic="davis/right/events", image_topic="davis/right/image_raw")
    assert_same_events(events_of(right), TURNED)


@pytest.mark.parametrize("unit", [1, 10**9])
def test_uzh_fpv_even_with_events_in_nanoseconds(tmp_path, unit):
    pictures(tmp_path / "img")
    files.text(tmp_path / "events.txt", EVENTS, unit=unit, head="# timestamp x y polarity\n")
    rows = (f"{i} {t / 1e6:.12f} img/{i:06}.png" for i, t in enumerate(MICROSECONDS))
    put(tmp_path / "images.txt", ["# id timestamp image_name", *rows])
    assert_is_the_clip(tmp_path)
    assert_is_the_clip(tmp_path / "events.txt")


@pytest.mark.parametrize("events", ["upsampled/seq/events", "events/seq"])
def test_vid2e(tmp_path, events):
    pictures(tmp_path / "upsampled/seq/imgs", 8)
    put(tmp_path / "upsampled/seq/timestamps.txt", MICROSECONDS / 1e6)
    (tmp_path / events).mkdir(parents=True)
    for index, batch in enumerate(BATCHES):
        np.savez(tmp_path / events / f"{index:010}.npz", t=batch.t, x=batch.x, y=batch.y, p=2 * batch.p.astype(int) - 1)
    assert_is_the_clip(tmp_path / "upsampled/seq")


def makers_bag(path, package, event="uint16 x\nuint16 y\ntime ts\nbool polarity", *, ros1=True):
    kind = f"{package}/msg/EventArray"
    STORES[ros1].register(get_types_from_msg(event, f"{package}/msg/Event"))
    STORES[ros1].register(
        get_types_from_msg("std_msgs/Header header\nuint32 height\nuint32 width\nEvent[] events", kind)
    )
    rows = [
        (name, IMAGE, f.t, image(f.t, f.image, "rgb8", ros1=ros1)) for f in FRAMES for name in ("/a", "/dvs_rendering")
    ]
    rows += [("/events", kind, int(b.t[-1]), dvs_array(b, (96, 64), ros1=ros1)) for b in BATCHES]
    return write_bag(path, sorted(rows, key=lambda row: row[2]), ros1=ros1)


@pytest.mark.parametrize("ros1", [True, False])
def test_event_messages_are_known_by_their_fields_and_a_rendering_is_no_camera(tmp_path, evfi, ros1):
    assert_is_the_clip(path := makers_bag(tmp_path / ("a.bag" if ros1 else "a"), "new_maker_msgs", ros1=ros1))
    assert "not chosen    /dvs_rendering" in evfi("info", path)


def test_events_with_other_fields_are_reported(tmp_path):
    path = makers_bag(tmp_path / "a.bag", "odd_msgs", "uint16 y\nuint16 x\ntime ts\nbool polarity")
    recording = open_recording(path, Selection())
    assert not len(events_of(recording))
    assert "/events (odd_msgs/msg/EventArray) has fields of its own" in next(iter(recording.notes))
