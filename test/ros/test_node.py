import array
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
from event_camera_msgs.msg import EventPacket
from geometry_msgs.msg import PolygonStamped
from rcl_interfaces.srv import DescribeParameters, GetParameters
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, LaserScan
from std_msgs.msg import String

from evfi_ros import Events, Frame, Interpolator, read
from evfi_ros.events.messages import compile_decoders
from evfi_ros.ros.receiver import Receiver
from evfi_ros.stream.warm_up import warm_up

from support import event_files
from support.clips import MS, assert_same_frames, blurring_rig, events_of, frames_of, simulated
from support.ros import BEST_EFFORT, PATIENT, image_message, stamp_of, until


def closed(items):
    """Add one event at the last frame, so that the node knows that its interval is complete."""
    return [*items, Events([frames_of(items)[-1].t], [0], [0], [1])]


def test_a_real_recording_gives_the_offline_pixels(peer, shared):
    path = shared / "recordings/davis346.aedat4"
    offline = list((stream := Interpolator(auto_align=False)).run(read(path)))
    # A node that has to compile its kernels takes more memory.
    compile_decoders()
    warm_up(stream.renderer)
    frames, infos = peer.collect_frames(), peer.collect(CameraInfo, "interpolated/camera_info")
    node = peer.run("evfi_node", auto_align=False, **PATIENT)
    peer.report()
    peer.run("evfi_player", recording=path)
    until(lambda: len(frames) == len(infos) == 233)
    assert_same_frames(frames, offline)
    assert [stamp_of(info) for info in infos] == [frame.t for frame in frames]
    assert psutil.Process(node.pid).memory_info().rss < 500e6


def test_the_shipped_evfia_gives_the_offline_pixels(peer):
    items, frames = closed(simulated(4)), peer.collect_frames()
    node = peer.run("evfi_node", model="evfia", factor=3, auto_align=False, **PATIENT)
    peer.camera()
    peer.send(items)
    # The last interval waits for a further keyframe.
    until(lambda: len(frames) >= 6)
    assert_same_frames(frames[:6], list(Interpolator(model="evfia", factor=3, auto_align=False).run(items))[:6])
    assert "not the paper's" in node.log.read_text()


def test_large_colour_keyframes_all_get_through(peer):
    stamps = []
    peer.node.create_subscription(
        Image, "interpolated/image_raw", lambda data: stamps.append(data[4:12]), 100, raw=True
    )
    peer.run("evfi_node", factor=1)
    peer.camera()
    message = image_message(0, np.random.default_rng(0).integers(256, size=(1080, 1440, 3), dtype=np.uint8), "rgb8")
    for index in range(45):
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(index * 33 * MS, 10**9)
        peer.images.publish(message)
        time.sleep(0.033)
    until(lambda: len(set(stamps)) == 45)


def test_the_header_encoding_and_camera_info_are_kept(peer):
    images, infos = peer.collect(Image, "interpolated/image_raw"), peer.collect(CameraInfo, "interpolated/camera_info")
    peer.run("evfi_node", crop="16,8,64,48", scale=0.5)
    peer.camera()
    peer.infos.publish(CameraInfo(width=96, height=64, k=[100.0, 0, 47.5, 0, 100, 31.5, 0, 0, 1], d=[0.1] * 5))
    time.sleep(0.3)
    items = simulated(colour=True)
    peer.send(
        closed([replace(x, image=x.image[..., ::-1]) if isinstance(x, Frame) else x for x in items]), encoding="bgr8"
    )
    until(lambda: len(images) == len(infos) == 17)
    assert {(x.encoding, x.header.frame_id, x.width, x.height) for x in images} == {("bgr8", "optical", 32, 24)}
    assert [x.header for x in infos] == [x.header for x in images]
    wanted = cv2.resize(items[0].image[8:56, 16:80, ::-1], (32, 24), interpolation=cv2.INTER_AREA)
    assert bytes(images[0].data) == wanted.tobytes()
    assert (infos[5].width, infos[5].height, list(infos[5].d)) == (32, 24, [0.1] * 5)
    assert list(infos[5].k) == [50, 0, 15.5, 0, 50, 11.5, 0, 0, 1]


def test_it_finds_other_message_types_and_qos(peer):
    dvs = pytest.importorskip("other_maker_msgs.msg")
    frames = peer.collect_frames()
    peer.run("evfi_node", **PATIENT)
    peer.camera(images=CompressedImage, events=dvs.EventArray, image_qos=BEST_EFFORT)
    items = closed(simulated(3))
    for item in items:
        if isinstance(item, Frame):
            message = CompressedImage(
                format="mono8; png compressed ", data=array.array("B", cv2.imencode(".png", item.image)[1])
            )
            message.header.stamp.nanosec = item.t
            peer.images.publish(message)
        else:
            message = dvs.EventArray(width=96, height=64)
            for t, x, y, p in zip(*(column.tolist() for column in item.columns), strict=True):
                message.events.append(dvs.Event(x=x, y=y, polarity=bool(p)))
                message.events[-1].ts.nanosec = t
            peer.events.publish(message)
    until(lambda: len(frames) == 9)
    assert_same_frames(frames, list(Interpolator().run(items)))


