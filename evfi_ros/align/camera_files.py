"""The cameras in other programs' calibration files: camera_info, Kalibr, DSEC, Basalt and M3ED."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np

from evfi_ros.align.geometry import Lens
from evfi_ros.errors import EvfiError, blame
from evfi_ros.items import Array, Size, check_size

_EVENT_NAME = re.compile(r"event|dvs|davis|evk|prophesee|recon|e2vid", re.IGNORECASE)
_MOVES_PIXELS = re.compile(r"flip|mirror|rotat|transpose|crop|roi|binning|scale|downsample", re.IGNORECASE)
_BASALT_MODELS = {
    "pinhole": ("none", ()),
    "kb4": ("equidistant", ("k1", "k2", "k3", "k4")),
    "pinhole-radtan8": ("radtan", ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")),
}
_FISHEYE = {"plumb_bob": False, "rational_polynomial": False, "radtan": False, "none": False}
_FISHEYE |= {"equidistant": True, "equi": True, "fisheye": True}


def numbers_of(value: Any, name: str, *counts: int) -> Array:
    """Return the numbers of a list, of nested lists, or of a `{rows, cols, data}` matrix."""
    try:
        numbers = np.array(value["data"] if isinstance(value, Mapping) else value, np.float64).ravel()
    except (ValueError, TypeError, KeyError):
        numbers = np.array([np.nan])
    if len(numbers) not in counts or not np.isfinite(numbers).all():
        raise EvfiError(f"{name} must be {' or '.join(map(str, counts))} number(s), not {value!r:.120}")
    return numbers


def matrix_of(value: Any, name: str) -> Array:
    matrix = numbers_of(value, name, 9).reshape(3, 3)
    if np.linalg.cond(matrix) > 1e12:
        raise EvfiError(f"{name} cannot be inverted; a camera_info file with zeros there is not calibrated")
    return matrix


def size_of(value: Any, name: str) -> Size:
    return check_size(*numbers_of(value, name, 2).astype(int).tolist())


def lens_of(matrix: Array, model: Any, coefficients: Any) -> Lens:
    if model not in _FISHEYE:
        raise EvfiError(f"the distortion model {model!r} is not one of {', '.join(_FISHEYE)}")
    values = numbers_of(
        coefficients or [0] * 4, "the distortion coefficients", *((4,) if _FISHEYE[model] else (0, 4, 5, 8))
    )
    return Lens(matrix, values if len(values) else np.zeros(4), _FISHEYE[model])


@dataclass(frozen=True, eq=False)
class Camera:
    """One calibrated camera.

    Attributes:
        pose: Takes points from the rig's frame to the camera's.
        kind: What the file says or hints that it is.
        shift: Seconds that take its stamps to a clock that the rig shares.
        unit: The name of the physical camera, if this is one of several views of it.
    """

    lens: Lens
    size: Size
    pose: Array
    kind: Literal["event", "frame", ""] = ""
    shift: float | None = None
    unit: str = ""


Cameras = dict[str, Camera]


def camera_info(fields: Any) -> Camera:
    if not isinstance(fields, Mapping) or "camera_matrix" not in fields:
        raise EvfiError("is not a camera_info file: it has no camera_matrix")
    matrix = matrix_of(fields["camera_matrix"], "camera_matrix")
    lens = lens_of(matrix, fields.get("distortion_model", "plumb_bob"), fields.get("distortion_coefficients"))
    rotation = matrix_of(fields.get("rectification_matrix", np.eye(3)), "rectification_matrix")
    projection = numbers_of(fields.get("projection_matrix", np.eye(3, 4)), "projection_matrix", 12).reshape(3, 4)
    pose = np.eye(4)
    pose[:3] = rotation.T @ np.c_[np.eye(3), np.linalg.pinv(projection[:, :3]) @ projection[:, 3]]
    return Camera(lens, size_of([fields.get("image_width"), fields.get("image_height")], "the image size"), pose)


def _pinhole(fields: Mapping[str, Any], pose: Array, intrinsics: str = "intrinsics") -> Camera:
    """Read one camera in Kalibr's words."""
    if fields.get("camera_model") != "pinhole":
        raise EvfiError(f"only the pinhole model is supported, not {fields.get('camera_model')}")
    for key, value in fields.items():
        if _MOVES_PIXELS.search(str(key)) and value and not ("scal" in key and value == 1):
            raise EvfiError(f"{key} would move its pixels, in a way that is not known; calibrate without it")
    across, down, x, y = numbers_of(fields.get(intrinsics), intrinsics, 4)
    matrix = matrix_of([across, 0, x, 0, down, y, 0, 0, 1], intrinsics)
    lens = lens_of(matrix, fields.get("distortion_model"), fields.get("distortion_coeffs"))
    shift = fields.get("timeshift_cam_imu")
    shift = None if shift is None else float(numbers_of(shift, "timeshift_cam_imu", 1)[0])
    is_event = _EVENT_NAME.search(str(fields.get("rostopic")))
    return Camera(lens, size_of(fields.get("resolution"), "resolution"), pose, "event" if is_event else "", shift)


