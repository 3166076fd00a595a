"""Cameras that stand apart, behind different lenses."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import yaml

from evfi_ros import Events, Interpolator
from evfi_ros.align.calibration_files import CalibrationFile, to_text
from evfi_ros.align.geometry import Calibration, Lens, Parallax, View
from evfi_ros.align.matches import Matches
from evfi_ros.align.pixel_map import PixelMap
from evfi_ros.align.rig_fit import fit_matches
from evfi_ros.evaluation.calibration import calibrate
from evfi_ros.evaluation.metrics import psnr
from evfi_ros.recordings.bag_sink import BagSink
from evfi_ros.recordings.bag_storage import BagStorage, Topic
from evfi_ros.recordings.base import merged
from evfi_ros.recordings.camera_info import CAMERA_INFO
from evfi_ros.simulation.event_camera import EventSensor
from evfi_ros.simulation.frame_camera import FrameSensor
from evfi_ros.simulation.rig import Rig
from evfi_ros.simulation.showcase import showcase_scene
from evfi_ros.stream.settings import Settings

from support.calibrations import camera_info
from support.clips import MS, events_of, frames_of, save

SIZE, FOCAL, FRAMES = (240, 180), 200, 21
MATRIX = np.array([[FOCAL, 0, 119.5], [0, FOCAL, 89.5], [0, 0, 1]])
WIDE = Lens(MATRIX, np.array([-0.25, 0.05, 0, 0]))


@cache
def filmed(baseline=(0, 0), *, lens=False):
    """A backdrop at 4 m and a box at 0.8 m. The event camera stands that many centimetres right and down."""
    scene = showcase_scene(SIZE, speed=2.5, shake=1.5, objects=1)
    scene.looks[1]["half_width"] = scene.looks[1]["half_height"] = 45
    scene.paths.swing[:, 1], scene.paths.start[1] = 0.3 * scene.paths.swing[:, 1], scene.paths.start[0]
    start = scene.paths.start.copy()
    start[:, :2] -= np.outer([1 / 4, 1 / 0.8], baseline) * FOCAL / 100
    cameras = (scene, replace(scene, paths=replace(scene.paths, start=start)))
    camera, sensor = (Rig(each, EventSensor(), FrameSensor(), np.random.default_rng(0)) for each in cameras)
    events = events_of(list(sensor.record(25, FRAMES)))
    if lens:
        events = PixelMap(Calibration(np.eye(3), frame_lens=WIDE), SIZE, View.of(SIZE))(events)
    return camera, list(
        merged(map(camera.frame, range(0, FRAMES * 40 * MS, 40 * MS)), iter([replace(events, size=SIZE)]))
    )


def camchain(folder, baseline):
    camera = {"camera_model": "pinhole", "intrinsics": [FOCAL, FOCAL, 119.5, 89.5], "resolution": list(SIZE)}
    camera |= {"distortion_model": "radtan", "distortion_coeffs": [0, 0, 0, 0]}
    move = np.eye(4)
    move[:2, 3] = np.divide(baseline, -100)
    chain = {
        "cam0": camera | {"rostopic": "/image"},
        "cam1": camera | {"rostopic": "/events", "T_cn_cnm1": move.tolist()},
    }
    (folder / "chain.yaml").write_text(yaml.safe_dump(chain))
    return folder / "chain.yaml"


def score(camera, items, **settings):
    made = [frame for frame in Interpolator(factor=2, **settings).run(items) if frame.synthesized]
    return np.mean([psnr(frame.image, camera.frame(frame.t)) for frame in made[-8:]])


@cache
def most_of_the_gain(mode="interpolate"):
    """Return a score that is well over halfway from no events to events on the frames' own pixels."""
    camera, items = filmed()
    return 0.45 * score(camera, frames_of(items), mode=mode) + 0.55 * score(camera, items, mode=mode)


@pytest.mark.parametrize(
    ("baseline", "mode"), [((5, 0), "interpolate"), ((5, 0), "predict"), ((-7, 0), "interpolate"), ((0, 4), "predict")]
)
def test_events_are_found_along_a_known_baseline(tmp_path, baseline, mode):
    assert score(*filmed(baseline), mode=mode, calibration=camchain(tmp_path, baseline)) > most_of_the_gain(mode)