def test_a_still_scene_and_broken_messages_do_not_stop_it(peer):
    frames = peer.collect_frames()
    node = peer.run("evfi_node")
    peer.camera()
    picture = simulated()[0].image
    for _ in range(20):
        peer.events.publish(EventPacket(width=96, height=64, encoding="evt9"))
        peer.images.publish(Image(width=60000, height=60000, encoding="mono8"))
    peer.send([Frame(index * 40 * MS, picture) for index in range(4)])
    until(lambda: len(frames) == 13)
    assert all(np.array_equal(frame.image, picture) for frame in frames)
    assert peer.report()[1]["broken_messages"] == "40"
    assert node.log.read_text().count("broken messages so far") == 1


def test_lifecycle_and_parameters(peer):
    frames = peer.collect_frames()
    peer.run("evfi_node", autostart=False)
    assert peer.state() == "unconfigured"
    assert peer.transition("configure")
    assert peer.transition("activate")
    assert peer.set("factor", 2).successful
    assert not peer.set("mode", "predict").successful
    assert "factor" in peer.set("factor", "many").reason
    described = peer.call(DescribeParameters, "describe_parameters", names=["factor", "backend"]).descriptors
    assert (described[0].integer_range[0].to_value, described[1].read_only) == (128, True)
    peer.camera()
    peer.send(closed(simulated()))
    until(lambda: len(frames) == 9)

    assert peer.transition("deactivate")
    until(lambda: not peer.images.get_subscription_count())
    assert peer.transition("cleanup")
    assert peer.set("rate", 200).successful
    assert peer.transition("configure")
    assert peer.transition("activate")
    until(lambda: peer.images.get_subscription_count() and peer.events.get_subscription_count())
    time.sleep(0.7)
    peer.send(closed(simulated()))
    until(lambda: len(frames) == 9 + 33)
    assert peer.set("factor", 2).successful
    assert peer.call(GetParameters, "get_parameters", names=["rate"]).values[0].double_value == 0
    assert peer.transition("shutdown")
    assert peer.state() == "finalized"


def test_a_looping_bag_under_simulated_time_starts_again(peer):
    frames = peer.collect_frames()
    peer.run("evfi_node", use_sim_time=True, auto_align=False, **PATIENT)
    peer.camera()
    items = closed(simulated(8))
    for loop in (1, 2):
        peer.send(items)
        until(lambda loop=loop: len(frames) == 29 * loop)
    assert_same_frames(frames[29:], frames[:29])
    assert peer.report()[1]["restarts"] == "1"


def test_predictions_and_their_confidence_come_before_the_next_keyframe(peer):
    frames, confidences = peer.collect_frames(), peer.collect(Image, "interpolated/confidence")
    peer.run("evfi_node", mode="predict", **PATIENT)
    peer.camera()
    peer.send(simulated(3)[:-1])
    until(lambda: len(frames) == len(confidences) == 5)
    assert [frame.t // MS for frame in frames] == [0, 40, 50, 60, 70]
    assert (confidences[-1].encoding, stamp_of(confidences[-1])) == ("32FC1", 70 * MS)
    assert np.frombuffer(confidences[-1].data, np.float32).min() > 0


def test_the_preview_shows_camera_events_and_output(peer):
    frames, previews = peer.collect_frames(), peer.collect_frames("interpolated/preview")
    peer.run("evfi_node")
    peer.camera()
    peer.send(closed(simulated(2)))
    until(lambda: len(frames) == len(previews) == 5)
    picture = previews[2].image[-64:, :, 0]
    np.testing.assert_array_equal(picture[:, :96], frames[0].image)
    np.testing.assert_array_equal(picture[:, -96:], frames[2].image)
    assert picture[:, 100:196].std() > 0


def test_diagnostics_name_the_topics_that_would_fit(peer):
    peer.run("evfi_node")
    peer.node.create_publisher(Image, "/camera/color", 1)
    peer.node.create_publisher(String, "/events", 1)
    summary = until(lambda: "/camera/color" in (text := peer.report()[0]) and "String" in text and text)
    assert "/image_raw has no publisher; remap image_raw to /camera/color" in summary
    assert "/events has the type std_msgs/msg/String" in summary


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"factor": 500}, "factor must be from 1 to 128"),
        ({"weights": "absent.pth"}, "absent.pth: no such weights file"),
    ],
)
def test_a_bad_parameter_ends_it_with_one_line(peer, parameters, cause):
    node = peer.run("evfi_node", code=1, **parameters)
    node.wait(60)
    assert cause in node.log.read_text()


