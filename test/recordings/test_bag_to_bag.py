"""An output bag must play in the original's place. Both are looked at with rosbags alone."""

import shutil
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import zstandard
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from rosbags import rosbag1, rosbag2
from rosbags.convert.converter import LATCH

from evfi_ros import Frame, Interpolator, read
from evfi_ros.events.messages import EVENT_PACKET, EventEncoder
from evfi_ros.events.wire import WireReader
from evfi_ros.recordings.bag import Bag
from evfi_ros.recordings.base import Selection
from evfi_ros.recordings.camera_info import CAMERA_INFO
from evfi_ros.recordings.image_messages import COMPRESSED_IMAGE, IMAGE
from evfi_ros.recordings.video import read_video

from support.clips import MS, frames_of, simulated
from support.files import contents
from support.wire import STORES, camera_info, image, serialized, write_bag

HOST = 1_700_000_000 * 10**9
COUNT, SIZE, STEP = 12, (48, 32), 40 * MS
TEXT, TRANSFORMS = "std_msgs/msg/String", "tf2_msgs/msg/TFMessage"
IMAGES, INFO = "/cam/image_raw", "/cam/camera_info"
FAULTS = {
    "none": lambda index, t: t,
    "zero": lambda index, t: 0 if index == 6 else t,
    "first zero": lambda index, t: t if index else 0,
    "an hour ahead": lambda index, t: t + 3600 * 10**9 * (index == 6),
    "repeated": lambda index, t: t - STEP * (index == 6),
    "late": lambda index, t: t - 5 * STEP // 2 * (index == 6),
    "loop": lambda index, t: t - 6 * STEP * (index >= 6),
}
NAMES = st.sampled_from(["plain", "take#2", "why?", "100%41", "a b&c=d", "[1]*", "größe", "file:x", "-x", "v1.2"])


def text(words, ros1=False):
    return serialized(TEXT, data=words, ros1=ros1)


def robot_rows(fault="none", slowness=1.0, ros1=False):
    """A camera whose info is recorded after each image and has the image's number as its height, among other topics."""
    rows, encoder, rng = [], EventEncoder("events"), np.random.default_rng(0)
    rows += [("/tf_static", TEXT, HOST + index, text(f"link {index}", ros1)) for index in range(2)]
    rows += [("/map", TEXT, HOST + index, text(f"map {index}", ros1)) for index in range(2)]
    for position, item in enumerate(simulated(COUNT, SIZE)):
        index = position // 2
        if isinstance(item, Frame):
            stamp = FAULTS[fault](index, HOST + item.t)
            t = HOST + round(item.t * slowness) + int(rng.integers(MS, 3 * MS))
            rows.append((IMAGES, IMAGE, t, image(stamp, item.image, "mono8", ros1=ros1)))
            rows.append((INFO, CAMERA_INFO, t + MS, camera_info(stamp, (SIZE[0], 100 + index), ros1=ros1)))
            rows.append(("/odom", TEXT, t + 2 * MS, text(str(index), ros1)))
        elif not ros1:
            lap = FAULTS["loop"](index, 0) * (fault == "loop")
            for data in encoder.encode(replace(item, t=item.t + HOST + lap), SIZE):
                rows.append(("/events", EVENT_PACKET, HOST + round(item.t[-1] * slowness), data))
    return sorted(rows, key=lambda row: row[2])


def robot_bag(path, rows, *, mcap=False, packed=False):
    """Written under a plain name and then moved, since rosbags itself cannot take every name."""
    plugin = rosbag2.StoragePlugin.MCAP if mcap else rosbag2.StoragePlugin.SQLITE3
    with tempfile.TemporaryDirectory() as folder:
        writer = rosbag2.Writer(Path(folder, "PLAIN"), version=8, storage_plugin=plugin)
        if packed:
            writer.set_compression(rosbag2.CompressionMode.FILE, rosbag2.CompressionFormat.ZSTD)
        with writer:
            links = {
                topic: writer.add_connection(
                    topic, kind, typestore=STORES[False], offered_qos_profiles=LATCH * (topic in ("/tf_static", "/map"))
                )
                for topic, kind in dict.fromkeys([*(row[:2] for row in rows), ("/silent", TRANSFORMS)])
            }
            for topic, _, t, data in rows:
                writer.write(links[topic], t, data)
        shutil.move(writer.path, path)
    (storage,) = path.glob("PLAIN.*")
    name = storage.rename(path / storage.name.replace("PLAIN", path.name)).name
    metadata = path / "metadata.yaml"
    metadata.write_text(metadata.read_text().replace(storage.name, f"'{name}'"))
    return path


def played(path):
    """Return each topic's connection, and its (record time, bytes) rows."""
    with tempfile.TemporaryDirectory() as folder:
        copy = (shutil.copytree if path.is_dir() else shutil.copy)(path, Path(folder, f"bag{path.suffix}"))
        with (rosbag1.Reader if path.suffix == ".bag" else rosbag2.Reader)(copy) as reader:
            rows = defaultdict(list)
            for connection, t, data in reader.messages():
                rows[connection.topic].append((t, bytes(data)))
            return {connection.topic: connection for connection in reader.connections}, rows


