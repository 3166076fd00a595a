import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from evfi_ros import Frame, Interpolator, read
from evfi_ros.events.messages import EVENT_PACKET
from evfi_ros.recordings.bag_storage import BagStorage
from evfi_ros.recordings.camera_info import CAMERA_INFO
from evfi_ros.recordings.image_messages import IMAGE
from evfi_ros.recordings.video import read_video

from support.clips import MS, assert_same_frames, blurring_rig, events_of, frames_of, save, simulated
from support.wire import STORES, camera_info, evt3_words, image, packet, serialized, write_bag

HOST = 1_700_000_000 * 10**9


def rig_bag(path, *, ros1=False, mcap=False, cameras=("/cam",), scans=()):
    """A frame camera on the host's clock, an EVT3 sensor on its own, and a topic of another kind."""
    rows = []
    for index, item in enumerate(simulated()):
        if isinstance(item, Frame):
            t = HOST + item.t
            rows += [(f"{name}/image_raw", IMAGE, t + MS, image(t, item.image, "mono8", ros1=ros1)) for name in cameras]
            rows.append(("/cam/camera_info", CAMERA_INFO, t + MS, camera_info(t, (96, 64), ros1=ros1)))
            point = STORES[ros1].types["geometry_msgs/msg/Point"](index, 0, 0)
            rows.append(
                (
                    "/where",
                    "geometry_msgs/msg/PointStamped",
                    t + MS,
                    serialized("geometry_msgs/msg/PointStamped", t, point=point, ros1=ros1),
                )
            )
        else:
            data = packet(
                evt3_words(item), seq=index // 2, stamp=HOST + int(item.t[0]) // 1000 * 1000, size=(96, 64), ros1=ros1
            )
            rows.append(("/events", EVENT_PACKET, HOST + int(item.t[-1]), data))
    for t in scans:
        data = serialized("geometry_msgs/msg/PointStamped", t, point=point, ros1=ros1)
        rows.append(("/scan", "geometry_msgs/msg/PointStamped", HOST + 160 * MS, data))
    return write_bag(path, rows, ros1=ros1, mcap=mcap)


def test_a_real_recording_gets_four_times_the_frames(evfi, shared):
    evfi("interpolate", shared / "recordings/davis346.aedat4", "-o", "out.npz", "--factor", 4)
    made, given = np.load("out.npz"), np.load(shared / "recordings/davis346_aedat.npz")
    assert made["frames"].shape == (233, 260, 346)
    np.testing.assert_array_equal(made["frames"][::4], given["frames"])
    np.testing.assert_array_equal(made["frame_t"][::4], given["frame_t"])


@pytest.mark.parametrize(
    ("source", "output"),
    [("in", "out"), ("in_mcap", "out"), ("in", "out.mcap"), ("in.bag", "out"), ("in.bag", "out.bag")],
)
def test_an_interpolated_bag_can_stand_in_for_the_original(evfi, tmp_path, source, output):
    rig_bag(tmp_path / source, ros1=".bag" in source, mcap="mcap" in source)
    evfi("interpolate", source, "-o", output, "--scale", 0.5)
    assert_same_frames(frames_of(read(output)), list(Interpolator(scale=0.5).run(read(source))))
    assert len(events_of(list(read(output)))) == len(events_of(simulated()))

    storage, by_topic = BagStorage(tmp_path / output, print), {}
    store = STORES[storage.ros1]
    for topic, _, data in storage.messages(storage.topics, 0, 2**62):
        by_topic.setdefault(topic.name, []).append(
            (store.deserialize_ros1 if storage.ros1 else store.deserialize_cdr)(data, topic.type)
        )
    assert {name: len(rows) for name, rows in by_topic.items()} == {
        "/cam/image_raw": 17,
        "/cam/camera_info": 17,
        "/events": 4,
        "/where": 5,
    }
    assert [row.point.x for row in by_topic["/where"]] == [0, 2, 4, 6, 8]
    assert [row.header.stamp for row in by_topic["/cam/camera_info"]] == [
        row.header.stamp for row in by_topic["/cam/image_raw"]
    ]
    info = by_topic["/cam/camera_info"][3]
    assert (info.width, (info.K if storage.ros1 else info.k)[:3].tolist()) == (48, [50, 0, 23.5])


@pytest.mark.parametrize(("source", "output"), [("in", "out"), ("in.bag", "out.bag"), ("in", "out.npz")])
def test_each_stamp_of_another_topic_gets_a_frame(evfi, tmp_path, source, output):
    stamps = [HOST + t for t in (-9 * MS, 0, 13_000_007, 39 * MS, 121 * MS, 170 * MS)]
    rig_bag(tmp_path / source, ros1=".bag" in source, scans=stamps)
    evfi("interpolate", source, "-o", output, "--sync-topic", "scan", "--no-auto-align")
    asked = Interpolator(factor=1, auto_align=False)
    for t in stamps:
        asked.request(t)
    topic = {} if ".npz" in output else {"image_topic": "/interpolated/synced/image_raw"}
    wanted = [frame for frame in asked.run(read(source)) if frame.t in stamps]
    assert [frame.t for frame in wanted] == stamps[1:-1]
    assert_same_frames(frames_of(read(output, **topic)), wanted)
    if topic:
        assert len(frames_of(read(output, image_topic="/cam/image_raw"))) == 17


