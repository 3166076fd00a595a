import json

import cv2
import h5py
import numpy as np
import pytest
import yaml

from evfi_ros import Events, EvfiError, Frame, Interpolator
from evfi_ros.align.calibration_files import CalibrationFile

from support import calibrations
from support.calibrations import pose

SIZE = (64, 48)
EVENTS = ([50.0, 52.0, 31.0, 24.0], SIZE, pose((0.1, 0.2, -0.1), (0.1, 0, 0.02)))
FRAMES = ([60.0, 61.0, 30.0, 22.0], SIZE, pose((0.12, 0.17, -0.06), (0.05, 0.01, 0)))
OTHER = ([70.0, 70.0, 32.0, 24.0], SIZE, pose((0, 0, 0), (-0.3, 0, 0)))
# Points 2 m in front of the event camera, in the rig's frame.
POINTS = np.linalg.inv(EVENTS[2]) @ np.array([[-0.5, 0, 0.6], [0.3, 0, -0.4], [2, 2, 2], [1, 1, 1]])


def seen_by(camera):
    (fx, fy, cx, cy), (x, y, z, _) = camera[0], camera[2] @ POINTS
    return np.c_[fx * x / z + cx, fy * y / z + cy]


def opened(tmp_path, fields, *cameras):
    (tmp_path / "rig.yaml").write_text(yaml.safe_dump(fields))
    return CalibrationFile(str(tmp_path / "rig.yaml"), 2, *cameras).for_sizes(SIZE, SIZE)


def assert_maps(calibration, wanted):
    np.testing.assert_allclose(calibration.frame_pixels(seen_by(EVENTS)), wanted, atol=1e-4)
    np.testing.assert_allclose(calibration.event_pixels(wanted), seen_by(EVENTS), atol=1e-4)


def test_cameras_of_one_size_are_chosen_by_name(tmp_path):
    chain = calibrations.camchain(FRAMES, OTHER, EVENTS)
    with pytest.raises(EvfiError, match="set event_camera to cam0 or cam1 or cam2, and frame_camera to cam"):
        opened(tmp_path, chain)
    with pytest.raises(EvfiError, match=r"has no frame_camera left; its cameras are cam0 \(64x48\), cam1"):
        opened(tmp_path, chain, "cam2", "left")
    assert_maps(opened(tmp_path, chain, "cam2", "cam0"), seen_by(FRAMES))
    assert_maps(opened(tmp_path, calibrations.camchain(FRAMES, EVENTS), "cam1"), seen_by(FRAMES))


def test_kalibrs_time_shifts_reach_the_stream(tmp_path):
    chain = calibrations.camchain(FRAMES, EVENTS)
    chain["cam0"]["timeshift_cam_imu"], chain["cam1"]["timeshift_cam_imu"] = 0.001, -0.004
    assert opened(tmp_path, chain, "cam1").time_offset == pytest.approx(-0.005)
    stream = Interpolator(calibration=tmp_path / "rig.yaml", event_camera="cam1", auto_align=False)
    stream.push(Events([0], [1], [1], [1]))
    stream.push(Frame(0, np.zeros(SIZE[::-1], np.uint8)))
    assert stream.alignment.total_offset == -5_000_000


def test_flip_is_honoured_and_other_such_keys_are_refused(tmp_path):
    chain = calibrations.camchain(FRAMES, EVENTS)
    chain["cam0"]["flip"] = True
    assert_maps(opened(tmp_path, chain, "cam1", "cam0"), seen_by(FRAMES) * [-1, 1] + [SIZE[0] - 1, 0])
    assert_maps(opened(tmp_path, chain, "cam1", "cam0_flipped"), seen_by(FRAMES))
    with pytest.raises(EvfiError, match="frame_camera to cam0 or cam0_flipped"):
        opened(tmp_path, chain, "cam1")
    chain["cam1"]["rotate"] = 90
    with pytest.raises(EvfiError, match="cam1: rotate would move its pixels"):
        opened(tmp_path, chain, "cam1", "cam0")


def test_dsecs_rectified_camera(tmp_path):
    fields = calibrations.dsec(EVENTS, FRAMES)
    assert_maps(opened(tmp_path, fields, None, "camRect1"), seen_by(FRAMES))
    with pytest.raises(EvfiError, match="event_camera to cam0, and frame_camera to cam1 or camRect1"):
        opened(tmp_path, fields)


def test_basalts_json(tmp_path):
    fields, path = calibrations.basalt(FRAMES, OTHER, EVENTS), tmp_path / "rig.json"
    path.write_text(json.dumps(fields, indent="\t"))
    assert_maps(CalibrationFile(str(path), 2, "cam2", "cam0").for_sizes(SIZE, SIZE), seen_by(FRAMES))
    lens, terms = fields["value0"]["intrinsics"][0], {"k1": 0.02, "k2": -1e-05, "k3": 0.003, "k4": 0.0}
    lens["camera_type"], lens["intrinsics"] = "kb4", lens["intrinsics"] | terms
    path.write_text(json.dumps(fields))
    rays, matrix = (FRAMES[2] @ POINTS)[:3].T[:, None].copy(), np.array([[60.0, 0, 30], [0, 61, 22], [0, 0, 1]])
    wanted = cv2.fisheye.projectPoints(rays, np.zeros(3), np.zeros(3), matrix, np.array([*terms.values()]))[0][:, 0]
    assert_maps(CalibrationFile(str(path), 2, "cam2", "cam0").for_sizes(SIZE, SIZE), wanted)
    lens["camera_type"] = "ds"
    with pytest.raises(EvfiError, match="cam0: the model ds is not one of"):
        opened(tmp_path, fields)


def test_m3eds_own_file(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        calibrations.m3ed(file, EVENTS, FRAMES)
    assert_maps(CalibrationFile(str(tmp_path / "data.h5"), 2).for_sizes(SIZE, SIZE), seen_by(FRAMES))
