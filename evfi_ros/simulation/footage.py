"""Frames and events from a high-frame-rate video."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from evfi_ros.errors import EvfiError
from evfi_ros.files import numbered
from evfi_ros.items import SECOND, Array, Frame, Item
from evfi_ros.recordings.base import in_time_order
from evfi_ros.recordings.pictures import SUFFIXES, read_picture
from evfi_ros.recordings.video import read_video
from evfi_ros.simulation.event_camera import EventCamera, EventSensor
from evfi_ros.simulation.frame_camera import FrameCamera, FrameSensor, linear
from evfi_ros.white import white_throughout


def read_footage(path: Path, rate: float | None) -> Iterator[Frame]:
    """Return a video's or a folder's pictures. `rate` replaces their own times, as slow motion needs."""
    if path.is_dir():
        files = numbered(path, SUFFIXES)
        if not (files and rate):
            raise EvfiError(
                f"{path}: " + ("a folder of pictures needs --source-rate" if files else "holds no pictures")
            )
        white = white_throughout(Frame(0, read_picture(file)) for file in files) or 0
        frames: Iterator[Frame] = (Frame(0, read_picture(file), white=white) for file in files)
    else:
        frames = read_video(path)
    return (replace(frame, t=round(index * SECOND / rate)) for index, frame in enumerate(frames)) if rate else frames


def film(
    footage: Iterable[Frame], event_sensor: EventSensor, frame_sensor: FrameSensor, rate: float | None, seed: int
) -> Iterator[Item]:
    """Yield the events of all the footage, and frames at about `rate` (or at its own), in time order."""
    return in_time_order(_film(footage, event_sensor, frame_sensor, rate, np.random.default_rng(seed)))


def _film(
    footage: Iterable[Frame],
    event_sensor: EventSensor,
    frame_sensor: FrameSensor,
    rate: float | None,
    rng: np.random.Generator,
) -> Iterator[Item]:
    reach = (frame_sensor.exposure + abs(frame_sensor.readout)) * SECOND / 2
    recent: deque[tuple[int, Array]] = deque()
    shots: deque[int] = deque()  # Frames whose exposure has not ended.
    due = 0.0

    def shoot() -> Frame:
        t = shots.popleft()
        times, lights = zip(*((at, light) for at, light in recent if abs(at - t) <= reach), strict=True)
        offsets = (np.array(times) - t) / SECOND
        step = float(np.ptp(offsets)) / max(len(offsets) - 1, 1)
        return Frame(t, frame_camera.develop(frame_camera.expose(np.array(lights), offsets, step)))

    for frame in footage:
        if not recent:
            first, due = frame, frame.t
            event_camera, frame_camera = (
                EventCamera(event_sensor, frame.size, rng),
                FrameCamera(frame_sensor, frame.size, rng),
            )
        elif frame.image.shape != first.image.shape or frame.t <= recent[-1][0]:
            raise EvfiError(
                f"the picture at {frame.t / SECOND:.3f} s differs in size from the first, or is out of order"
            )
        light = linear(frame.image.astype(np.float32) / frame.white)
        yield event_camera.watch(np.atleast_3d(light).mean(axis=2)[None], np.array([frame.t]))
        if not recent or frame.t + (frame.t - recent[-1][0]) / 2 > due:
            shots.append(frame.t)
            due = max(due + SECOND / rate, frame.t) if rate else frame.t
        recent.append((frame.t, light))
        while shots and frame.t > shots[0] + reach:
            yield shoot()
        while recent[0][0] < (shots[0] if shots else frame.t) - reach:
            recent.popleft()
    while shots:
        yield shoot()
