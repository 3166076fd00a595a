"""Reading every kind of calibration file, and writing ours."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from evfi_ros.align.geometry import Calibration, Lens
from evfi_ros.errors import EvfiError, blame
from evfi_ros.files import parse_yaml, read_text, table_rows
from evfi_ros.items import Array, Size, check_size

FORMAT = 1
_KEYS = {"format", "homography", "time_offset", "polarity", "event_size", "frame_size", "event_lens", "frame_lens"}
_EVENT_TOPIC = re.compile(r"event|dvs|davis|evk|prophesee|recon|e2vid", re.IGNORECASE)
_FISHEYE = {"plumb_bob": False, "rational_polynomial": False, "radtan": False, "none": False}
_FISHEYE |= {"equidistant": True, "equi": True, "fisheye": True}


def _numbers(value: Any, name: str, *counts: int) -> Array:
    """Return the numbers of a list, of nested lists, or of a `{rows, cols, data}` matrix."""
    try:
        numbers = np.array(value["data"] if isinstance(value, Mapping) else value, np.float64).ravel()
    except (ValueError, TypeError, KeyError):
        numbers = np.array([np.nan])
    if len(numbers) not in counts or not np.isfinite(numbers).all():
        raise EvfiError(f"{name} must be {' or '.join(map(str, counts))} number(s), not {value!r:.120}")
    return numbers


def _matrix(value: Any, name: str) -> Array:
    matrix = _numbers(value, name, 9).reshape(3, 3)
    if np.linalg.cond(matrix) > 1e12:
        raise EvfiError(f"{name} cannot be inverted; a camera_info file with zeros there is not calibrated")
    return matrix


def _size(value: Any, name: str) -> Size:
    return check_size(*_numbers(value, name, 2).astype(int).tolist())


def _lens(matrix: Array, model: Any, coefficients: Any) -> Lens:
    if model not in _FISHEYE:
        raise EvfiError(f"the distortion model {model!r} is not one of {', '.join(_FISHEYE)}")
    values = _numbers(
        coefficients or [0] * 4, "the distortion coefficients", *((4,) if _FISHEYE[model] else (0, 4, 5, 8))
    )
    return Lens(matrix, values if len(values) else np.zeros(4), _FISHEYE[model])


def _ours(fields: Mapping[str, Any]) -> Calibration:
    if _numbers(fields.get("format", FORMAT), "format", 1)[0] > FORMAT:
        raise EvfiError("was written by a newer evfi_ros; upgrade to read it")
    if unknown := set(fields) - _KEYS:
        raise EvfiError(f"has the unknown key {min(map(str, unknown))}; the keys are {', '.join(sorted(_KEYS))}")
    polarity = str(fields.get("polarity", "normal")).lower()
    if polarity not in ("normal", "inverted"):
        raise EvfiError(f"polarity must be normal or inverted, not {polarity}")
    event_lens, frame_lens = (
        _lens(_matrix(lens.get("matrix"), key), lens.get("model"), lens.get("coefficients")) if lens else None
        for key in ("event_lens", "frame_lens")
        for lens in [fields.get(key)]
    )
    event_size, frame_size = (
        _size(fields[key], key) if key in fields else None for key in ("event_size", "frame_size")
    )
    homography, offset = (
        _matrix(fields["homography"], "homography"),
        _numbers(fields.get("time_offset", 0), "time_offset", 1),
    )
    return Calibration(
        homography, float(offset[0]), polarity == "inverted", event_lens, frame_lens, event_size, frame_size
    )


def to_text(calibration: Calibration) -> str:
    fields: dict[str, Any] = {
        "format": FORMAT,
        "homography": calibration.homography.tolist(),
        "time_offset": round(calibration.time_offset, 6),
        "polarity": "inverted" if calibration.inverted else "normal",
    }
    for key, size in (("event_size", calibration.event_size), ("frame_size", calibration.frame_size)):
        if size:
            fields[key] = list(size)
    for key, lens in (("event_lens", calibration.event_lens), ("frame_lens", calibration.frame_lens)):
        if lens:
            model = "equidistant" if lens.fisheye else "radtan"
            fields[key] = {"matrix": lens.matrix.tolist(), "model": model, "coefficients": lens.coefficients.tolist()}
    header = "# The homography maps event pixels to frame pixels. time_offset is seconds added to event times.\n"
    return header + yaml.safe_dump(fields, sort_keys=False, default_flow_style=None)


@dataclass(frozen=True, eq=False)
class _Camera:
    """One calibrated camera. `pose` takes points from the rig's frame to the camera's."""

    lens: Lens
    size: Size
    pose: Array
    name: str


def _camera_info(fields: Any) -> _Camera:
    if not isinstance(fields, Mapping) or "camera_matrix" not in fields:
        raise EvfiError("is not a camera_info file: it has no camera_matrix")
    matrix = _matrix(fields["camera_matrix"], "camera_matrix")
    lens = _lens(matrix, fields.get("distortion_model", "plumb_bob"), fields.get("distortion_coefficients"))
    rotation = _matrix(fields.get("rectification_matrix", np.eye(3)), "rectification_matrix")
    projection = _numbers(fields.get("projection_matrix", np.eye(3, 4)), "projection_matrix", 12).reshape(3, 4)
    pose = np.eye(4)
    pose[:3] = rotation.T @ np.c_[np.eye(3), np.linalg.pinv(projection[:, :3]) @ projection[:, 3]]
    return _Camera(lens, _size([fields.get("image_width"), fields.get("image_height")], "the image size"), pose, "")


def _camchain(fields: Mapping[str, Any]) -> list[_Camera]:
    cameras: list[_Camera] = []
    while (camera := fields.get(name := f"cam{len(cameras)}")) is not None:
        if camera.get("camera_model") != "pinhole":
            raise EvfiError(f"{name}: only the pinhole model is supported, not {camera.get('camera_model')}")
        across, down, x, y = _numbers(camera.get("intrinsics"), f"{name} intrinsics", 4)
        matrix = _matrix([across, 0, x, 0, down, y, 0, 0, 1], f"{name} intrinsics")
        lens = _lens(matrix, camera.get("distortion_model"), camera.get("distortion_coeffs"))
        step = _numbers(camera.get("T_cn_cnm1"), f"{name} T_cn_cnm1", 16).reshape(4, 4) if cameras else np.eye(4)
        pose = step @ cameras[-1].pose if cameras else step
        cameras.append(
            _Camera(lens, _size(camera.get("resolution"), f"{name} resolution"), pose, str(camera.get("rostopic")))
        )
    if len(cameras) < 2:
        raise EvfiError("a camchain needs at least cam0 and cam1")
    return cameras


def _between(events: _Camera, frames: _Camera, distance: float | None) -> Calibration:
    """Return the mapping that is exact for a plane at `distance`, square to the event camera's axis."""
    motion = frames.pose @ np.linalg.inv(events.pose)
    plane = motion[:3, :3] + np.outer(motion[:3, 3], (0, 0, 1 / distance if distance else 0))
    homography = frames.lens.matrix @ plane @ np.linalg.inv(events.lens.matrix)
    return Calibration(homography, 0.0, False, events.lens, frames.lens, events.size, frames.size)


