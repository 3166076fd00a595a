"""Compiling the stream's kernels before the first message, which could not wait for it."""

from __future__ import annotations

import numpy as np

from evfi_ros.align.evidence import Evidence
from evfi_ros.align.geometry import Calibration, View
from evfi_ros.align.pixel_map import PixelMap
from evfi_ros.align.timing import correlations
from evfi_ros.items import Events, Frame
from evfi_ros.stream.models.base import picture
from evfi_ros.stream.painter import Painter


def warm_up(painter: Painter) -> None:
    model, size = painter.model, (32, 32)
    order = painter.order(size, colour=False)
    if painter.route.backend == "numba":
        painter.route.open(order)
    PixelMap(Calibration(np.eye(3)), size, View.of(size))(Events.none())
    blank = np.zeros(size, np.uint8)
    evidence = Evidence(blank, blank, 0, 1, Events.none(), 255)
    correlations(evidence)
    evidence.sums(0, size, 1)
    for dtype in (np.uint8, np.uint16):
        frame = Frame(0, np.zeros(size, dtype))
        picture(model.pictures(["image"], [frame], None)["image"], frame)
