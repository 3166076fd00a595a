"""Fitting how a camera's levels follow the events, and the events' exact lag, once the shutter is known."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evfi_ros.events.grid import Grid
from evfi_ros.items import MILLISECOND, Array, Events
from evfi_ros.shutter.integral import Response, double_integral
from evfi_ros.shutter.patches import SIDE, Patches
from evfi_ros.shutter.timing import Shutter, on_row_clocks

_DARKS = (0.03, 0.06, 0.1, 0.16, 0.25, 0.4, 0.6)
_GAMMAS = (1.0, 2.2)
_MEMORY = 0.9  # For each pair of frames.
_TERMS = 4


def _terms(patches: Patches, shutters: Sequence[Shutter], step: float) -> Array:
    """Return for each patch, in events: the change that they predict, their number, and what gamma and lag add."""
    (start, end), count, shutter = patches.times, len(patches.heights), shutters[1]
    times = [t + shutter.lag for t in patches.times]
    widths = [max(each.exposure, (end - start) // 10) for each in shutters]
    events = patches.events
    if shutter.readout:
        late = patches.heights[:, None] * shutter.readout
        events = on_row_clocks(events, late, times[0] - widths[0] // 2, times[1] + widths[1] // 2)

    def counts(some: Events) -> Array:
        return np.bincount(2 * some.y.astype(np.int64) + some.p, None, 2 * count).reshape(-1, 2).T / SIDE**2

    def blur(gamma: float) -> Array:
        response, grid = Response(-step, step, gamma), Grid.in_place((SIDE**2, count), 1, (count, SIDE**2))
        first, second = (
            double_integral(events, t, Shutter(each.exposure), response, grid).log_gain.mean(axis=1)
            for t, each in zip(times, shutters, strict=True)
        )
        return np.asarray((first - second) / step)

    darker, brighter = counts(events.between(*times))
    first_rate, second_rate = (
        np.diff(counts(events.between(t - width // 2, t + width // 2)), axis=0)[0] * MILLISECOND / width
        for t, width in zip(times, widths, strict=True)
    )
    linear, curved = map(blur, _GAMMAS)
    return np.stack([brighter - darker + linear, brighter + darker, curved - linear, second_rate - first_rate])


class ResponseFit:
    """Least squares over the recent pairs of frames.

    Attributes:
        response: The result, but for its `match`.
        lag: The result, in nanoseconds.
    """

    def __init__(self) -> None:
        self.response, self.lag = Response(), 0
        self._moments = np.zeros((_TERMS + len(_DARKS),) * 2)  # Of the terms, then of the change for each dark level.

    def shift(self, step: int) -> None:
        """Count the lag from an origin that is later by `step`."""
        move = np.eye(len(self._moments))
        move[0, _TERMS - 1] = step / MILLISECOND
        self._moments, self.lag = move @ self._moments @ move.T, self.lag - step

    def add(self, patches: Patches, shutters: Sequence[Shutter]) -> None:
        before, changes = self._moments, [patches.change(dark) for dark in _DARKS]
        # The blur depends on the steps, of which nothing is known at first.
        for _ in range(1 if before.any() else 2):
            rows = np.vstack([_terms(patches, shutters, self.response.step), changes])
            rows[0] -= shutters[1].lag / MILLISECOND * rows[_TERMS - 1]
            rows -= rows.mean(axis=1, keepdims=True)
            self._moments = _MEMORY * before + np.einsum("an,bn->ab", rows, rows)
            self._solve()

    def _solve(self) -> None:
        normal, sides = self._moments[:_TERMS, :_TERMS], self._moments[:_TERMS, _TERMS:]
        # Where blur is too slight to show the gamma, it stays halfway.
        prior = np.diag([0, 0.02, 0.002, 0]) * normal[0, 0] + 1e-9 * np.eye(_TERMS)
        usual = np.outer([0, 0, 0.5, 0], sides[0] / (normal[0, 0] + 1e-9))
        solutions = np.linalg.solve(normal + prior, sides + prior @ usual)
        misfits = 1 - (solutions * sides).sum(axis=0) / (np.diag(self._moments)[_TERMS:] + 1e-9)
        best = int(misfits.argmin())
        step, imbalance, curved, late = solutions[:, best]
        step = float(np.clip(step, 0.01, 2))
        imbalance = float(np.clip(imbalance, -0.8 * step, 0.8 * step))
        gamma = float(np.clip(_GAMMAS[0] + curved / step * (_GAMMAS[1] - _GAMMAS[0]), 1, 2.4))
        self.response = Response(imbalance - step, imbalance + step, gamma, _DARKS[best], misfit=float(misfits[best]))
        self.lag = round(late / step * MILLISECOND)