def test_late_scans_each_get_a_frame_at_their_stamp(peer):
    frames = peer.collect_frames("interpolated/synced/image_raw")
    infos = peer.collect(CameraInfo, "interpolated/synced/camera_info")
    peer.run("evfi_node", sync_topic="/scan", auto_align=False, **PATIENT)
    until(lambda: "/scan has no publisher" in peer.report()[0])
    scans = peer.node.create_publisher(LaserScan, "/scan", BEST_EFFORT)
    until(scans.get_subscription_count)
    peer.camera()
    items, stamps, offline = closed(simulated(14)), [51_234_567, 120 * MS, 333_333_333], Interpolator(auto_align=False)
    peer.send(items)
    for t in stamps:
        offline.request(t)
        scans.publish(LaserScan(header=image_message(t, items[0].image).header))
    until(lambda: len(frames) == len(infos) == 3)
    assert_same_frames(frames, [frame for frame in offline.run(items) if frame.t in stamps])
    assert peer.report()[1]["synced_frames"] == "3"

    def told():
        scans.publish(LaserScan(header=image_message(100_520 * MS, items[0].image).header))
        return "stamps are +100.00 s from the newest frame" in peer.report()[0]

    until(told)


def test_it_grades_itself(peer):
    peer.run("evfi_node", grade_every=0.001)
    peer.camera()
    peer.send(closed(simulated(14)))
    values = until(lambda: (values := peer.report()[1])["psnr_db"] != "nan" and values)
    assert float(values["psnr_db"]) > float(values["hold_psnr_db"]) + 3


def test_the_example_tracker_follows_corners(peer):
    pytest.importorskip("cv_bridge")
    features = peer.collect(PolygonStamped, "features")
    peer.run(Path(__file__).parents[2] / "examples/track_features.py")
    peer.run("evfi_node")
    until(lambda: peer.node.count_subscribers("interpolated/confidence"))
    peer.camera()
    peer.send(closed(simulated()))
    until(lambda: len(features) == 17)
    assert [stamp_of(message) for message in features] == list(range(0, 161 * MS, 10 * MS))
    assert all(len(message.polygon.points) > 5 for message in features)


def test_a_first_start_passes_keyframes_and_says_that_it_compiles(peer, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "no kernels yet"))
    frames = peer.collect_frames()
    peer.run("evfi_node")
    images = peer.node.create_publisher(Image, "image_raw", 100)
    assert "at a first start compiled" in peer.report()[0]
    for index in range(10):
        images.publish(image_message(index * 40 * MS, simulated()[0].image))
        time.sleep(0.04)
    until(lambda: frames and frames[-1].t == 360 * MS)
    assert "at a first start compiled" in peer.report()[0]


def test_a_transition_that_fails_is_logged(peer, tmp_path):
    (script := tmp_path / "node.py").write_text(
        "from evfi_ros.ros import main, worker\nworker.Worker.start = lambda _: 1 / 0\nmain.node()"
    )
    node = peer.run(script, autostart=False)
    assert peer.transition("configure")
    assert not peer.transition("activate")
    assert "ZeroDivisionError" in node.log.read_text()


def test_an_error_on_a_topics_thread_is_reported_and_the_topic_goes_on(peer):
    taken, errors = [], []
    receiver = Receiver(peer.node, String, "words", 10, lambda data, _: taken.append(1 / len(errors)), errors.append)
    words = peer.node.create_publisher(String, "words", 10)
    until(lambda: words.publish(String()) or taken)
    receiver.close()
    assert [type(error) for error in errors] == [ZeroDivisionError]


def test_the_player_joins_pictures_and_an_event_file(peer, tmp_path):
    items = closed([replace(item, t=item.t // 1000 * 1000) for item in simulated(3)])
    for frame in frames_of(items):
        cv2.imwrite(str(tmp_path / f"{frame.t}.png"), frame.image)
    events = event_files.raw(tmp_path / "a.raw", events_of(items), (96, 64))
    frames = peer.collect_frames()
    peer.run("evfi_node", auto_align=False, **PATIENT)
    peer.report()
    peer.run("evfi_player", recording=tmp_path, events=events)
    until(lambda: len(frames) == 9)
    assert_same_frames(frames, list(Interpolator(auto_align=False).run(items)))


def test_deblur_is_switched_on_while_the_node_runs(peer):
    frames, items = peer.collect_frames(), list(blurring_rig(0.03, 0.01).record(25, 26))
    peer.run("evfi_node", factor=2, **PATIENT)
    peer.camera()
    peer.send(items[:18], size=(160, 120))
    until(lambda: "deblur takes that out" in peer.report()[1]["blur"])
    assert float(peer.report()[1]["exposure_ms"]) == pytest.approx(30, abs=6)
    assert peer.set("deblur", True)
    for start in range(18, len(items), 4):
        peer.send(items[start : start + 4], size=(160, 120))
        time.sleep(0.3)
    until(lambda: frames[-1].t >= 960 * MS)
    camera = {frame.t: frame.image for frame in frames_of(items)}
    is_unchanged = [np.array_equal(frame.image, camera[frame.t]) for frame in frames if frame.t in camera]
    assert is_unchanged[:8] + is_unchanged[-1:] == [True] * 8 + [False]
