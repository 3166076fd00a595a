"""Small recordings for tests, and ways to look at them."""

import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from evfi_ros import Events, Frame, Interpolator
from evfi_ros.align.geometry import transform
from evfi_ros.evaluation.metrics import psnr
from evfi_ros.recordings.base import merged
from evfi_ros.recordings.formats import output_format, writing
from evfi_ros.simulation.event_camera import EventSensor
from evfi_ros.simulation.frame_camera import FrameSensor
from evfi_ros.simulation.rig import Rig
from evfi_ros.simulation.showcase import showcase, showcase_scene

from support.needs import RELEASE, lack

MS = 1_000_000


@cache
def simulated(frames=5, size=(96, 64), *, colour=False, rate=25, **scene):
    return tuple(showcase(size, **scene).record(rate, frames, colour=colour))


def frames_of(items):
    return [item for item in items if isinstance(item, Frame)]


def events_of(items):
    return Events.join([item for item in items if isinstance(item, Events)])


def assert_same(got, wanted):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    np.testing.assert_array_equal(got, wanted)


def assert_same_frames(got, wanted):
    assert [frame.t for frame in got] == [frame.t for frame in wanted]
    for a, b in zip(got, wanted, strict=True):
        assert_same(a.image, b.image)


def assert_same_events(got, wanted):
    for a, b in zip(got.columns, wanted.columns, strict=True):
        assert_same(a, b)


def moved(items, homography, size, *, lag=0, inverted=False):
    """Move each event to a sensor of `size`, whose pixels `homography` takes to the frames'."""
    events = events_of(items)
    x, y = np.rint(transform(np.linalg.inv(homography), np.c_[events.x, events.y].astype(float))).astype(int).T
    events = Events(events.t, x, y, events.p ^ inverted)[(x >= 0) & (x < size[0]) & (y >= 0) & (y < size[1])]
    return list(merged(iter(frames_of(items)), iter([replace(events, t=events.t + lag, size=size)])))


def similarity(event_size, frame_size, *, scale=1.0, degrees=0.0, mirrored=False, shift=(0, 0)):
    cos, sin = scale * np.cos(np.radians(degrees)), scale * np.sin(np.radians(degrees))
    linear = np.array([[cos, -sin], [sin, cos]]) @ np.diag([-1 if mirrored else 1, 1])
    offset = np.subtract(frame_size, 1) / 2 + shift - linear @ np.subtract(event_size, 1) / 2
    return np.vstack([np.c_[linear, offset], [0, 0, 1]])


def rebuilt_psnr(items, skip=1, **settings):
    """Return the PSNR of each hidden frame."""
    frames = frames_of(items)
    hidden = {frame.t: frame for index, frame in enumerate(frames) if index % (skip + 1)}
    stream = Interpolator(factor=1, **settings)
    for t in hidden:
        stream.request(t)
    made = stream.run(item for item in items if isinstance(item, Events) or item.t not in hidden)
    return [psnr(frame.image, hidden[frame.t]) for frame in made if frame.synthesized]


def released(name, folder):
    """Return a copy of a file of release 0.1.0."""
    if reason := lack("history"):
        pytest.skip(reason)
    content = subprocess.check_output(["git", "show", f"{RELEASE}:{name}"], cwd=Path(__file__).parent)
    (path := folder / Path(name).name).write_bytes(content)
    return path


def save(path, items):
    with writing(path, output_format(path, None, None), force=False) as write:
        for item in items:
            write(item)
    return path


def blurring_rig(exposure, readout, *, gamma=2.0, size=(160, 120)):
    """Return cameras that shake by about ten pixels between frames at 25 Hz."""
    scene = showcase_scene(size, speed=2.5, shake=2.5, objects=1)
    sensor = FrameSensor(exposure=exposure, readout=readout, gamma=gamma)
    return Rig(scene, EventSensor(), sensor, np.random.default_rng(0))
