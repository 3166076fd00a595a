from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from evfi_ros import Interpolator
from evfi_ros.evaluation.baselines import Classical
from evfi_ros.evaluation.comparison import compared
from evfi_ros.evaluation.metrics import psnr
from evfi_ros.recordings.video import read_video
from evfi_ros.simulation.gallery import PERIOD, gallery

from support.clips import MS, blurring_rig, events_of, frames_of, save, simulated


def table(shown):
    return {line[:12].strip(): [float(x) for x in line[12:].split()] for line in shown.splitlines()[1:5]}


def test_more_tags_are_found_than_by_the_camera(evfi):
    rows = table(evfi("demo", "--start", 0.4, "--duration", 0.24, "--factor", 2))
    assert [row[0] for row in rows.values()] == [6, 11, 11, 11]
    assert rows["camera"][1] + 1 < rows["evfi_ros"][1] <= rows["truth"][1] == 4
    assert rows["evfi_ros"][2] > rows["camera"][2] + 3
    picture = next(read_video(Path("evfi_demo.mp4"))).image
    truth = picture[len(picture) // 2 :, picture.shape[1] // 2 :]
    assert (np.abs(truth - np.array([0, 220, 60])).max(axis=2) < 50).sum() > 4 * 100


def test_the_scene_repeats_without_a_jump():
    np.testing.assert_allclose(*gallery().scene.paths.at(np.array([0.1, 0.1 + PERIOD])), atol=1e-9)


@pytest.mark.parametrize(
    ("flags", "count"), [((), 17), (("--mode", "predict", "--no-deblur"), 14), (("--rate", 50), 9)]
)
def test_a_recording_is_compared_without_the_truth(evfi, tmp_path, flags, count):
    shown = evfi("demo", save(tmp_path / "a.mcap", simulated()), "-o", "a.mp4", *flags)
    assert "no AprilTags" in shown
    assert "truth" not in shown
    assert [frame.size[0] for frame in read_video(tmp_path / "a.mp4")] == [3 * 96 + 8] * count


def test_bad_requests_are_named_and_leave_no_video(evfi, tmp_path):
    assert "--image-topic needs a recording" in evfi("demo", "--image-topic", "/a", fails=True)
    assert "no frames" in evfi("demo", save(tmp_path / "a.npz", simulated()), "--start", 5, fails=True)
    assert not list(tmp_path.glob("*.mp4"))


def test_the_comparison_ends_where_time_goes_back():
    frames = [replace(frame, t=frame.t + 5000 * MS) for frame in frames_of(simulated())]
    shown = list(compared(Interpolator(factor=1), [*frames, *frames_of(simulated())]))
    assert [each["camera"].t for each in shown] == [frame.t for frame in frames]


def test_the_demos_flow_beats_plain_flow():
    rig = blurring_rig(0.02, 0)
    keyframes = frames_of(items := list(rig.record(50, 8)))
    gains = []
    for frames in compared(Interpolator(factor=2, exposure=0.02), items):
        if (flow := frames["optical flow"]).synthesized:
            plain = Classical(*keyframes[flow.t // (20 * MS) :][:2], events_of(items)).flow(flow.t)
            gains.append(psnr(flow.image, truth := rig.frame(flow.t, sharp=True)) - psnr(plain, truth))
    assert np.mean(gains) > 1
