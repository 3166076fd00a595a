"""Opening any kind of calibration file, and writing ours."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from evfi_ros.align import camera_files
from evfi_ros.align.camera_files import Camera, Cameras, lens_of, matrix_of, numbers_of, size_of
from evfi_ros.align.geometry import Calibration, Parallax
from evfi_ros.errors import EvfiError, blame
from evfi_ros.files import parse_yaml, read_text, table_rows
from evfi_ros.items import Size

FORMAT = 2  # Format 1 lacks the keys from exposure on.
_NEAREST = 0.35  # Metres.
_KEYS = {"format", "homography", "time_offset", "polarity", "event_size", "frame_size", "event_lens", "frame_lens"}
_KEYS |= {"exposure", "readout", "baseline", "nearness"}


def _ours(fields: Mapping[str, Any]) -> Calibration:
    if numbers_of(fields.get("format", FORMAT), "format", 1)[0] > FORMAT:
        raise EvfiError("was written by a newer evfi_ros; upgrade to read it")
    if unknown := set(fields) - _KEYS:
        raise EvfiError(f"has the unknown key {min(map(str, unknown))}; the keys are {', '.join(sorted(_KEYS))}")
    polarity = str(fields.get("polarity", "normal")).lower()
    if polarity not in ("normal", "inverted"):
        raise EvfiError(f"polarity must be normal or inverted, not {polarity}")
    event_lens, frame_lens = (
        lens_of(matrix_of(lens.get("matrix"), key), lens.get("model"), lens.get("coefficients")) if lens else None
        for key in ("event_lens", "frame_lens")
        for lens in [fields.get(key)]
    )
    event_size, frame_size = (
        size_of(fields[key], key) if key in fields else None for key in ("event_size", "frame_size")
    )
    homography, offset = (
        matrix_of(fields["homography"], "homography"),
        numbers_of(fields.get("time_offset", 0), "time_offset", 1),
    )
    exposure, readout = (_seconds(fields, key, least) for key, least in (("exposure", 0), ("readout", -1)))
    return Calibration(
        homography,
        float(offset[0]),
        polarity == "inverted",
        event_lens,
        frame_lens,
        event_size,
        frame_size,
        exposure,
        readout,
        _parallax(fields),
    )


def _seconds(fields: Mapping[str, Any], key: str, least: float) -> float | None:
    if fields.get(key) is None:
        return None
    if not least <= (seconds := float(numbers_of(fields[key], key, 1)[0])) <= 1:
        raise EvfiError(f"{key} must be seconds, from {least} to 1, not {seconds:g}")
    return seconds


def _parallax(fields: Mapping[str, Any]) -> Parallax | None:
    if "baseline" not in fields and "nearness" not in fields:
        return None
    baseline, (farthest, nearest) = (
        numbers_of(fields.get("baseline"), "baseline", 3),
        numbers_of(fields.get("nearness"), "nearness", 2),
    )
    if not farthest <= 0 < nearest:
        raise EvfiError(f"nearness must run from 0 or less to above 0, not from {farthest:g} to {nearest:g}")
    return Parallax(baseline, float(farthest), float(nearest))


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
    for key, seconds in (("exposure", calibration.exposure), ("readout", calibration.readout)):
        if seconds is not None:
            fields[key] = round(min(seconds, 1), 5)
    if parallax := calibration.parallax:
        fields |= {"baseline": parallax.baseline.tolist(), "nearness": [parallax.farthest, parallax.nearest]}
    header = "# The homography maps event pixels to frame pixels. time_offset is seconds added to event times.\n"
    return header + yaml.safe_dump(fields, sort_keys=False, default_flow_style=None)


def _between(events: Camera, frames: Camera, *, distance: float | None) -> Calibration:
    """Return the mapping that is exact for a plane at `distance`, square to the event camera's axis."""
    motion = frames.pose @ np.linalg.inv(events.pose)
    plane = motion[:3, :3] + np.outer(motion[:3, 3], (0, 0, 1 / distance if distance else 0))
    homography = frames.lens.matrix @ plane @ np.linalg.inv(events.lens.matrix)
    offset = 0.0 if events.shift is None or frames.shift is None else events.shift - frames.shift
    start = 1 / distance if distance else 0
    parallax = Parallax(frames.lens.matrix @ motion[:3, 3], -start, max(1 / _NEAREST - start, start))
    return Calibration(homography, offset, False, events.lens, frames.lens, events.size, frames.size, parallax=parallax)


def _read(path: Path) -> Any:
    text = read_text(path)
    bare = re.sub(r"#.*", "", text)
    if not bare.strip():
        raise EvfiError("is empty")
    if ":" in bare:
        return parse_yaml(text)
    # Nine numbers, as NumPy, MATLAB or a spreadsheet writes them.
    rows = [re.sub(r"[\[\],;]", " ", bare)] if "[" in bare else table_rows(bare.splitlines())
    return {"homography": " ".join(rows).split()}


