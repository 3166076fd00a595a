"""The homography, lag and polarity under which events best explain the frames' changes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from evfi_ros.align.evidence import REACH, Evidence
from evfi_ros.align.geometry import pixel_centres, transform
from evfi_ros.align.search import band, cell_matrix, guesses
from evfi_ros.items import MILLISECOND, Array, Size

_WORKING_WIDTHS = (64, 128, 340)
_LEAST_MATCH = 0.35
_LEAST_SPREAD = 0.4  # Share of the shared view in which something must move.
_ZONES = 6
_ALIGNED = 0.7  # Pixels.
_SEARCHED_LAGS = (0, 24 * MILLISECOND, -24 * MILLISECOND)
_MOST_SEARCHED = 6
_MOST_POINTS = 6000  # Of each interval, in one step.
_LAG_STEP = 2 * MILLISECOND


@dataclass(frozen=True, eq=False)
class Fit:
    """A registration, and how well it is supported.

    Attributes:
        homography: From event pixels to frame pixels.
        lag: Nanoseconds by which the events are late.
        correlation: Of events and frames; negative for the opposite polarity.
        spread: The share of the shared view in which they agree.
        moved: By how many frame pixels the last step moved the events, where there are any.
    """

    homography: Array
    lag: float = 0.0
    correlation: float = 0.0
    spread: float = 0.0
    moved: float = np.inf

    @property
    def match(self) -> float:
        return abs(self.correlation)

    @property
    def is_clear(self) -> bool:
        return self.match >= _LEAST_MATCH and self.spread >= _LEAST_SPREAD


class _Level:
    """The evidence at one resolution, and Gauss-Newton steps on it."""

    def __init__(self, evidence: Sequence[Evidence], event_size: Size, width: int) -> None:
        self._evidence, self._event_size = evidence, event_size
        self._cell = max(round(max(evidence[0].frame_size) / width), 1)
        changes = [each.change(self._cell) for each in evidence]
        self._changes = [band(change, 1) for change, _ in changes]
        self._usable = [cv2.erode(usable.view(np.uint8), np.ones((3, 3))).view(bool) for _, usable in changes]
        height, width = self._changes[0].shape
        self._size = width, height
        # Steps are taken in coordinates from -1 to 1, where all eight parameters are of one size.
        self._to_unit = np.array([[2 / width, 0, -1], [0, 2 / width, -height / width], [0, 0, 1]])
        self._points = transform(self._to_unit, pixel_centres(self._size)).astype(np.float32)

    def _seen(self, each: Evidence, lag: float, warp: Array, event_cell: int) -> Array:
        sums = each.sums(lag, self._event_size, event_cell)
        return band(cv2.warpPerspective(sums, warp, self._size, borderMode=cv2.BORDER_REFLECT), 1)

    def step(self, fit: Fit) -> Fit:
        """Return `fit` after one step, with the scores that it had before."""
        to_cells = np.linalg.inv(cell_matrix(self._cell)) @ fit.homography
        event_cell = max(int(abs(np.linalg.det(to_cells[:2, :2] / to_cells[2, 2])) ** -0.5), 1)
        warp = to_cells @ cell_matrix(event_cell)
        whole = np.ones([max(side // event_cell, 1) for side in self._event_size[::-1]], np.uint8)
        shared = cv2.erode(cv2.warpPerspective(whole, warp, self._size), np.ones((5, 5)), borderValue=0).view(bool)
        normal, gradient, totals = np.zeros((9, 9)), np.zeros(9), np.zeros(3)
        agreement = np.zeros(shared.shape, np.float32)
        for each, change, usable in zip(self._evidence, self._changes, self._usable, strict=True):
            earlier, seen, later = (
                self._seen(each, fit.lag + step, warp, event_cell) for step in (-_LAG_STEP, 0, _LAG_STEP)
            )
            chosen = np.flatnonzero(shared & usable)
            a, b = seen.ravel()[chosen], change.ravel()[chosen]
            products = np.array([a @ b, a @ a, b @ b], float)
            if not products.all():
                continue
            weight = (products[1] * products[2]) ** -0.25  # Between one vote for each interval and one for each event.
            totals += weight * np.array([products[0], *[np.sqrt(products[1] * products[2])] * 2])
            agreement += weight * seen * change * (shared & usable)
            strength = np.abs(b) + np.abs(a) * np.sqrt(products[2] / products[1])
            strongest = np.sort(np.argpartition(strength, max(len(a) - _MOST_POINTS, 0))[-_MOST_POINTS:])
            slopes = self._slopes(seen, (later - earlier) / 2, chosen[strongest])
            contrast = products[0] / products[1]
            # What only makes the events stronger or weaker is no movement.
            slopes -= np.outer(a[strongest], a[strongest] @ slopes / (a[strongest] @ a[strongest] + 1e-9))
            normal += weight * contrast**2 * slopes.T @ slopes
            gradient += weight * contrast * slopes.T @ (b - contrast * a)[strongest]
        if not np.trace(normal):
            return replace(fit, correlation=0.0, spread=0.0, moved=0.0)
        # Damping holds back what the evidence does not decide.
        change = np.linalg.solve(normal + np.diag(1e-3 * normal.diagonal() + 1e-7 * np.trace(normal)), gradient)
        unit = np.linalg.inv(self._to_unit @ np.linalg.inv(cell_matrix(self._cell)))
        move = (
            unit
            @ np.linalg.inv(np.eye(3) + np.append(np.clip(change[:8], -0.1, 0.1), 0).reshape(3, 3))
            @ np.linalg.inv(unit)
        )
        agreement *= np.sign(totals[0])
        active = transform(unit, self._points[agreement.ravel() >= 0.2 * agreement.max()])
        moved = float(np.linalg.norm(transform(move, active) - active, axis=1).mean())
        lag = float(np.clip(fit.lag + np.clip(change[8], -5, 5) * _LAG_STEP, -REACH, REACH))
        homography = move @ fit.homography
        return Fit(homography / homography[2, 2], lag, totals[0] / totals[1], _spread(agreement, shared), moved)

    def _slopes(self, seen: Array, by_lag: Array, chosen: Array) -> Array:
        """Return how the events' picture changes with each of the homography's eight parameters and the lag."""
        dx, dy = (cv2.Sobel(seen, -1, *axis, ksize=1).ravel()[chosen] * self._size[0] / 4 for axis in ((1, 0), (0, 1)))
        x, y = self._points[chosen].T
        radial = -(dx * x + dy * y)
        return np.c_[dx * x, dx * y, dx, dy * x, dy * y, dy, radial * x, radial * y, by_lag.ravel()[chosen]].astype(
            float
        )

    def refine(self, fit: Fit, steps: int) -> Fit:
        for _ in range(steps):
            before, fit = fit, self.step(fit)
            if fit.moved < 0.02 * self._cell and abs(fit.lag - before.lag) < MILLISECOND / 10:
                break
        return fit


def _spread(agreement: Array, shared: Array) -> float:
    x, y, width, height = cv2.boundingRect(shared.view(np.uint8))
    zones = cv2.resize(agreement[y : y + height, x : x + width], (_ZONES, _ZONES), interpolation=cv2.INTER_AREA)
    return float((zones > 0.1 * zones.mean()).mean()) if zones.mean() > 0 else 0.0


def register(evidence: Sequence[Evidence], event_size: Size, start: Fit | None = None) -> Fit:
    """Return the best fit. If `start` is right already, or nothing is clearly better, it is the one returned."""
    middle = _Level(evidence, event_size, _WORKING_WIDTHS[1])
    if start is not None:
        start = replace(middle.step(start), homography=start.homography, lag=start.lag)
        if start.match >= _LEAST_MATCH and (start.moved < _ALIGNED / 2 or not start.is_clear):
            return start
    coarse = _Level(evidence, event_size, _WORKING_WIDTHS[0])
    best = middle.refine(coarse.refine(start, 8), 8) if start else Fit(np.eye(3))
    searched = sorted(evidence, key=lambda each: -len(each.events))[:_MOST_SEARCHED]
    for lag in _SEARCHED_LAGS:
        if best.is_clear and best.match > 1.5 * _LEAST_MATCH:
            break
        fits = [coarse.refine(Fit(homography, lag), 10) for _, homography in guesses(searched, event_size, lag, 3)]
        found = middle.refine(max(fits, key=lambda fit: fit.match), 10)
        best = max(best, found, key=lambda fit: (fit.is_clear, fit.match))
    if start is not None and not (best.is_clear and best.match > start.match + 0.015):
        return start
    if best.is_clear:
        fine = _Level(evidence, event_size, _WORKING_WIDTHS[2]).refine(best, 8)
        best = replace(best, homography=fine.homography, lag=fine.lag)
        corners = pixel_centres((2, 2)) * np.multiply(event_size, 0.6) + np.multiply(event_size, 0.2)
        if (
            start
            and np.abs(transform(best.homography, corners) - transform(start.homography, corners)).max() < _ALIGNED
        ):
            return replace(best, homography=start.homography)
    return best
