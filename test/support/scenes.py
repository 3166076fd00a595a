"""Scenes that repeat themselves in time or in space, filmed by an ideal pair of aligned sensors."""

from functools import cache

import cv2
import numpy as np

from evfi_ros import Frame
from evfi_ros.evaluation.metrics import psnr
from evfi_ros.simulation.event_camera import EventCamera, EventSensor

from support.clips import MS

SIZE = (96, 72)
_NOISE = cv2.GaussianBlur(np.random.default_rng(3).normal(size=(200, 200)), (0, 0), 2.5)
WALL = (0.45 + 0.3 * np.tanh(_NOISE / _NOISE.std())).astype(np.float32)
STRIPES = np.broadcast_to(0.5 + 0.3 * np.sin(np.arange(200) * np.pi / 8), (200, 200)).astype(np.float32)


def shifted(surface, x, y):
    return cv2.warpAffine(surface, np.array([[1, 0, x - 52], [0, 1, y - 64]], float), SIZE)


def shake(s):
    return shifted(WALL, 8 * np.sin(8 * s) + 2 * np.sin(37 * s + 1), 6 * np.sin(11 * s + 2) + 2 * np.sin(29 * s))


def vibration(hertz):
    return lambda s: shifted(WALL, 2 * np.sin(2 * np.pi * hertz * s), 0)


def stripes(s):
    return shifted(STRIPES, 7 * np.sin(13 * s), 0)


def fan(s):
    y, x = np.mgrid[-36:36, -48:48]
    blades = 0.45 + 0.3 * np.tanh(3 * np.sin(3 * (np.arctan2(y, x) - 2 * np.pi * 11 * s)))
    return np.where(np.hypot(x, y) < 33, blades, shifted(WALL, 0, 0)).astype(np.float32)


def then_shake(scene, after):
    return lambda s: scene(s) if s < after else shake(s)


def picture(scene, t, gain=1):
    return Frame(t, np.rint(255 * np.minimum(gain * scene(t / 1e9), 1)).astype(np.uint8))


@cache
def film(scene, seconds, *, gain=1, lamp=0, event_size=SIZE):
    """Return 25 Hz frames, exposed by `gain`, and the events, which also see mains flicker of the depth `lamp`."""
    camera, items = EventCamera(EventSensor(), event_size, np.random.default_rng(0)), [picture(scene, 0, gain)]
    for start in range(0, round(seconds * 1000) * MS, 40 * MS):
        times = start + np.arange(0, 41, 2) * MS
        light = [cv2.resize(scene(t / 1e9), event_size) * (1 + lamp * np.sin(2e-7 * np.pi * t)) for t in times]
        events = camera.watch(np.array(light, np.float32), times)
        items += [events, picture(scene, start + 40 * MS, gain)]
    return tuple(items)


def psnr_by_second(frames, scene, gain=1):
    """Return the mean over each whole second that begins at a multiple of 0.2 s."""
    t, scores = np.array([(f.t, psnr(f.image, picture(scene, f.t, gain))) for f in frames if f.synthesized]).T
    return np.array([scores[(t >= s) & (t < s + 1e9)].mean() for s in np.arange(0, t[-1] - 0.9e9, 0.2e9)])
