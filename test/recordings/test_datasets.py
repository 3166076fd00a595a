"""We have none of these datasets: the files here follow their published layouts."""

from dataclasses import replace

import cv2
import h5py
import numpy as np
import pytest

from evfi_ros import EvfiError, read
from evfi_ros.recordings.base import Selection
from evfi_ros.recordings.formats import find_recordings, open_recording
from evfi_ros.recordings.image_messages import IMAGE

from support.clips import assert_same_events, assert_same_frames, events_of, frames_of, simulated
from support.wire import DVS_ARRAY, dvs_array, image, write_bag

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