def _cameras_in(fields: Mapping[str, Any]) -> Cameras | None:
    if "camera_matrix" in fields:
        raise EvfiError("describes one camera; pass both camera_info files, as events.yaml,frames.yaml")
    if "intrinsics" in fields and "extrinsics" in fields:
        return camera_files.dsec(fields)
    if "value0" in fields:
        return camera_files.basalt(fields["value0"])
    return camera_files.camchain(fields) if "cam0" in fields else None


def _pairs(cameras: Cameras, event_camera: str | None, frame_camera: str | None) -> Iterator[tuple[str, str]]:
    """Yield the names of every event camera and frame camera that the choices and the file's own hints allow."""
    for option, name in (("event_camera", event_camera), ("frame_camera", frame_camera)):
        if name and name not in cameras:
            listed = ", ".join(f"{name} ({_shown(camera.size)})" for name, camera in cameras.items())
            raise EvfiError(f"has no {option} {name}; its cameras are {listed or 'none'}")
    hinted = [name for name, camera in cameras.items() if camera.kind == "event" and name != frame_camera]
    frames = [name for name, camera in cameras.items() if camera.kind == "frame"]
    for a in [event_camera] if event_camera else hinted or cameras:
        for b in [frame_camera] if frame_camera else frames or cameras:
            if (cameras[a].unit or a) != (cameras[b].unit or b) or (event_camera and frame_camera):
                yield a, b


class CalibrationFile:
    """The `calibration` setting: one file, or two camera_info files as `events,frames`."""

    def __init__(
        self,
        setting: str,
        distance: float | None = None,
        event_camera: str | None = None,
        frame_camera: str | None = None,
    ) -> None:
        self._name = setting
        names = [setting] if Path(setting).expanduser().exists() else setting.split(",")
        paths = [Path(name.strip()).expanduser() for name in names]
        if len(paths) > 2:
            raise EvfiError(f"{setting}: a calibration is one file, or two camera_info files")
        with blame(paths[0]) if len(paths) == 1 else nullcontext():
            found = (
                self._one_file(paths[0]) if len(paths) == 1 else _between(*map(_one_camera, paths), distance=distance)
            )
            if isinstance(found, Calibration):
                if event_camera or frame_camera:
                    raise EvfiError("names no cameras, so leave out event_camera and frame_camera")
                self._choices = {("", ""): found}
                return
            pairs = _pairs(found, event_camera, frame_camera)
            self._choices = {(a, b): _between(found[a], found[b], distance=distance) for a, b in pairs}
            if not self._choices:
                raise EvfiError("does not describe two cameras")

    @staticmethod
    def _one_file(path: Path) -> Calibration | Cameras:
        if path.suffix.lower() in (".h5", ".hdf5"):
            return camera_files.m3ed(path)
        fields = _read(path)
        if not isinstance(fields, Mapping):
            raise EvfiError("is not a calibration: expected 'name: value' lines, or nine numbers")
        if (cameras := _cameras_in(fields)) is not None:
            return cameras
        if len(fields) == 1 and str(next(iter(fields))).lower() in ("h", "homography"):
            fields = {"homography": next(iter(fields.values()))}
        if "homography" not in fields:
            raise EvfiError("is not a calibration: it has no homography, cam0, intrinsics, value0 or camera_matrix")
        return _ours(fields)

    def for_sizes(self, event_size: Size | None, frame_size: Size) -> Calibration:
        """Return the calibration for these sensors. The event sensor's size may not be known yet."""
        fitting = [
            pair
            for pair, choice in self._choices.items()
            if choice.frame_size in (None, frame_size) and (not event_size or choice.event_size in (None, event_size))
        ]
        if not fitting:
            sizes = dict.fromkeys((choice.event_size, choice.frame_size) for choice in self._choices.values())
            made_for = ", or ".join(
                f"events of {_shown(events)} and frames of {_shown(frames)}" for events, frames in sizes
            )
            raise EvfiError(f"{self._name}: is for {made_for}, not {_shown(event_size)} and {_shown(frame_size)}")
        if len(fitting) > 1:
            events, frames = (" or ".join(dict.fromkeys(names)) for names in zip(*fitting, strict=True))
            raise EvfiError(
                f"{self._name}: several cameras fit; set event_camera to {events}, and frame_camera to {frames}"
            )
        return self._choices[fitting[0]]


def _one_camera(path: Path) -> Camera:
    with blame(path):
        return camera_files.camera_info(_read(path))


def _shown(size: Size | None) -> str:
    return f"{size[0]}x{size[1]}" if size else "any size"
