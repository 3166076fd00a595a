"""A moving test scene of any size, from which engines are built and checked."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import DTypeLike

from evfi_ros.engines.base import Probe
from evfi_ros.items import MILLISECOND, Events, Frame, Size
from evfi_ros.shutter.timing import Shutter
from evfi_ros.stream.interval import Interval
from evfi_ros.stream.models.base import Model

_INTERVAL = 40 * MILLISECOND
_PIXELS_AN_INTERVAL = 3  # Odd, so that the midpoint falls between pixels, where a wrong sampler shows.
_STEP = 70  # Grey levels that make an event.
_DEEP_GAIN = 251  # For 16 bits. A value's two bytes then differ, so that swapping them shows.


def make_probe(model: Model, size: Size, *, colour: bool, reduction: int = 1, dtype: DTypeLike = np.uint8) -> Probe:
    rng = np.random.default_rng(0)
    (width, height), count = size, 2 + 2 * model.context
    wide = width + count * _PIXELS_AN_INTERVAL
    coarse = rng.integers(20, 236, (height // 5 + 2, wide // 5 + 2, 3), np.uint8)
    texture = cv2.resize(coarse, (wide, height), interpolation=cv2.INTER_CUBIC)
    pictures = [texture[:, i * _PIXELS_AN_INTERVAL :][:, :width] for i in range(count + 1)]
    batches = []
    for index in range(count):
        change = pictures[index + 1][..., 0].astype(np.int16) - pictures[index][..., 0]
        y, x = np.nonzero(np.abs(change) > _STEP)
        order = rng.permutation(len(x))
        t = index * _INTERVAL + np.arange(len(x)) * _INTERVAL // max(len(x), 1)
        batches.append(Events(t, x[order], y[order], change[y, x][order] > 0))
    events = Events.join(batches)
    gain = 1 if dtype == np.uint8 else _DEEP_GAIN
    keyframes = [
        Frame(i * _INTERVAL, (picture if colour else picture[..., 0]).astype(dtype) * gain)
        for i, picture in enumerate(pictures[:-1])
    ]
    at = keyframes[model.context + (model.mode == "predict")].t + _INTERVAL // 2
    interval = Interval(keyframes, reduction, shutter=Shutter(_INTERVAL // 2, _INTERVAL // 3))
    for_device = model.device_inputs(interval, events)
    shared, estimate = model.shared_inputs(interval, events), model.instant_inputs(interval, events, at)
    interval.estimates[at] = model.blank_estimate(shared)
    target = at + _INTERVAL // 16 * bool(estimate)  # Beside the estimate, so that carrying it is checked too.
    frame = model.frame_inputs(interval, events, target) | model.estimate_inputs(interval, target, {at: 1.0})
    like = keyframes[0]
    return Probe(shared, frame, estimate, model.white(like), for_device, model.padding, like, model.picture)