def test_scene_distance_is_only_a_guess(tmp_path):
    assert score(*filmed((5, 0)), calibration=camchain(tmp_path, (5, 0)), scene_distance=0.8) > most_of_the_gain()


def test_a_homography_that_is_slightly_off_is_corrected(tmp_path):
    (tmp_path / "h.txt").write_text("1.012 0 0.5  0 1.012 -3  0 0 1")
    assert score(*filmed(), calibration=tmp_path / "h.txt", auto_align=False) > most_of_the_gain()


def test_the_expected_error_is_raised_where_only_the_frame_camera_sees(tmp_path):
    stream = Interpolator(factor=2, confidence=True, calibration=camchain(tmp_path, (-7, 0)))
    assert list(stream.run(filmed((-7, 0))[1]))[-2].confidence[:, -3:].min() > 0.02 * 255


def test_a_still_scenes_noise_moves_no_events(tmp_path):
    rng, picture = np.random.default_rng(0), frames_of(filmed()[1])[0]
    noise = Events(np.arange(3000) * 40_000, *(rng.integers(top, size=3000) for top in (*SIZE, 2)))
    stream = Interpolator(calibration=camchain(tmp_path, (5, 0)))
    for item in (picture, noise, replace(picture, t=40 * MS)):
        stream.push(item)
    assert stream.shutter.local_maps(*stream.ordering.keyframes[-2:]).at() is stream.alignment.pixel_map


def test_shifted_events_keep_their_weight_and_those_that_leave_the_picture_go():
    pixel_map = PixelMap(Calibration(np.diag([0.5, 0.5, 1])), (16, 16), View.of((8, 8)))
    y, x = np.divmod(np.arange(256), 16)
    pixel_map.note_fired(events := Events(np.arange(256), x, y, np.ones(256, int)))
    plain, moved = (
        pixel_map(events),
        pixel_map.shifted(there := np.full((4, 4, 2), (3, 0), np.float32), -2 * there, 4)(events),
    )
    assert sorted(zip(moved.x - 3, moved.y, strict=True)) == sorted(
        zip(plain.x[plain.x < 5], plain.y[plain.x < 5], strict=True)
    )


@pytest.mark.parametrize(("baseline", "lens"), [((0, 0), True), ((5, 0), False), ((4, 0), True)])
def test_calibrate_finds_the_lens_and_the_baseline(evfi, tmp_path, baseline, lens):
    camera, items = filmed(baseline, lens=lens)
    shown = evfi("calibrate", save(tmp_path / "rig.npz", items), "-o", "rig.yaml")
    found = CalibrationFile("rig.yaml").for_sizes(SIZE, SIZE)
    assert "dB over no events" in shown
    assert (found.has_lenses, found.parallax is not None) == (lens, any(baseline))
    assert not found.parallax or abs(found.parallax.baseline[1] / found.parallax.baseline[0]) < 0.1
    assert abs(found.time_offset) < 0.003
    assert score(camera, items, calibration="rig.yaml") > most_of_the_gain()


def test_auto_align_alone_copes_with_a_lens_and_a_baseline():
    camera, items = filmed((4, 0), lens=True)
    assert score(camera, items) > score(camera, frames_of(items)) + 2


def test_calibrate_starts_from_a_given_file_and_keeps_its_baseline(evfi, tmp_path):
    evfi(
        "calibrate",
        save(tmp_path / "rig.npz", filmed()[1]),
        "-o",
        "rig.yaml",
        "--calibration",
        camchain(tmp_path, (0, 4)),
    )
    baseline = CalibrationFile("rig.yaml").for_sizes(SIZE, SIZE).parallax.baseline
    assert baseline[0] == 0 != baseline[1]


def with_camera_info(path, items, distortions):
    """Write a bag that has a camera_info in each of these namespaces."""
    storage = BagStorage(save(path.with_name("plain.mcap"), items), print)
    sink = BagSink(path, from_ros1=False, mcap=True)
    for camera, coefficients in distortions.items():
        info = camera_info(sink.store, SIZE, MATRIX, coefficients)
        sink.put(Topic(f"/{camera}/camera_info", CAMERA_INFO), 0, sink.store.serialize_cdr(info, CAMERA_INFO))
    for message in storage.messages(storage.topics, 0, storage.end):
        sink.copy(*message)
    sink.finish()
    sink.close()
    return path


