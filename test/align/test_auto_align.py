"""Clips like the hardest real ones: 30 frames at 7 a second, blurred, from a noisy sensor."""

from functools import cache

import cv2
import numpy as np
import pytest

from evfi_ros import Interpolator
from evfi_ros.align.calibration_files import CalibrationFile
from evfi_ros.align.geometry import transform
from evfi_ros.evaluation.calibration import calibrate
from evfi_ros.simulation.event_camera import EventSensor
from evfi_ros.simulation.frame_camera import FrameSensor
from evfi_ros.simulation.rig import Rig
from evfi_ros.simulation.showcase import showcase_scene
from evfi_ros.stream.settings import Settings

from support.clips import MS, events_of, moved, rebuilt_psnr, save, similarity

SIZE = (240, 180)


@cache
def clip(shake=3.0, objects=1):
    scene = showcase_scene(SIZE, 5, speed=0.4, shake=shake, objects=objects)
    sensors = (
        EventSensor(bandwidth=300, noise_rate=1, mismatch=0.2),
        FrameSensor(exposure=0.06, gamma=1, gain=1.5, frame_noise=2),
    )
    return list(Rig(scene, *sensors, np.random.default_rng(0)).record(7, 30))


def second_half(items, **settings):
    return np.mean(rebuilt_psnr(items, **settings)[7:])


@cache
def aligned_score():
    return second_half(clip())


@cache
def own_offset():
    """The simulated sensor is itself late: by its bandwidth, and by the change that it takes to fire."""
    return calibrate(clip(), Settings()).calibration.time_offset


def test_it_costs_nothing_on_an_aligned_clip():
    assert np.mean(rebuilt_psnr(clip())) > np.mean(rebuilt_psnr(clip(), auto_align=False)) - 0.1


@pytest.mark.parametrize("lag", [-30, -11, 30])
def test_a_lag_is_taken_out(lag):
    assert second_half(moved(clip(), np.eye(3), SIZE, lag=lag * MS)) > aligned_score() - 0.5


@pytest.mark.parametrize(
    ("size", "placement", "lag", "inverted"),
    [
        (SIZE, {"mirrored": True, "degrees": 0.5}, 30, False),
        ((504, 390), {"scale": 0.5, "degrees": -3, "mirrored": True}, -30, True),
        ((360, 280), {"scale": 0.72, "degrees": 3, "shift": (4, -3)}, 10, False),
    ],
)
def test_calibrate_and_auto_align_bring_the_score_back(evfi, tmp_path, size, placement, lag, inverted):
    truth = similarity(size, SIZE, **placement)
    items = moved(clip(), truth, size, lag=lag * MS, inverted=inverted)
    evfi("calibrate", save(tmp_path / "rig.npz", items), "-o", "rig.yaml")
    found, events = CalibrationFile("rig.yaml").for_sizes(size, SIZE), events_of(items)[::50]
    points = np.c_[events.x, events.y].astype(float)
    assert np.linalg.norm(found.frame_pixels(points) - transform(truth, points), axis=1).max() < 1
    assert (found.inverted, found.time_offset) == (inverted, pytest.approx(own_offset() - lag / 1000, abs=0.001))
    assert cv2.imread("rig.png").shape[1] > 2 * SIZE[0]
    assert second_half(items, calibration="rig.yaml") > aligned_score() - 0.5
    assert second_half(items) > aligned_score() - 1


def test_too_little_motion_changes_nothing_and_says_so(evfi, tmp_path):
    items = moved(clip(shake=0, objects=0), similarity((120, 90), SIZE, scale=2), (120, 90))
    assert "too little motion" in evfi("calibrate", save(tmp_path / "still.npz", items), "-o", "rig.yaml", fails=True)
    stream = Interpolator(factor=2)
    list(stream.run(items))
    assert (stream.alignment.calibration, stream.alignment.lag) == (None, 0)
    assert "too little motion" in stream.aligner.status