def stamp_of(data):
    return WireReader(data).stamp()


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    names=st.tuples(NAMES, NAMES, NAMES),
    ending=st.sampled_from(["", "", ".db3", ".mcap"]),
    storage=st.fixed_dictionaries({"mcap": st.booleans(), "packed": st.booleans()}),
    fault=st.sampled_from(list(FAULTS)),
    slowness=st.sampled_from([1, 4, 0.25]),
    skipped=st.sampled_from([0, 0, 1, 3]),
    mode=st.sampled_from(["interpolate", "interpolate", "predict"]),
)
@example(("take#2", "why?", "100%41"), "", {}, "zero", 1, 0, "interpolate")
@example(("plain", "plain", "take#2"), "", {}, "loop", 4, 1, "predict")
@example(("plain", "plain", "plain"), ".mcap", {}, "an hour ahead", 1, 0, "predict")
def test_any_bag_gives_one_that_plays_in_its_place(
    evfi, tmp_path, names, ending, storage, fault, slowness, skipped, mode
):
    home = Path(tempfile.mkdtemp(dir=tmp_path), names[0])
    (home / "out").mkdir(parents=True)
    rows, output = robot_rows(fault, slowness), home / "out" / (names[2] + ending)
    source, start = robot_bag(home / names[1], rows, **storage), round(max(skipped - 0.3, 0) * STEP * slowness)
    for bystander in (home / "out/take", home / "out/why", home / "out/100A", home.parent / "take"):
        bystander.write_text("mine")
    before = contents(home.parent)

    evfi("interpolate", source, "-o", output, "--start", start / 1e9, "--mode", mode)

    after = contents(home.parent)
    assert {path: data for path, data in after.items() if output not in (path, *path.parents)} == before
    connections, got = played(output)
    assert set(connections) == {row[0] for row in rows} | {"/silent"}
    assert connections["/map"].ext.offered_qos_profiles == LATCH
    if not ending:
        assert len(list(output.glob("*.mcap" if storage.get("mcap") else "*.db3"))) == 1

    def given_on(topic):
        return [(t, bytes(data)) for name, _, t, data in rows if name == topic and t >= HOST + start]

    assert (got["/odom"], got["/events"]) == (given_on("/odom"), given_on("/events"))
    assert [data for _, data in got["/tf_static"]] == [text("link 0"), text("link 1")]
    assert got["/map"][-1] == (HOST + (start or 1), text("map 1"))

    frames = list(Interpolator(mode=mode).run(read(source, start=start / 1e9)))
    assert [stamp_of(data) for _, data in got[IMAGES]] == [frame.t for frame in frames]
    keyframes = [row for row, frame in zip(got[IMAGES], frames, strict=True) if not frame.synthesized]
    assert set(keyframes) <= set(given_on(IMAGES))
    assert len(keyframes) >= COUNT - skipped - 1
    times = np.array([t for t, _ in got[IMAGES]])
    assert HOST + start <= times[0] < times[-1] <= rows[-1][2] + STEP * slowness
    # A quarter of an interval, give or take the recorder's jitter; more only where no frame could be made.
    steps = np.diff(times) / (STEP * slowness / 4)
    assert steps.min() > 0.3
    assert np.median(steps) == pytest.approx(1, abs=0.2)
    assert steps.max() < (1.3 if fault == "none" and mode == "interpolate" else 9)

    numbers = {t: number for number, t in enumerate(row[2] for row in rows if row[0] == IMAGES)}
    assert [(t, stamp_of(data)) for t, data in got[INFO]] == [(t, stamp_of(data)) for t, data in got[IMAGES]]
    for t, data in got[INFO]:
        if t in numbers:
            assert STORES[False].deserialize_cdr(data, CAMERA_INFO).height == 100 + numbers[t]


@pytest.mark.parametrize("output", ["out.bag", "out"])
def test_latched_topics_of_ros_1_outlast_start(evfi, tmp_path, output):
    with rosbag1.Writer(tmp_path / "in.bag") as writer:
        links = {}
        for topic, kind, t, data in robot_rows(ros1=True):
            sender = f"/node{t - HOST}" if topic == "/map" else None
            if (topic, sender) not in links:
                links[topic, sender] = writer.add_connection(
                    topic, kind, typestore=STORES[True], callerid=sender, latching=int(topic == "/map")
                )
            writer.write(links[topic, sender], t, data)
    evfi("interpolate", "in.bag", "-o", output, "--start", 0.1)
    (connections, got), ros1 = played(tmp_path / output), ".bag" in output
    assert sorted(got["/map"]) == [(HOST + 100 * MS, text(f"map {index}", ros1)) for index in range(2)]
    assert connections["/map"].ext.latching if ros1 else connections["/map"].ext.offered_qos_profiles == LATCH