@pytest.mark.parametrize("rectified", [False, True])
def test_calibrate_keeps_the_lenses_of_a_bags_camera_info_if_they_fit(evfi, tmp_path, rectified):
    """`filmed` bends the events, so theirs is the wide lens."""
    distortions = {"event_camera": WIDE.coefficients, "camera": [-0.3 if rectified else 1e-3, 0, 0, 0]}
    shown = evfi("calibrate", with_camera_info(tmp_path / "bag", filmed(lens=True)[1], distortions), "-o", "rig.yaml")
    found = CalibrationFile("rig.yaml").for_sizes(SIZE, SIZE)
    assert f"from the event {'' if rectified else 'and frame '}camera's camera_info" in shown
    assert found.event_lens.coefficients[0] == WIDE.coefficients[0]
    assert abs(found.frame_lens.coefficients[0] if found.frame_lens else 0) < 0.05


def test_a_known_frame_lens_is_kept():
    straight = Lens(MATRIX, np.array([1e-3, 0, 0, 0]))
    found = calibrate(filmed(lens=True)[1], Settings(), lambda *_: (None, straight)).calibration
    assert found.frame_lens is straight
    assert found.event_lens.coefficients[0] < -0.1


def test_a_lag_does_not_pass_for_depth():
    items = filmed((5, 0))[1]
    late = replace(events := events_of(items), t=events.t + 28 * MS, size=SIZE)
    found = calibrate(merged(iter(frames_of(items)), iter([late])), Settings()).calibration
    assert found.time_offset == pytest.approx(-0.028, abs=0.002)


def test_a_large_near_object_does_not_bend_the_fit_across_the_baseline():
    """As many matches on a near board as on the wall beside it, through a wide lens."""
    rng = np.random.default_rng(0)
    points = rng.uniform(0, SIZE, (500, 2))
    seen = WIDE.distort(points + np.outer(abs(points[:, 0] - 145) < 60, (9, 0))) + rng.normal(0, 0.4, points.shape)
    found = fit_matches(Matches(points, seen, len(points)), Calibration(np.eye(3)), (SIZE, SIZE))
    assert np.abs(found.frame_pixels(points) - seen)[:, 1].mean() < 0.4


def test_a_baseline_counts_beside_an_identity_homography(tmp_path):
    (path := tmp_path / "rig.yaml").write_text(to_text(Calibration(np.eye(3), parallax=Parallax(np.eye(3)[0], 0, 20))))
    assert score(*filmed((5, 0)), calibration=path, auto_align=False) > most_of_the_gain()


def test_calibrate_writes_nothing_that_does_not_help(evfi, tmp_path):
    """The events are right in the intervals that are fitted, and bunched in those that check the fit."""
    items = filmed()[1]
    events = events_of(items)
    phase = events.t % (200 * MS)
    events = replace(events, t=events.t + np.where(phase >= 120 * MS, 200 * MS - 1 - phase, 0))
    spoiled = save(tmp_path / "rig.npz", list(merged(iter(frames_of(items)), iter([events]))))
    assert "record a few seconds" in evfi("calibrate", spoiled, "-o", "rig.yaml", fails=True)
    assert not Path("rig.yaml").exists()


def test_the_file_keeps_the_shutter_and_the_baseline(tmp_path):
    parallax = Parallax(np.array([1, 0.1, 0]), -5, 20)
    (path := tmp_path / "rig.yaml").write_text(
        to_text(Calibration(np.eye(3), exposure=0.01, readout=-0.02, parallax=parallax))
    )
    found = CalibrationFile(str(path)).for_sizes(None, SIZE)
    assert (found.exposure, found.readout, found.parallax.farthest, found.parallax.nearest) == (0.01, -0.02, -5, 20)
    stream = Interpolator(calibration=path)
    list(stream.run(filmed()[1][:8]))
    assert stream.shutter.figures()["readout"] == -0.02
