import cv2
import numpy as np
import pytest
import yaml

from evfi_ros import Events, EvfiError, Interpolator
from evfi_ros.align.calibration_files import CalibrationFile, to_text
from evfi_ros.align.geometry import Calibration, View, pixel_centres
from evfi_ros.align.pixel_map import PixelMap
from evfi_ros.evaluation.baselines import signed_sum

from support.clips import assert_same_frames, frames_of, moved, similarity, simulated

EVENT_SIZE, FRAME_SIZE = (64, 48), (96, 64)
HOMOGRAPHY = np.array([[-1.5, 0.025, 95], [0.01, 1.5, -3], [1e-5, 0, 1]])
EVENT_LENS, FRAME_LENS = ([50, 52, 31, 24], [-0.2, 0.05, 0.001, 0.002]), ([80, 81, 48, 30], [0.1, -0.02, 0.003, 0.001])
ROTATION, BASELINE = cv2.Rodrigues(np.array([0.02, -0.03, 0.04]))[0], np.array([-0.05, 0, 0])


def camera_matrix(lens):
    (fx, fy, cx, cy), _ = lens
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)


def read_text(tmp_path, text, **options):
    (tmp_path / "rig.yaml").write_bytes(text.encode())
    return CalibrationFile(str(tmp_path / "rig.yaml"), **options).for_sizes(EVENT_SIZE, FRAME_SIZE)


@pytest.mark.parametrize("scale", [0.4, 0.9, 1.3, 3])
def test_one_event_from_every_sensor_pixel_gives_one_at_every_covered_pixel(scale):
    x, y = pixel_centres(EVENT_SIZE).astype(int).T
    mapping = PixelMap(
        Calibration(similarity(EVENT_SIZE, FRAME_SIZE, scale=scale, degrees=3)), EVENT_SIZE, View.of(FRAME_SIZE)
    )
    np.testing.assert_array_equal(signed_sum(mapping(Events(0 * x, x, y, 1 + 0 * x)), FRAME_SIZE), mapping.coverage)
    assert mapping.coverage.sum() == pytest.approx(min(64 * scale, 96) * min(48 * scale, 64), rel=0.04)


@pytest.mark.parametrize(
    "text",
    [
        to_text(Calibration(HOMOGRAPHY)),
        "\ufeff" + to_text(Calibration(HOMOGRAPHY)).replace("\n", "\r\n"),
        "-1.5 0.025 95\n0.01 1.5 -3\n1e-5 0 1\n",
        "# event to frame: pixels\n-1.5,0.025,95\r\n0.01,1.5,-3\r\n1e-5,0,1",
        "My rig\n\N{MINUS SIGN}1,5;0,025;95\n0,01;1,5;-3\n1e-5;0;1",
        "[-1.5 0.025 95; 0.01 1.5 -3; 1e-5 0 1]",
        '{"homography": [[-1.5, 0.025, 95], [0.01, 1.5, -3], [1e-5, 0, 1]]}',
        "%YAML:1.0\n---\nH: !!opencv-matrix\n\trows: 3\n\tcols: 3\n\tdt: d\n"
        "\tdata: [-1.5, 2.5e-02, 95., 0.01, 1.5, -3., 1.e-05, 0., 1.]\n",
    ],
)
def test_a_homography_as_people_and_tools_save_it(tmp_path, text):
    np.testing.assert_array_equal(read_text(tmp_path, text).homography, HOMOGRAPHY)


def assert_maps_the_scene(calibration, *, fisheye):
    points = np.c_[np.random.default_rng(0).uniform(-0.7, 0.7, (50, 2)), np.full(50, 2.0)][:, None]
    project, zero = cv2.fisheye.projectPoints if fisheye else cv2.projectPoints, np.zeros(3)
    in_events = project(points, zero, zero, camera_matrix(EVENT_LENS), np.array(EVENT_LENS[1]))[0][:, 0]
    in_frames = project(points @ ROTATION.T + BASELINE, zero, zero, camera_matrix(FRAME_LENS), np.array(FRAME_LENS[1]))[
        0
    ][:, 0]
    np.testing.assert_allclose(calibration.event_pixels(in_frames), in_events, atol=0.05)


