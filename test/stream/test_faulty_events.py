"""Events must never make frames worse than they would be without any."""

from functools import cache

import numpy as np
import pytest

from evfi_ros import Interpolator
from evfi_ros.evaluation.metrics import psnr
from evfi_ros.recordings.base import merged
from evfi_ros.simulation.event_camera import EventSensor
from evfi_ros.simulation.frame_camera import FrameSensor
from evfi_ros.simulation.rig import Lighting, Rig
from evfi_ros.simulation.showcase import showcase

from support.clips import MS, events_of, frames_of

SIZE = (160, 120)


@cache
def filmed(fault):
    """Return the keyframes, the events, and the truth by time."""
    scene = showcase(SIZE, **{"shake": 0, "objects": 0} if fault == "flicker" else {}).scene
    lamp = Lighting(0.3, 100, 0, in_frames=False) if fault == "flicker" else None
    sensors = EventSensor(), FrameSensor(gain=12 if fault == "overexposure" else 1)
    items = list(Rig(scene, *sensors, np.random.default_rng(0), lamp).record(100, 37))
    frames, events = frames_of(items), events_of(items)
    events = events[events.t % (70 * MS) >= 35 * MS] if fault == "gaps" else events
    return frames[::4], events, {frame.t: frame for frame in frames}


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
@pytest.mark.parametrize(("fault", "margin"), [("gaps", 0.2), ("overexposure", 0.2), ("flicker", 1)])
def test_they_do_no_harm(mode, fault, margin):
    keyframes, events, truth = filmed(fault)

    def score(items):
        made = [x for x in Interpolator(mode=mode).run(items) if x.synthesized and 80 * MS < x.t < 360 * MS]
        return np.mean([psnr(frame.image, truth[frame.t]) for frame in made])

    assert score(merged(iter(keyframes), iter([events]))) > score(keyframes) - margin