def test_a_single_camera_info_outlasts_start(evfi, tmp_path):
    rows = [row for row in robot_rows() if row[0] != INFO or row[2] < HOST + STEP]
    evfi("interpolate", robot_bag(tmp_path / "in", rows), "-o", "out", "--start", 0.1)
    got = played(tmp_path / "out")[1]
    assert len(got[INFO]) == len(got[IMAGES]) == 33


def test_the_player_is_given_each_camera_info_in_turn(tmp_path):
    bag = Bag(robot_bag(tmp_path / "in", robot_rows()), Selection())
    infos = (bag.camera_info for item in bag if isinstance(item, Frame))
    heights = [STORES[False].deserialize_cdr(info, CAMERA_INFO).height for info in infos if info]
    assert heights == sorted(heights)
    assert heights[0] <= 101 < 110 <= heights[-1]


def test_synced_frames_follow_the_recorders_clock(evfi, tmp_path):
    rows, point = robot_rows(slowness=4), STORES[False].types["geometry_msgs/msg/Point"](0, 0, 0)
    kind, offsets = "geometry_msgs/msg/PointStamped", [13 * MS, 200 * MS, 391 * MS]
    rows += [("/scan", kind, HOST + 4 * t, serialized(kind, HOST + t, point=point)) for t in offsets]
    evfi("interpolate", robot_bag(tmp_path / "in", rows), "-o", "out", "--sync-topic", "/scan")
    times = [t - HOST for t, _ in played(tmp_path / "out")[1]["/interpolated/synced/image_raw"]]
    assert times == pytest.approx([4 * t + 2 * MS for t in offsets], abs=MS)


@pytest.mark.parametrize("ros1", [False, True])
@pytest.mark.parametrize(("description", "colour"), [("bgr8; jpeg compressed bgr8", True), ("jpeg", False)])
def test_jpeg_stays_jpeg_of_its_quality(evfi, tmp_path, description, colour, ros1):
    rows, ending = [], ".bag" * ros1
    for frame in frames_of(simulated(colour=colour)):
        data = cv2.imencode(".jpg", frame.image, [cv2.IMWRITE_JPEG_QUALITY, 60])[1].ravel()
        message = serialized(COMPRESSED_IMAGE, frame.t, format=description, data=data, ros1=ros1)
        rows.append(("/cam/compressed", COMPRESSED_IMAGE, HOST + frame.t, message))
    source = write_bag(tmp_path / f"in{ending}", rows, ros1=ros1)
    evfi("interpolate", source, "-o", f"out{ending}")
    got = [data for _, data in played(tmp_path / f"out{ending}")[1]["/cam/compressed"]]
    assert got[::4] == [row[3] for row in rows]
    assert all(description.encode() in data and 0.5 < len(data) / len(got[0]) < 1.2 for data in got)
    for frame, made in zip(frames_of(read(f"out{ending}")), Interpolator().run(read(source)), strict=True):
        assert np.abs(frame.image - made.image.astype(int)).mean() < 8


def test_a_compressed_bag_is_unpacked_once_and_tidied_away(evfi, tmp_path, monkeypatch):
    source = robot_bag(tmp_path / "in", robot_rows(), mcap=True, packed=True)
    (tmp_path / "tmp").mkdir()
    opened, plain_open = [], Path.open
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(Path, "open", lambda path, *a, **k: opened.append(path.suffix) or plain_open(path, *a, **k))
    evfi("interpolate", source, "-o", "out")
    assert opened.count(".zstd") == 1
    assert not list((tmp_path / "tmp").iterdir())


def test_a_compressed_bag_whose_recorder_was_killed_is_read(tmp_path):
    rows = robot_rows()
    (tmp_path / "in").mkdir()
    first, last = (write_bag(tmp_path / name, part) for name, part in (("a", rows[:40]), ("b", rows[40:])))
    (tmp_path / "in/in_0.db3.zstd").write_bytes(zstandard.compress((first / "a.db3").read_bytes()))
    (last / "b.db3").rename(tmp_path / "in/in_1.db3")
    assert len(frames_of(read(tmp_path / "in"))) == COUNT
    (tmp_path / "in/metadata.yaml").touch()
    assert len(frames_of(read(tmp_path / "in"))) == COUNT


@pytest.mark.parametrize("fault", ["zero", "first zero", "loop"])
def test_frames_with_no_record_times_play_on_past_a_wrong_stamp(evfi, tmp_path, fault):
    stamps = [FAULTS[fault](index, HOST + index * STEP) for index in range(COUNT)]
    np.savez("in.npz", frames=[frame.image for frame in frames_of(simulated(COUNT, SIZE))], frame_t=stamps)
    for output in ("out.mp4", "out.mcap"):
        evfi("interpolate", "in.npz", "-o", output)
    recorded = [t for t, _ in played(tmp_path / "out.mcap")[1]["/camera/image_raw"]]
    for times in (recorded, [frame.t for frame in read_video(tmp_path / "out.mp4")]):
        assert set(np.diff(times)) <= {STEP // 4, STEP}
