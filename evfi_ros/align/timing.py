"""How late events are, when their pixels already line up with the frames'."""

from __future__ import annotations

import numpy as np

from evfi_ros.align.evidence import REACH, Evidence
from evfi_ros.compiled import kernel
from evfi_ros.items import MILLISECOND, Array, Size

LAGS = np.arange(-REACH, REACH + 1, MILLISECOND)
_WORKING_WIDTH = 170
_MEMORY = 0.93  # For each interval, so that the estimate follows drift.
LEAST_MATCH = 0.3
_SENSOR_DELAY = 12 * MILLISECOND  # Real sensors are always late, by up to this.
SLIGHT_GAIN = 0.02  # Enough for a lag that is to be expected anyway.
CLEAR_GAIN = 0.12  # In log likelihood over the intervals; noise gives a few hundredths.
_RIVAL = 0.7  # Of the best answer's likelihood.


def working_cell(size: Size) -> int:
    return max(round(size[0] / _WORKING_WIDTH), min(2, *size))


def correlations(evidence: Evidence) -> Array:
    """Return, for each of `LAGS`, how well the events match the frames' change: from -1 to 1."""
    cell = working_cell(evidence.frame_size)
    return correlations_with(evidence, *evidence.change(cell), cell)


def correlations_with(evidence: Evidence, change: Array, usable: Array, cell: int, lags: Array = LAGS) -> Array:
    """The same for a change that lies on cells of the events' own pixels."""
    events = evidence.events
    starts, ends = (np.searchsorted(events.t, t + lags) for t in (evidence.start, evidence.end))
    products, energies = _slide(events.x, events.y, events.p, starts, ends, change, usable, cell)
    return np.asarray(products / np.sqrt((energies + 10) * (np.vdot(change, change) + 1e-3)))


@kernel
def _slide(
    x: Array, y: Array, p: Array, starts: Array, ends: Array, change: Array, usable: Array, cell: int
) -> tuple[Array, Array]:
    """Move the window of events along, so that all lags together cost little more than one."""
    height, width = change.shape
    # One more cell, which weighs nothing, takes the events that are outside.
    sums, most, per_pixel = np.zeros(height * width + 1, np.int32), 6 * cell * cell, np.float32(1 / cell)
    changes, counted = np.append(change.ravel(), np.float32(0)), np.append(usable.ravel(), False)
    cells = np.empty(len(x), np.uint32)
    for i in range(len(x)):
        row, column = np.int32((y[i] + np.float32(0.5)) * per_pixel), np.int32((x[i] + np.float32(0.5)) * per_pixel)
        cells[i] = row * width + column if (row < height) & (column < width) else height * width
    products, energies = np.zeros(len(starts)), np.zeros(len(starts))
    product, energy = 0.0, 0
    start = end = starts[0]
    for lag in range(len(starts)):
        for first, stop, direction in ((end, ends[lag], 1), (start, starts[lag], -1)):
            places, brighter = cells[first:stop], p[first:stop]
            for i in range(len(places)):
                place = places[i]
                before = min(max(sums[place], -most), most)
                sums[place] += direction * (2 * np.int32(brighter[i]) - 1)
                step = (min(max(sums[place], -most), most) - before) * counted[place]
                product += step * changes[place]
                energy += step * (2 * before + step)
        start, end = starts[lag], ends[lag]
        products[lag], energies[lag] = product, energy
    return products, energies


def likelihoods(correlation: Array) -> Array:
    """Return the log likelihood of each lag, in a row for the given polarity and one for the opposite."""
    return np.asarray(-np.log1p(-(np.clip([correlation, -correlation], 0, 0.97) ** 2)))


def typical_match(likelihood: float) -> float:
    """Return the correlation that has this likelihood."""
    return float(np.sqrt(-np.expm1(-likelihood)))


def is_only_answer(likelihood: Array, inverted: int, index: int) -> bool:
    """Return whether no other peak comes near, as one does for each period of a vibration or a fan."""
    curve, rivals = likelihood[inverted], likelihood.copy()
    dips = np.flatnonzero(curve < curve[index] / 2)
    rivals[inverted, dips[dips < index].max(initial=0) : dips[dips > index].min(initial=len(curve))] = 0
    return bool(rivals.max() < _RIVAL * curve[index])


def lag_index(lag: float) -> int:
    return int(np.abs(LAGS - lag).argmin())


class LagEstimate:
    """Gathers `correlations`, and changes its mind only when one other lag, and no second, is clearly better.

    Attributes:
        lag: Nanoseconds.
        inverted: The events have the opposite polarity.
        match: The typical correlation at the best lag.
    """

    def __init__(self, memory: float = _MEMORY, lag: int = 0) -> None:
        self._memory = memory
        self._likelihood = np.zeros((2, len(LAGS)))
        self._weight = 0.0
        self.lag, self.inverted, self.match = lag, False, 0.0

    @property
    def is_clear(self) -> bool:
        return self.match >= LEAST_MATCH

    @property
    def is_unique(self) -> bool:
        return is_only_answer(self._likelihood, *self._best)

    @property
    def _best(self) -> tuple[int, int]:
        return divmod(int(self._likelihood.argmax()), len(LAGS))

    def add(self, correlation: Array) -> None:
        if np.abs(correlation).max() < LEAST_MATCH / 2:
            return  # Nothing moved, which says nothing against what is known.
        self._likelihood = self._memory * self._likelihood + likelihoods(correlation)
        self._weight = self._memory * self._weight + 1
        inverted, best = self._best
        self.match = typical_match(self._likelihood[inverted, best] / self._weight)
        gain = self._likelihood[inverted, best] - likelihood_at(self._likelihood, self.lag, self.inverted)
        # One interval alone must be very sure, and a repetitive motion can fake the opposite polarity.
        needed = CLEAR_GAIN * (2.5 if self._weight < 1.5 else 1) * (5 if inverted != self.inverted else 1)
        if is_usual(LAGS[best]) and inverted == self.inverted:
            needed = SLIGHT_GAIN
        if self.is_clear and gain > needed and 0 < best < len(LAGS) - 1 and self.is_unique:
            self.lag, self.inverted = self.best_lag, bool(inverted)

    @property
    def is_better_inverted(self) -> bool:
        """Whether the opposite polarity is the likelier, however slight its lead."""
        return bool(self._likelihood[1].max() > self._likelihood[0].max())

    @property
    def best_lag(self) -> int:
        """The likeliest lag, however slight its lead."""
        inverted, best = self._best
        if not 0 < best < len(LAGS) - 1:
            return self.lag
        before, at, after = self._likelihood[inverted, best - 1 : best + 2]
        return round(LAGS[best] + MILLISECOND * (after - before) / (2 * (2 * at - before - after) + 1e-12))


def likelihood_at(likelihood: Array, lag: int, inverted: bool) -> float:
    return float(np.interp(lag, LAGS, likelihood[int(inverted)]))


def is_usual(lag: int) -> bool:
    return bool(0 <= lag <= _SENSOR_DELAY)