def test_a_sync_topic_that_cannot_serve_says_why(evfi, tmp_path):
    rig_bag(tmp_path / "in", scans=[5])
    for topic, cause in (("/scna", "its topics are /"), ("/scan", "not on the frames' clock")):
        assert cause in evfi("interpolate", "in", "-o", "out", "--sync-topic", topic, fails=True)


def test_separate_clocks_are_fitted_offline(tmp_path):
    stream = Interpolator(auto_align=False)
    got, wanted = list(stream.run(read(rig_bag(tmp_path / "in")))), Interpolator(auto_align=False).run(simulated())
    assert stream.ordering.clock.kind == "fitted"
    assert max(np.abs(a.image - b.image.astype(int)).mean() for a, b in zip(got, wanted, strict=True)) < 0.1


def test_several_topics_are_listed_and_one_can_be_chosen(evfi, tmp_path):
    rig_bag(tmp_path / "in", cameras=("/left", "/right"))
    assert "--image-topic with one of /left/image_raw" in evfi("interpolate", "in", "-o", "a.npz", fails=True)
    report = evfi("info", "in")
    assert "one of /left/image_raw, /right/image_raw; this report is for /left/image_raw" in report
    assert report.endswith("evfi interpolate in --image-topic /left/image_raw -o in_fast.mp4\n")
    assert "/right/image_raw" in evfi("info", "in", "--image-topic", "/rihgt")
    assert "5, 96x64 grey, 8 bit, 25.00 Hz" in evfi("info", "in", "--image-topic", "left/image_raw")


def test_video_and_pictures_keep_the_frames_and_their_times(evfi, tmp_path):
    wanted = list(Interpolator().run(read(save(tmp_path / "in.npz", simulated(size=(97, 65))))))
    evfi("interpolate", "in.npz", "-o", "out.mp4")
    evfi("interpolate", "in.npz", "-o", "frames")
    assert_same_frames(frames_of(read("frames")), wanted)
    video = list(read_video(tmp_path / "out.mp4"))
    assert [frame.t for frame in video] == [frame.t for frame in wanted]
    assert np.abs(video[7].image[:65, :97, 0] - wanted[7].image.astype(int)).mean() < 5


def test_nothing_is_overwritten_or_left_half_written(evfi, tmp_path):
    save(tmp_path / "in.npz", simulated())
    (tmp_path / "out.npz").write_text("mine")
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/cat.png").touch()
    save(tmp_path / "broken", simulated())
    (tmp_path / "broken/000003.png").write_text("no picture")
    before = set(tmp_path.rglob("*"))
    assert "out.npz: already exists" in evfi("interpolate", "in.npz", "-o", "out.npz", fails=True)
    assert "replace the input" in evfi("interpolate", "in.npz", "-o", "in.npz", "--force", fails=True)
    assert "other files" in evfi("interpolate", "in.npz", "-o", "photos", "--force", fails=True)
    for output in ("out.npz", "new.mp4", "new.mcap", "new"):
        assert "000003.png" in evfi("interpolate", "broken", "-o", output, "--force", fails=True)
    assert (set(tmp_path.rglob("*")), (tmp_path / "out.npz").read_text()) == (before, "mine")
    evfi("interpolate", "in.npz", "-o", "out.npz", "--force")
    assert len(np.load("out.npz")["frames"]) == 17


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("interpolate absent.bag -o a.npz", "absent.bag: no such file"),
        ("interpolate in.npz -o a.avi", "a.avi: name a folder, or a file that ends in"),
        ("interpolate in.npz -o a.npz --factor many", "factor"),
        ("interpolate in.npz -o a.npz --crop 0,0,500,500", "leaves the 96x64 frame"),
        ("interpolate in.npz -o a.npz --weights a.pth", "a.pth: no such weights file"),
        ("interpolate in.npz -o a.npz --start 99", "has no frames"),
        ("eval in.npz --skip 9", "too few frames"),
        ("export -o a.onnx --size 60000x60000", "outside the limit"),
        ("calibrate in.npz -o a.yaml --factor 8", "Unknown option"),
        ("eval in.npz --rate 100", "Unknown option"),
        ("export --crop 0,0,8,8", "Unknown option"),
        ("simulate -o a.npz --threshold 0", "threshold"),
    ],
)
def test_bad_input_gets_one_line(evfi, tmp_path, arguments, cause):
    save(tmp_path / "in.npz", simulated())
    assert cause in evfi(*arguments.split(), fails=True)


def test_help_lists_only_a_commands_own_flags(evfi):
    shown = evfi("calibrate", "--help")
    assert ("--time-offset" in shown, "--factor" in shown) == (True, False)


def test_one_frame_is_counted(evfi, tmp_path):
    assert "1 frames, 0 of them made" in evfi("interpolate", save(tmp_path / "in.npz", simulated()[:1]), "-o", "a.npz")


