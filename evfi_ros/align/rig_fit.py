"""From a rough homography to a real rig: lens distortion and the baseline's direction, despite near objects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from evfi_ros.align.evidence import Evidence
from evfi_ros.align.geometry import Calibration, Lens, Parallax, transform
from evfi_ros.align.local import LocalSearch
from evfi_ros.align.matches import Matches, find_matches
from evfi_ros.align.search import guesses
from evfi_ros.align.sensor_grid import SensorGrid
from evfi_ros.align.timing import LagEstimate, working_cell
from evfi_ros.items import Array, Size
from evfi_ros.shutter.timing import Shutter

_REACHES = (12, 10, 10, 20)  # Cells, in each round of matching. The last must reach the near objects.
_FEWEST = 24  # Matches.
_STEPS = 8
_ALONG = 0.1  # The weight of a miss along the baseline, or a lens would bulge to take in a near object.
_WORST = 4  # The most that a match's misfit counts.
_MOST_STRETCH = 50
_TO_CHOOSE, _TO_TIME = 4, 10  # Intervals: to choose between starting points, and to find the lag.
_LEAST_AGREEMENT = 0.15
_CLOSE = 0.6  # Frame cells by which a match may miss and still agree.
_LENS_GAIN = 0.93  # The misfit with a lens, over that without, which makes one worth having.
_USUAL_SECOND = 0.7  # A lens's second radial term, over the square of its first.
_NEAR, _LEAST_NEAR, _IN_LINE = 1.5, 0.015, 0.6  # Cells off the main surface; share of the matches; share of those.
_LEAST_RANGE = 0.07  # Of the frame's width: the parallax to search, however little was seen.


@dataclass(frozen=True)
class RigFit:
    """A calibration, and the share of the patches of events whose match agrees with it."""

    calibration: Calibration
    agreement: float
    lag: float
    known: Calibration  # Its lenses and baseline are kept.

    @property
    def is_clear(self) -> bool:
        return self.agreement >= _LEAST_AGREEMENT


def _main_axes(miss: Array, close: float) -> Array:
    """Return as columns the direction across most of the larger misses, and the one along them."""
    length = np.hypot(*miss.T)[:, None] + 1e-12
    votes = miss / length * np.minimum(length / close, 3)
    return np.asarray(np.linalg.eigh(votes.T @ votes)[1])


def _least_squares(misses: Callable[[Array], Array], start: Array, close: float) -> tuple[Array, Array]:
    """Return the parameters, and each match's two misfits.

    Things at other distances miss along the baseline only. So robust weights are given along and across it apart,
    which lets those things tell all that they can.
    """
    values, nudges = start, 1e-5 * np.eye(len(start))
    for scale in np.geomspace(2.5 * close, 1.5 * close, _STEPS):
        axes = _main_axes(miss := misses(values), close)
        slopes = np.array([((misses(values + nudge) - miss) @ axes).ravel() / 1e-5 for nudge in nudges])
        miss = (miss @ axes).ravel()
        weights = np.tile((1, _ALONG), len(miss) // 2) / (1 + np.square(miss / scale)) ** 2
        normal = np.einsum("an,bn->ab", slopes * weights, slopes)
        damped = normal + np.diag(1e-6 * normal.diagonal() + 1e-9)
        values = values - np.linalg.solve(damped, np.einsum("an,n->a", slopes, weights * miss))
    return values, np.minimum(np.square(misses(values) @ axes / close), _WORST)


def _unit(size: Size) -> Array:
    """Return a camera matrix with the picture's corners at about 0.6, which keeps a lens's terms small."""
    return np.array([[max(size), 0, (size[0] - 1) / 2], [0, max(size), (size[1] - 1) / 2], [0, 0, 1.0]])


def _rough(sources: Array, targets: Array, close: float) -> list[Array]:
    """Return homographies to start from. A free one may slant to pass through two surfaces, and a similarity cannot."""
    if (free := cv2.findHomography(sources, targets, cv2.RANSAC, 3 * close)[0]) is None:
        return []
    mirror = np.diag([np.sign(np.linalg.det(free)), 1, 1])
    similar = cv2.estimateAffinePartial2D(sources @ mirror[:2, :2], targets, ransacReprojThreshold=1.5 * close)[0]
    return [free] if similar is None else [free, np.vstack([similar, (0, 0, 1)]) @ mirror]


def _bending(values: Array) -> Array:
    """Return the two radial terms. Until the second is fitted, it goes with the first as in ordinary lenses."""
    first, second = np.append(values[8:], (0, 0))[:2]
    return np.array([first, _USUAL_SECOND * first**2 + second])


def _fit_points(sources: Array, targets: Array, close: float, *, finds_lens: bool) -> tuple[Array, Array] | None:
    """Return the homography between unit coordinates, and as much radial distortion after it as is worth having."""

    def misses(values: Array) -> Array:
        points, (first, second) = transform(np.append(values[:8], 1).reshape(3, 3), sources), _bending(values)
        squared = np.square(points).sum(axis=1, keepdims=True)
        return np.asarray(points * (1 + first * squared + second * squared**2) - targets)

    def from_start(rough: Array) -> tuple[Array, Array]:
        values, misfit = _least_squares(misses, rough.ravel()[:8], close)
        for terms in (1, 2) if finds_lens else ():
            bent, bent_misfit = _least_squares(misses, np.append(values, (0, 0))[: 8 + terms], close)
            fitted = np.minimum(misfit, bent_misfit) < _WORST
            # Beyond the matches, the distortion must not fold the picture back on itself.
            slopes = 1 + (3, 5) * _bending(bent) @ np.linspace(0, 0.6, 20) ** [[1], [2]]
            if bent_misfit[fitted].sum() < _LENS_GAIN * misfit[fitted].sum() and slopes.min() > 0.2:
                values, misfit = bent, bent_misfit
        return values, misfit

    if not (fits := list(map(from_start, _rough(sources, targets, close)))):
        return None
    values, _ = min(fits, key=lambda fit: fit[1].sum())
    homography = np.append(values[:8], 1).reshape(3, 3)
    return (homography, _bending(values)) if np.linalg.cond(homography) < _MOST_STRETCH else None


def fit_matches(matches: Matches, known: Calibration, sizes: tuple[Size, Size]) -> Calibration | None:
    """Only the two lenses' difference shows, so it is all put on the frame camera's, unless that one is known."""
    units, lenses = list(map(_unit, sizes)), [known.event_lens, known.frame_lens]
    points = [
        transform(np.linalg.inv(unit), lens.undistort(each) if lens else each)
        for each, unit, lens in zip(matches[:2], units, lenses, strict=True)
    ]
    bent = int(bool(lenses[0]) or not lenses[1])
    close = _CLOSE * working_cell(sizes[bent]) / max(sizes[bent])
    if (found := _fit_points(points[1 - bent], points[bent], close, finds_lens=not lenses[bent])) is None:
        return None
    if found[1].any():
        lenses[bent] = Lens(units[bent], np.append(found[1], (0, 0)))
    homography = units[1] @ (found[0] if bent else np.linalg.inv(found[0])) @ np.linalg.inv(units[0])
    if parallax := known.parallax:
        # The baseline's unit goes with the homography's, which now belongs to the scene's main surface.
        middle = np.append(units[0][:2, 2], 1)
        homography *= (known.homography @ middle)[2] / (homography @ middle)[2]
        parallax = replace(parallax, farthest=min(parallax.farthest, -parallax.nearest / 2))
    return replace(known, homography=homography, event_lens=lenses[0], frame_lens=lenses[1], parallax=parallax)


def _parallax(calibration: Calibration, matches: Matches, frame_size: Size) -> Parallax | None:
    """Return the line along which the matches of things at other distances lie, if there are such."""
    lens, cell = calibration.frame_lens, working_cell(frame_size)
    expected = calibration.frame_pixels(matches.in_events)
    off = lens.undistort(matches.in_frame) - lens.undistort(expected) if lens else matches.in_frame - expected
    off = off[np.hypot(*off.T) > _NEAR * cell]
    angles = np.linspace(0, np.pi, 180, endpoint=False)
    in_line = np.abs(np.outer(off[:, 0], np.sin(angles)) - np.outer(off[:, 1], np.cos(angles))) < _CLOSE * cell
    chosen = off[in_line[:, in_line.sum(axis=0).argmax()]]
    if len(chosen) < max(_LEAST_NEAR * len(expected), _IN_LINE * len(off), _FEWEST / 3):
        return None
    direction = np.linalg.svd(chosen, full_matrices=False)[2][0]
    direction *= np.sign(np.median(chosen @ direction))
    low, high = np.percentile(chosen @ direction, (5, 95))
    # What stood out is usually the nearer, but it may have been the farther.
    nearest = max(2 * high, _LEAST_RANGE * frame_size[0])
    depth = (calibration.homography @ np.append(matches.in_events.mean(axis=0), 1))[2]
    return Parallax(np.append(direction * depth, 0), float(min(2 * low, -nearest / 2)), float(nearest))


def _agreeing(calibration: Calibration, matches: Matches, frame_size: Size) -> int:
    expected = calibration.frame_pixels(matches.in_events)
    off = matches.in_frame - expected
    if parallax := calibration.parallax:
        axis = calibration.frame_pixels(matches.in_events, parallax.nearest / 2) - expected
        off -= axis * ((off * axis).sum(axis=1) / (np.square(axis).sum(axis=1) + 1e-9))[:, None]
    return int((np.hypot(*off.T) < _CLOSE * working_cell(frame_size)).sum())


def _improved(fit: RigFit, evidence: Sequence[Evidence], event_size: Size, shutter: Shutter, reach: int) -> RigFit:
    """Match, fit the geometry again, and then the lag, which would otherwise pass for parallax."""
    sizes = event_size, evidence[0].frame_size
    search = LocalSearch(replace(fit.calibration, parallax=None), *sizes)
    matches = find_matches(search, evidence, fit.lag, shutter, reach)
    if len(matches.in_events) < _FEWEST or (calibration := fit_matches(matches, fit.known, sizes)) is None:
        return replace(fit, agreement=0.0)
    timing, grid = LagEstimate(memory=1), SensorGrid(replace(calibration, parallax=None), *sizes)
    for each in evidence[:_TO_TIME]:
        timing.add(grid.correlations(each))
    calibration = replace(calibration, parallax=calibration.parallax or _parallax(calibration, matches, sizes[1]))
    agreement = _agreeing(calibration, matches, sizes[1]) / matches.tried
    return RigFit(calibration, agreement, timing.best_lag if timing.is_clear else fit.lag, fit.known)


def find_rig(
    evidence: Sequence[Evidence],
    event_size: Size,
    starts: Sequence[Calibration],
    lag: float,
    shutter: Shutter,
    *,
    trusts_starts: bool = True,
) -> RigFit:
    """Go on from the best of `starts`, or if none holds, search all placements. Trusted lenses and baselines stay."""
    evidence = sorted(evidence, key=lambda each: -each.liveliness)
    few = evidence[:_TO_CHOOSE]

    def tried(start: Calibration) -> RigFit:
        known = start if trusts_starts else replace(start, frame_lens=None, parallax=None)
        return _improved(RigFit(start, 0.0, lag, known), few, event_size, shutter, _REACHES[0])

    fits = list(map(tried, starts))
    if all(fit.agreement < _LEAST_AGREEMENT for fit in fits):
        found = guesses(few, event_size, lag, 3)
        fits += (tried(Calibration(each, inverted=inverted)) for _, each in found for inverted in (False, True))
    return refitted(max(fits, key=lambda each: each.agreement), evidence, event_size, shutter)


def refitted(fit: RigFit, evidence: Sequence[Evidence], event_size: Size, shutter: Shutter) -> RigFit:
    for reach in _REACHES[1:]:
        fit = _improved(fit, evidence, event_size, shutter, reach) if fit.agreement else fit
    return fit
