"""Calibrating from a recording of ordinary motion."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from evfi_ros.align.evidence import REACH, Evidence
from evfi_ros.align.geometry import Calibration, View
from evfi_ros.align.pixel_map import PixelMap
from evfi_ros.align.registration import Fit, register
from evfi_ros.align.sensor_grid import SensorGrid
from evfi_ros.align.timing import LagEstimate
from evfi_ros.errors import EvfiError
from evfi_ros.evaluation.panels import draw_events, side_by_side
from evfi_ros.items import SECOND, Array, Item, Size
from evfi_ros.stream.intervals import all_evidence
from evfi_ros.stream.ordering import Ordering
from evfi_ros.stream.settings import Settings

_MOST_EVENTS = 1_000_000  # Of an interval.
_MOST_INTERVALS = 24
_OVERLAY_EVENTS_A_PIXEL = 0.12


@dataclass(frozen=True)
class Result:
    """A calibration, the correlation of events and frames under it, and a picture of before and after.

    `registered` is False if too little moved to check the geometry, which was then taken to be the identity.
    """

    calibration: Calibration
    match: float
    registered: bool
    overlay: Array


def _of_one_size(evidence: Iterable[Evidence]) -> Iterator[Evidence]:
    shape = None
    for each in evidence:
        if each.first.shape != (shape := shape or each.first.shape):
            raise EvfiError("its frames change size; choose a part with --start and --duration")
        yield each


def calibrate(items: Iterable[Item], settings: Settings) -> Result:
    ordering = Ordering(settings)
    intervals = _of_one_size(all_evidence(items, ordering, _MOST_EVENTS))
    evidence = heapq.nlargest(_MOST_INTERVALS, intervals, lambda each: each.liveliness)
    if not evidence or (event_size := ordering.alignment.event_size) is None:
        raise EvfiError("has no two frames with events between them; evfi info shows what it holds")
    frame_size = evidence[0].frame_size

    fit = Fit(np.eye(3))
    if event_size == frame_size:
        timing = _timing(evidence, Calibration(np.eye(3)), event_size)
        fit = Fit(np.eye(3), timing.best_lag if timing.is_clear else 0)
    fit = register(evidence, event_size, fit if event_size == frame_size else None)
    calibration = Calibration(fit.homography, event_size=event_size, frame_size=frame_size)
    timing = _timing(evidence, calibration, event_size)
    if not (fit.is_clear or (event_size == frame_size and timing.is_clear)):
        raise EvfiError(
            f"there is too little motion to align the cameras (best match {fit.match:.2f}): record a few seconds "
            "of turning the rig to and fro in front of a textured scene"
        )
    offset = settings.time_offset - timing.best_lag / SECOND
    calibration = replace(calibration, time_offset=offset, inverted=fit.correlation < 0)
    return Result(
        calibration, timing.match, fit.is_clear, _overlay(evidence[len(evidence) // 3], calibration, timing.best_lag)
    )


def _timing(evidence: list[Evidence], calibration: Calibration, event_size: Size) -> LagEstimate:
    timing, grid = LagEstimate(memory=1), SensorGrid(calibration, event_size, evidence[0].frame_size)
    for each in evidence:
        timing.add(grid.correlations(each))
    return timing


def _overlay(evidence: Evidence, calibration: Calibration, lag: int) -> Array:
    assert calibration.event_size is not None
    event_size, view = calibration.event_size, View.of(evidence.frame_size)
    stretched = Calibration(View.of(event_size, size=view.size).matrix)
    half = round(_OVERLAY_EVENTS_A_PIXEL * event_size[0] * event_size[1] / 2)
    bright = cv2.normalize(evidence.second, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    panels = {}
    for label, mapping, t in (("before", stretched, evidence.end), ("after", calibration, evidence.end + lag)):
        nearby = evidence.events.between(t - REACH // 6, t + REACH // 6)
        middle = int(np.searchsorted(nearby.t, t))
        shown = PixelMap(mapping, event_size, view)(nearby[max(middle - half, 0) : middle + half])
        panels[label] = draw_events(shown, view.size, bright)
    return side_by_side(panels)
