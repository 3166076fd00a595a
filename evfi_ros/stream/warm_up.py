"""Compiling the stream's kernels before the first message, which could not wait for it."""

from __future__ import annotations

import numpy as np

from evfi_ros.align.evidence import Evidence
from evfi_ros.align.geometry import Calibration, Parallax, View
from evfi_ros.align.local import POOL, LocalSearch
from evfi_ros.align.pixel_map import PixelMap
from evfi_ros.align.timing import correlations
from evfi_ros.items import Events, Frame
from evfi_ros.shutter.meter import ShutterMeter
from evfi_ros.shutter.patches import sample
from evfi_ros.shutter.response_fit import ResponseFit
from evfi_ros.shutter.timing import Shutter, on_row_clocks
from evfi_ros.stream.interval import Interval
from evfi_ros.stream.renderer import Renderer

_SIZE = (32, 32)


def warm_up(renderer: Renderer) -> None:
    model, pixel_map = renderer.model, PixelMap(Calibration(np.eye(3)), _SIZE, View.of(_SIZE))
    pixel_map(Events.none())
    PixelMap(Calibration(np.eye(3)), _SIZE, View.of(_SIZE, scale=0.5)).fired(Events.none())
    blank = np.zeros(_SIZE, np.uint8)
    evidence = Evidence(blank, blank, 0, 1, Events.none(), 255)
    correlations(evidence)
    evidence.sums(0, _SIZE, 1)
    _warm_up_measurements(pixel_map)
    renderer.engines.spec(_SIZE, colour=False)
    for dtype in (np.uint8, np.uint16):
        keyframes = [Frame(t, np.zeros((*_SIZE, 3), dtype)) for t in (0, 2)]
        interval = Interval(keyframes, pixel_map=pixel_map)
        if renderer.engines.route.backend == "numba":
            renderer.engines.build(keyframes[0], 1, quiet=True)
            renderer.render_all(interval, Events.none(), [1])
        else:
            model.shared_inputs(interval if model.reduces else Interval(keyframes * (1 + model.context)), Events.none())
        model.picture(np.zeros((1, 3, *_SIZE), np.float32), keyframes[0])


def _warm_up_measurements(pixel_map: PixelMap) -> None:
    """Local alignment and the shutter are worked out on the stream's own thread."""
    first, second = (Frame(t, np.random.default_rng(t).integers(200, size=_SIZE, dtype=np.uint8)) for t in (0, 100))
    evidence = Evidence(first.image, second.image, first.t, second.t, Events.none(), 255)
    search = LocalSearch(Calibration(np.eye(3), parallax=Parallax(np.eye(3)[0], 0, 8)), _SIZE, _SIZE)
    located = search.locate(evidence, 0, Shutter())
    there, back = search.ways(search.carried(located, located.shifts))
    pixel_map.shifted(there + 1, back, POOL * search.cell)(Events.none())
    on_row_clocks(Events.none(), np.zeros((1, 1)), 0, 1)
    if patches := sample(first, second, Events.none()):
        ShutterMeter().add(patches, (None, None), None)
        ResponseFit().add(patches, [Shutter()] * 2)
