"""Calibrating from a recording of ordinary motion."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import cv2
import numpy as np

from evfi_ros.align.evidence import REACH, Evidence
from evfi_ros.align.geometry import Calibration, Lens, View
from evfi_ros.align.local import LocalSearch
from evfi_ros.align.pixel_map import PixelMap
from evfi_ros.align.registration import Fit, register
from evfi_ros.align.rig_fit import RigFit, find_rig, refitted
from evfi_ros.align.sensor_grid import SensorGrid
from evfi_ros.align.timing import LEAST_MATCH, LagEstimate
from evfi_ros.errors import EvfiError
from evfi_ros.evaluation.calibration_check import TwoIntervals, check
from evfi_ros.evaluation.panels import draw_events, side_by_side
from evfi_ros.items import SECOND, Array, Frame, Item, Size
from evfi_ros.shutter.meter import ShutterMeter
from evfi_ros.shutter.patches import sample
from evfi_ros.shutter.timing import Shutter
from evfi_ros.stream.intervals import all_evidence
from evfi_ros.stream.ordering import Ordering
from evfi_ros.stream.settings import Settings

_MOST_EVENTS = 1_000_000  # Of an interval.
_MOST_FITTED, _MOST_HELD_OUT = 18, 5  # Intervals, and pairs of them.
_OVERLAY_EVENTS_A_PIXEL = 0.12
_NEARLY = 0.95  # Of a free fit's agreement, at which a camera_info's lenses are believed.
_ADVICE = "record a few seconds of shaking the rig briskly, up and down too, before a textured and evenly lit scene"

Lenses = tuple[Lens | None, Lens | None]  # The event camera's and the frame camera's.


@dataclass(frozen=True)
class Result:
    """A calibration, the correlation of events and frames under it, and a picture of before and after.

    Attributes:
        registered: False if too little moved to check the geometry, which was then taken as it was given.
        gain: In dB over no events, on frames that it was not fitted to.
        lenses: Where they come from, in words.
    """

    calibration: Calibration
    match: float
    registered: bool
    overlay: Array
    gain: float
    lenses: str


def _of_one_size(evidence: Iterable[Evidence]) -> Iterator[Evidence]:
    shape = None
    for each in evidence:
        if each.first.shape != (shape := shape or each.first.shape):
            raise EvfiError("its frames change size; choose a part with --start and --duration")
        yield each


def _liveliest(intervals: Iterable[Evidence]) -> tuple[list[Evidence], list[TwoIntervals]]:
    """Of every five intervals, three may be fitted to, and the next two may check the result."""
    fitted: list[Evidence] = []
    held_out: list[TwoIntervals] = []
    for number, (before, each) in enumerate(pairwise(chain([None], intervals))):
        assert each is not None
        if number % 5 < 3:
            fitted = heapq.nlargest(_MOST_FITTED, [*fitted, each], lambda x: x.liveliness)
        elif number % 5 == 4 and before and before.second is each.first:
            held_out = heapq.nlargest(_MOST_HELD_OUT, [*held_out, (before, each)], lambda x: x[1].liveliness)
    return fitted, held_out


def calibrate(
    items: Iterable[Item], settings: Settings, lenses_of: Callable[[Size, Size], Lenses] = lambda *_: (None, None)
) -> Result:
    """`lenses_of` gives the lenses that the items come with, for sensors of those sizes."""
    ordering = Ordering(settings)
    evidence, held_out = _liveliest(_of_one_size(all_evidence(items, ordering, _MOST_EVENTS)))
    if not held_out or (event_size := ordering.alignment.event_size) is None:
        raise EvfiError("has no six frames in a row with events between them; evfi info shows what it holds")
    frame_size, applied = evidence[0].frame_size, ordering.alignment.total_offset
    given = ordering.alignment.given and _on_main_surface(ordering.alignment.given, evidence, event_size)
    stated = (None, None) if given and given.has_lenses else lenses_of(event_size, frame_size)
    found, registered = _geometry(evidence, event_size, given, stated, settings)
    timing = _timing(evidence, found, event_size)
    if not timing.is_clear:
        raise EvfiError(f"there is too little motion to align the cameras (best match {timing.match:.2f}): {_ADVICE}")
    inverted = found.inverted != timing.is_better_inverted
    found = replace(found, inverted=inverted, event_size=event_size, frame_size=frame_size)
    if shutter := _shutter(evidence, found, event_size, timing.best_lag, settings):
        found = replace(found, exposure=shutter.exposure / SECOND, readout=shutter.readout / SECOND)
    found = replace(found, time_offset=(applied - timing.best_lag) / SECOND)
    if not (checked := check(found, held_out, applied)).is_clear:
        raise EvfiError(
            f"the best calibration gains no clear amount over no events ({checked.gain:+.1f} dB): {_ADVICE}"
        )
    overlay = _overlay(evidence[len(evidence) // 3], found, timing.best_lag)
    return Result(found, timing.match, registered, overlay, checked.gain, _origin(found, given, stated))


def _origin(found: Calibration, given: Calibration | None, stated: Lenses) -> str:
    if not found.has_lenses:
        return "alike"
    lenses = found.event_lens, found.frame_lens
    if given and any(lens and lens in (given.event_lens, given.frame_lens) for lens in lenses):
        return "from the given calibration"
    kept = [camera for camera, lens in zip(("event", "frame"), lenses, strict=True) if lens and lens in stated]
    return f"from the {' and '.join(kept)} camera's camera_info" if kept else "their difference was measured"


def _geometry(
    evidence: list[Evidence], event_size: Size, given: Calibration | None, stated: Lenses, settings: Settings
) -> tuple[Calibration, bool]:
    """Return the best calibration, and whether enough has moved to tell."""
    lag: float = timing.best_lag if given and (timing := _timing(evidence, given, event_size)).is_clear else 0
    start = Fit(given.homography, lag) if given and not given.has_lenses else None
    plain = register(evidence, event_size, start) if start or not given else Fit(np.eye(3))
    if given and start and given.shares_pixels and plain.homography is start.homography and plain.match >= LEAST_MATCH:
        return given, plain.is_clear
    flat = Calibration(plain.homography, inverted=plain.correlation < 0)
    starts = [each for each in (given, flat if plain.is_clear else None) if each]
    if stated[0] and stated[1]:
        starts.append(Calibration(stated[1].matrix @ np.linalg.inv(stated[0].matrix), 0, flat.inverted, *stated))
    fit = find_rig(evidence, event_size, starts, plain.lag if plain.is_clear else lag, Shutter())
    if not fit.is_clear:
        return (flat, True) if plain.is_clear else (given or flat, False)
    # Blur and skew have been in the way so far.
    shutter = _shutter(evidence, fit.calibration, event_size, round(fit.lag), settings) or Shutter()

    def with_lenses(lenses: Lenses) -> RigFit:
        known = replace(fit.known, event_lens=lenses[0], frame_lens=lenses[1])
        return refitted(replace(fit, known=known), evidence, event_size, shutter)

    if any(stated):
        # A camera_info may be that of pictures that have since been rectified.
        fits = list(map(with_lenses, dict.fromkeys([stated, (stated[0], None), (None, None)])))
    else:
        fits = [refitted(fit, evidence, event_size, shutter)]
    least = _NEARLY * max(each.agreement for each in (*fits, fit))
    found = next(each for each in (*fits, fit) if each.agreement >= least).calibration
    # Where a homography is all there is, the fit to every pixel is finer than that to patches.
    return flat if plain.is_clear and not (found.has_lenses or found.parallax) else found, True


def _shutter(
    evidence: list[Evidence], calibration: Calibration, event_size: Size, lag: int, settings: Settings
) -> Shutter | None:
    meter, pixel_map = ShutterMeter(), PixelMap(calibration, event_size, View.of(evidence[0].frame_size))
    exposure = round(settings.exposure * SECOND) or None
    readout = None if settings.readout is None else round(settings.readout * SECOND)
    # The liveliest last, where they count most.
    for each in reversed(evidence):
        first, second = (
            Frame(t + lag, x, white=each.white) for t, x in ((each.start, each.first), (each.end, each.second))
        )
        if patches := sample(first, second, pixel_map(each.events), seen=pixel_map.coverage):
            meter.add(patches, (exposure, exposure), readout, responds=False)
    return replace(meter.shutter, lag=0) if meter.pairs else None


def _on_main_surface(given: Calibration, evidence: list[Evidence], event_size: Size) -> Calibration:
    """Return the same rig, with the homography of the scene's usual depth. A lag averages out as the motion turns."""
    if (parallax := given.parallax) is None:
        return given
    search = LocalSearch(given, event_size, evidence[0].frame_size)
    depth = float(np.median([search.locate(each, 0, Shutter()).nearness for each in evidence]))
    depth = min(max(depth, parallax.farthest), parallax.nearest / 2)
    homography = given.homography + np.outer(parallax.baseline, (0, 0, depth))
    parallax = replace(parallax, farthest=parallax.farthest - depth, nearest=parallax.nearest - depth)
    return replace(given, homography=homography, parallax=parallax)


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