def _pose(value: Any, name: str) -> Array:
    return numbers_of(value, name, 16).reshape(4, 4)


def camchain(fields: Mapping[str, Any]) -> Cameras:
    """A camera with the EDS dataset's `flip` was calibrated on mirrored pictures, which are `camN_flipped`."""
    cameras: Cameras = {}
    pose, count = np.eye(4), 0
    while (given := fields.get(name := f"cam{count}")) is not None:
        with blame(name):
            given = dict(given)
            flips = given.pop("flip", False)
            if flips not in (True, False):
                raise EvfiError(f"flip must be true or false, not {flips!r:.40}")
            pose = _pose(given.get("T_cn_cnm1"), "T_cn_cnm1") @ pose if count else pose
            camera = cameras[name] = replace(_pinhole(given, pose), unit=name)
        if flips:
            mirror = np.array([[-1, 0, camera.size[0] - 1], [0, 1, 0], [0, 0, 1]])
            cameras[name] = replace(camera, lens=replace(camera.lens, matrix=mirror @ camera.lens.matrix))
            cameras[f"{name}_flipped"] = camera
        count += 1
    if count < 2:
        raise EvfiError("a camchain needs at least cam0 and cam1")
    return cameras


def dsec(fields: Mapping[str, Any]) -> Cameras:
    """`camRectN` is `camN` without distortion, and turned by `R_rectN`."""
    cameras: Cameras = {}
    pose, count, motions = np.eye(4), 0, fields["extrinsics"]
    while f"cam{count}" in fields["intrinsics"]:
        step, turn = f"T_{count}{count - 1}", np.eye(4)
        pose = _pose(motions.get(step), step) @ pose if count else pose
        for name in (f"cam{count}", f"camRect{count}"):
            if given := fields["intrinsics"].get(name):
                with blame(name):
                    if "Rect" in name:
                        turn[:3, :3] = matrix_of(motions.get(f"R_rect{count}"), f"R_rect{count}")
                    camera = _pinhole({"distortion_model": "none", **given}, turn @ pose, "camera_matrix")
                kind: Any = given.get("camera_type") if given.get("camera_type") in ("event", "frame") else ""
                cameras[name] = replace(camera, kind=kind, unit=f"cam{count}")
        count += 1
    return cameras


def basalt(fields: Mapping[str, Any]) -> Cameras:
    lists = [fields.get(key) or [] for key in ("T_imu_cam", "intrinsics", "resolution")]
    if len(set(map(len, lists))) > 1:
        raise EvfiError(f"T_imu_cam, intrinsics and resolution must have one length, not {list(map(len, lists))}")
    cameras: Cameras = {}
    for index, (place, lens, size) in enumerate(zip(*lists, strict=True)):
        with blame(f"cam{index}"):
            if lens.get("camera_type") not in _BASALT_MODELS:
                raise EvfiError(f"the model {lens.get('camera_type')} is not one of {', '.join(_BASALT_MODELS)}")
            (model, terms), values, pose = _BASALT_MODELS[lens["camera_type"]], lens["intrinsics"], np.eye(4)
            pose[:3, 3] = numbers_of([place.get(f"p{axis}") for axis in "xyz"], "px, py and pz", 3)
            *axis, real = numbers_of([place.get(f"q{axis}") for axis in "xyzw"], "qx, qy, qz and qw", 4)
            sine = np.linalg.norm(axis)
            pose[:3, :3] = cv2.Rodrigues(np.array(axis) / (sine or 1) * 2 * np.arctan2(sine, real))[0]
            given = {"camera_model": "pinhole", "distortion_model": model, "resolution": size}
            given["intrinsics"] = [values.get(key) for key in ("fx", "fy", "cx", "cy")]
            given["distortion_coeffs"] = [values.get(key) for key in terms]
            cameras[f"cam{index}"] = _pinhole(given, np.linalg.inv(pose))
    return cameras


def m3ed(path: Path) -> Cameras:
    """Each camera of a sequence's file has a group `calib`, in Kalibr's words."""
    import h5py

    cameras: Cameras = {}
    with h5py.File(path) as file:
        for name in (f"{maker}/{side}" for maker in ("prophesee", "ovc") for side in ("left", "right", "rgb")):
            if group := file.get(f"{name}/calib"):
                values = {key: np.asarray(value).tolist() for key, value in group.items()}
                given = {key: value.decode() if isinstance(value, bytes) else value for key, value in values.items()}
                with blame(name):
                    pose = np.linalg.inv(_pose(given.get("T_to_prophesee_left"), "T_to_prophesee_left"))
                    cameras[name] = replace(_pinhole(given, pose), kind="event" if "prophesee" in name else "frame")
    return cameras