def _read(path: Path) -> Any:
    text = read_text(path)
    bare = re.sub(r"#.*", "", text)
    if ":" in bare:
        return parse_yaml(text)
    # Nine numbers, as NumPy, MATLAB or a spreadsheet writes them.
    rows = [re.sub(r"[\[\],;]", " ", bare)] if "[" in bare else table_rows(bare.splitlines())
    return {"homography": " ".join(rows).split()}


class CalibrationFile:
    """The `calibration` setting: one file, or two camera_info files as `events,frames`."""

    def __init__(self, setting: str, distance: float | None = None) -> None:
        self._name = setting
        names = [setting] if Path(setting).expanduser().exists() else setting.split(",")
        paths = [Path(name.strip()).expanduser() for name in names]
        cameras = []
        for path in paths:
            with blame(path):
                fields = _read(path)
                if len(paths) == 2:
                    cameras.append(_camera_info(fields))
                else:
                    self._choices = self._parse(fields, distance)
        if cameras:
            self._choices = [_between(cameras[0], cameras[1], distance)]
        elif len(paths) > 1:
            raise EvfiError(f"{setting}: a calibration is one file, or two camera_info files")

    @staticmethod
    def _parse(fields: Any, distance: float | None) -> list[Calibration]:
        if not isinstance(fields, Mapping):
            raise EvfiError("is not a calibration: expected 'name: value' lines, or nine numbers")
        if "camera_matrix" in fields:
            raise EvfiError("describes one camera; pass both camera_info files, as events.yaml,frames.yaml")
        if "cam0" in fields:
            cameras = _camchain(fields)
            named = [camera for camera in cameras if _EVENT_TOPIC.search(camera.name)] or cameras
            return [_between(a, b, distance) for a in named for b in cameras if a is not b]
        if len(fields) == 1 and str(next(iter(fields))).lower() in ("h", "homography"):
            fields = {"homography": next(iter(fields.values()))}
        if "homography" not in fields:
            raise EvfiError("is not a calibration: it has no homography, cam0 or camera_matrix")
        return [_ours(fields)]

    @property
    def time_offset(self) -> float:
        return self._choices[0].time_offset

    def for_sizes(self, event_size: Size | None, frame_size: Size) -> Calibration:
        """Return the calibration for these sensors. The event sensor's size may not be known yet."""
        fitting = [
            choice
            for choice in self._choices
            if choice.frame_size in (None, frame_size) and (not event_size or choice.event_size in (None, event_size))
        ]
        if not fitting:
            first = self._choices[0]
            made_for = f"events of {_shown(first.event_size)} and frames of {_shown(first.frame_size)}"
            raise EvfiError(f"{self._name}: is for {made_for}, not {_shown(event_size)} and {_shown(frame_size)}")
        if len(fitting) > 1:
            raise EvfiError(f"{self._name}: several cameras fit; keep two, with 'event' in the event camera's rostopic")
        return fitting[0]


def _shown(size: Size | None) -> str:
    return f"{size[0]}x{size[1]}" if size else "any size"