@pytest.mark.parametrize("size", [(8191, 16), (16, 8191), (8191, 48), (48, 8191), (8191, 1), (1, 8191)])
def test_very_narrow_pictures(evfi, tmp_path, size):
    rng = np.random.default_rng(0)
    np.savez(
        "in.npz",
        frames=rng.integers(256, size=(7, *size[::-1]), dtype=np.uint8),
        frame_t=np.arange(7) * 40 * MS,
        t=np.arange(2000) * 150_000,
        **{name: rng.integers(top, size=2000) for name, top in zip("xyp", (*size, 2), strict=True)},
    )
    assert "13 frames" in evfi("interpolate", "in.npz", "-o", "out.mp4", "--factor", 2)
    assert json.loads(evfi("eval", "in.npz", "--json"))["overall"]["frames"] == 3
    assert "too little motion" in evfi("calibrate", "in.npz", "-o", "a.yaml", fails=True)


def test_info_names_what_is_wrong(evfi, tmp_path):
    frames, events = frames_of(simulated(9)), events_of(simulated(9))
    np.savez(
        "in.npz",
        frames=[f.image for f in frames[:3] + frames[5:]],
        frame_t=[f.t + 60 * 10**9 for f in frames[:3] + frames[5:]],
        t=events.t,
        x=events.x,
        y=events.y,
        p=0 * events.p,
    )
    report = evfi("info", "in.npz")
    assert all(text in report for text in ("dropped in 1 places", "one polarity", "--time-offset=60.000"))
    assert "none found" in evfi("info", save(tmp_path / "good.npz", simulated()))


def test_eval_gives_json_and_pictures(evfi, tmp_path):
    save(tmp_path / "a.npz", simulated(9)), save(tmp_path / "b.npz", simulated(5, colour=True))
    report = json.loads(evfi("eval", ".", "--skip", 3, "--json", "--pictures", "sheets"))
    a, b, overall = (part["scores"] for part in (*report["sequences"].values(), report["overall"]))
    assert list(overall) == ["realtime", "hold", "blend", "flow", "integral"]
    assert overall["blend"]["psnr"] == pytest.approx((6 * a["blend"]["psnr"] + 3 * b["blend"]["psnr"]) / 9)
    frames = [frame.image.astype(float) for frame in frames_of(simulated(5, colour=True))]
    assert b["hold"]["middle_psnr"] == pytest.approx(10 * np.log10(255**2 / np.mean((frames[0] - frames[2]) ** 2)))
    assert len(list(tmp_path.glob("sheets/*/*.png"))) == 9


def test_simulate_turns_footage_into_events_that_explain_it(evfi, tmp_path):
    (tmp_path / "footage").mkdir()
    for index, frame in enumerate(frames_of(simulated(41, rate=500, colour=True))):
        cv2.imwrite(str(tmp_path / f"footage/{index}.png"), frame.image)
    assert "--source-rate" in evfi("simulate", "footage", "-o", "a", fails=True)
    assert "5 frames" in evfi("simulate", "footage", "-o", "a", "--source-rate", 500, "--rate", 50, "--exposure", 0.004)
    scores = json.loads(evfi("eval", "a", "--json"))["overall"]["scores"]
    assert scores["integral"]["psnr"] > scores["blend"]["psnr"] + 2


def test_export_writes_a_file_that_serves_as_weights(evfi):
    pytest.importorskip("torch")
    assert "check passed" in evfi("export", "-o", "a.onnx", "--check")
    assert_same_frames(list(Interpolator(weights="a.onnx").run(simulated())), list(Interpolator().run(simulated())))


def test_the_demo_needs_neither_torch_nor_ros(tmp_path):
    script = "import sys; sys.modules.update(dict.fromkeys(['torch', 'rclpy', 'skimage'])); import evfi_ros.__main__"
    arguments = "demo", "--factor", "2", "--scale", "0.5", "--duration", "0.2"
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, check=True)
    assert sum(1 for _ in read_video(tmp_path / "evfi_demo.mp4")) == 9


def test_the_example_script_runs(tmp_path):
    script = Path(__file__).parents[2] / "examples/more_frames.py"
    recording = save(tmp_path / "a.npz", simulated())
    lines = subprocess.check_output([sys.executable, script, recording], text=True).splitlines()
    assert [line.split()[2] for line in lines] == ["camera", "made", "made", "made"] * 4 + ["camera"]


def test_blur_is_named_taken_out_and_scored(evfi, tmp_path):
    items = list(blurring_rig(0.03, 0.01).record(25, 9))
    save(tmp_path / "in.npz", items)
    assert "deblur takes that out" in evfi("info", "in.npz")
    evfi("interpolate", "in.npz", "-o", "out.npz", "--deblur", "--factor", 1)
    detail = [np.abs(np.diff(frames_of(x)[4].image.astype(int))).mean() for x in (items, list(read("out.npz")))]
    assert detail[1] > 1.2 * detail[0]
    scores = json.loads(evfi("eval", "in.npz", "--task", "deblur", "--json"))["sequences"]["in.npz"]["scores"]
    assert scores["deblur"]["matches"] > scores["camera"]["matches"]