@pytest.mark.parametrize("events_first", [True, False])
@pytest.mark.parametrize("model", ["radtan", "equidistant"])
def test_a_kalibr_camchain_in_either_order(tmp_path, model, events_first):
    events, frames = (
        {
            "camera_model": "pinhole",
            "intrinsics": lens[0],
            "distortion_model": model,
            "distortion_coeffs": lens[1],
            "resolution": list(size),
        }
        for lens, size in ((EVENT_LENS, EVENT_SIZE), (FRAME_LENS, FRAME_SIZE))
    )
    step = np.vstack([np.c_[ROTATION, BASELINE], [0, 0, 0, 1]])
    first, second, step = (events, frames, step) if events_first else (frames, events, np.linalg.inv(step))
    calibration = read_text(
        tmp_path, yaml.safe_dump({"cam0": first, "cam1": second | {"T_cn_cnm1": step.tolist()}}), distance=2
    )
    assert_maps_the_scene(calibration, fisheye=model != "radtan")
    assert_maps_the_scene(read_text(tmp_path, to_text(calibration)), fisheye=model != "radtan")


def test_a_pair_of_camera_info_files(tmp_path):
    lenses = [camera_matrix(EVENT_LENS), np.array(EVENT_LENS[1]), camera_matrix(FRAME_LENS), np.array(FRAME_LENS[1])]
    rectified = cv2.stereoRectify(*lenses, FRAME_SIZE, ROTATION, BASELINE[:, None])
    for index, (name, size) in enumerate((("events", EVENT_SIZE), ("frames", FRAME_SIZE))):
        matrices = {"camera_matrix": lenses[2 * index], "distortion_coefficients": lenses[2 * index + 1]}
        matrices |= {"rectification_matrix": rectified[index], "projection_matrix": rectified[2 + index]}
        fields = {key: {"data": matrix.ravel().tolist()} for key, matrix in matrices.items()}
        (tmp_path / f"{name}.yaml").write_text(
            yaml.safe_dump(fields | {"image_width": size[0], "image_height": size[1]})
        )
    both = CalibrationFile(f"{tmp_path}/events.yaml, {tmp_path}/frames.yaml", 2)
    assert_maps_the_scene(both.for_sizes(None, FRAME_SIZE), fisheye=False)
    with pytest.raises(EvfiError, match="pass both"):
        CalibrationFile(f"{tmp_path}/events.yaml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 0 0 0 1 0", "must be 9 number"),
        ("1,0,0\n0,(1),0\n0,0,1", "must be 9 number"),
        ("0 0 0 0 0 0 0 0 0", "cannot be inverted"),
        ("homography: [1,0,0,0,1,0,0,0,1]\ntime_ofset: 1", "unknown key time_ofset"),
        ("homography: [1,0,0,0,1,0,0,0,1]\ntime_offset: 0,5", "time_offset must be"),
        ("homography: [1,0,0,0,1,0,0,0,1]\nframe_size: [640, 480]", "frames of 640x480, not 64x48 and 96x64"),
        ("format: 3\nhomography: []", "newer"),
        ("name: rig", "is not a calibration"),
        ("# rig\n", "is empty"),
    ],
)
def test_a_wrong_calibration_is_named(tmp_path, text, cause):
    with pytest.raises(EvfiError, match=f"rig.yaml: .*{cause}"):
        read_text(tmp_path, text)


def test_our_file_undoes_mirror_lag_and_polarity(tmp_path):
    mirror = similarity(FRAME_SIZE, FRAME_SIZE, mirrored=True)
    (tmp_path / "rig.yaml").write_text(to_text(Calibration(mirror, time_offset=-0.02, inverted=True)))
    got = Interpolator(calibration=tmp_path / "rig.yaml", auto_align=False).run(
        moved(simulated(), mirror, FRAME_SIZE, lag=20_000_000, inverted=True)
    )
    assert_same_frames(list(got), list(Interpolator(auto_align=False).run(simulated())))


def test_unaligned_sensors_use_frames_alone_and_say_why(caplog):
    items = moved(simulated(), similarity(EVENT_SIZE, FRAME_SIZE), EVENT_SIZE)
    assert_same_frames(list(Interpolator(auto_align=False).run(items)), list(Interpolator().run(frames_of(items))))
    assert "events are 64x48 and frames 96x64, so frames alone are used" in caplog.text


def test_what_the_event_sensor_does_not_see_is_less_sure_or_cropped(tmp_path):
    placement = similarity(EVENT_SIZE, FRAME_SIZE)
    (tmp_path / "rig.yaml").write_text(to_text(Calibration(placement, event_size=EVENT_SIZE)))
    items, settings = moved(simulated(), placement, EVENT_SIZE), {"calibration": tmp_path / "rig.yaml"}
    expected_error = list(Interpolator(confidence=True, **settings).run(items))[2].confidence
    assert expected_error[:, :16].min() > np.median(expected_error[8:56, 16:80])
    np.testing.assert_array_equal(
        next(Interpolator(crop="events", **settings).run(items)).image, simulated()[0].image[8:56, 16:80]
    )
