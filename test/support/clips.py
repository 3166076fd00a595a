"""Small recordings for tests, and ways to look at them."""

from functools import cache

import numpy as np

from evfi_ros import Events, Frame
from evfi_ros.simulation.showcase import showcase

MS = 1_000_000


@cache
def simulated(frames=5, size=(96, 64), *, colour=False, rate=25, **scene):
    return tuple(showcase(size, **scene).record(rate, frames, colour=colour))


def frames_of(items):
    return [item for item in items if isinstance(item, Frame)]


def events_of(items):
    return Events.join([item for item in items if isinstance(item, Events)])


def assert_same_frames(got, wanted):
    assert [frame.t for frame in got] == [frame.t for frame in wanted]
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(a.image, b.image, strict=True)


def assert_same_events(got, wanted):
    for a, b in zip(got.columns, wanted.columns, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)
