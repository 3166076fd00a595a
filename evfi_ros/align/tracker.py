"""Following the lag, the polarity and the registration. A change must predict intervals that did not suggest it."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np

from evfi_ros.align.evidence import LIVELY, Evidence
from evfi_ros.align.geometry import Calibration
from evfi_ros.align.proven_lag import ProvenLag
from evfi_ros.align.registration import Fit, register
from evfi_ros.align.rig_fit import find_rig
from evfi_ros.align.sensor_grid import SensorGrid, is_distinctive
from evfi_ros.align.timing import LEAST_MATCH, is_only_answer, lag_index, likelihoods, typical_match
from evfi_ros.items import Array, Size
from evfi_ros.shutter.timing import Shutter

_FIRST_LOOKS = 16
_FEWEST_TO_REGISTER, _MOST_TO_REGISTER, _TO_PROVE = 3, 8, 2  # Intervals.
_LONGEST_PAUSE = 40  # Looks between two attempts to register.
_SMALLEST_SIDE = 48
_FALLEN = 0.6  # Of the usual match.
_LOST_FOR = 4  # Looks.
# By how much a registration must raise the match. Clipped or noisy pictures alone can give a wrong one a tenth.
_GAIN_OVER_GIVEN, _GAIN_OVER_OWN = 0.15, 0.005


@dataclass(frozen=True)
class Verdict:
    """The alignment to use after a look at one interval.

    Attributes:
        match: The correlation of its events and frames, or None if too little moved to tell.
        typical: That of the recent intervals, at their best lag.
        is_settled: Nothing is being tried or doubted, so the next look can wait.
    """

    calibration: Calibration | None
    lag: int = 0
    match: float | None = None
    typical: float = 0.0
    is_settled: bool = False


@dataclass
class _Trial:
    """A registration, and what later intervals say of it and of the one in use."""

    grid: SensorGrid
    lag: int
    evidence: list[Evidence] = field(default_factory=list)
    own: list[Array] = field(default_factory=list)
    present: list[Array] = field(default_factory=list)


class AlignmentTracker:
    """One thread at a time calls `examine`, with the sensor's own events and the camera's whole frames."""

    def __init__(self, given: Calibration | None, event_size: Size, frame_size: Size, *, predicts: bool) -> None:
        self._sizes, self._predicts = (event_size, frame_size), predicts
        self._registers = min(*event_size, *frame_size) >= _SMALLEST_SIDE and not (given and given.has_lenses)
        self._given = SensorGrid(given, *self._sizes) if given else None
        self._evidence = deque[Evidence](maxlen=_MOST_TO_REGISTER)
        self._trial: _Trial | None = None
        self._looks = 0
        self._use(self._given)

    def _use(self, grid: SensorGrid | None, lag: int = 0) -> None:
        self._grid, self._timing = grid, ProvenLag(lag, steady=not self._predicts)
        self._flipped = replace(grid.calibration, inverted=not grid.calibration.inverted) if grid else None
        self._usual_match = 0.0
        self._misses = 0  # Looks in a row with a poor match.
        self._pause, self._attempt_in = 0, _FEWEST_TO_REGISTER

    def glance(self, evidence: Evidence) -> Verdict:
        """Try a sensor's usual delay on an interval whose later events are not in yet."""
        assert self._grid is not None
        self._timing.try_usual_delay(self._grid.correlations(evidence))
        return Verdict(self._grid.calibration, self._timing.lag)

    def examine(self, evidence: Evidence) -> Verdict:
        self._looks += 1
        if self._grid:
            self._grid.follow_depth(evidence, self._timing.lag)
        correlation, match = self._grid.correlations(evidence) if self._grid else None, None
        if correlation is not None:
            self._timing.add(correlation)
            if evidence.liveliness >= LIVELY or self._timing.match >= LEAST_MATCH:
                match = self._timing.match
                self._watch(evidence, float(np.abs(correlation).max()))
        if self._trial:
            self._try(self._trial, evidence, correlation)
        elif self._registers and evidence.liveliness:
            self._gather(evidence)
        calibration = self._grid.calibration if self._grid and not self._timing.inverted else self._flipped
        return Verdict(calibration, self._timing.lag, match, self._timing.estimate.match, self._is_settled)

    @property
    def _is_settled(self) -> bool:
        is_searching = (self._misses or not self._grid) and self._registers and self._pause < 2 * _MOST_TO_REGISTER
        return not (self._looks < _FIRST_LOOKS or self._trial or self._timing.is_in_doubt or is_searching)

    def _watch(self, evidence: Evidence, match: float) -> None:
        """Notice that the registration has stopped fitting, as after a bump, and give up one that was our own."""
        if match >= max(_FALLEN * self._usual_match, LEAST_MATCH):
            self._usual_match += (match - self._usual_match) / 4
            self._misses = 0
            return
        if not self._misses and self._usual_match > 1.5 * LEAST_MATCH:
            self._evidence.clear()
            self._trial, self._pause, self._attempt_in = None, 0, _FEWEST_TO_REGISTER
        self._misses += 1
        self._usual_match *= 0.95
        if self._grid is self._given:
            return
        if self._given:
            if np.abs(self._given.correlations(evidence)).max() > max(match + _GAIN_OVER_GIVEN, LEAST_MATCH):
                self._use(self._given)
        elif self._misses >= _LOST_FOR and match < LEAST_MATCH / 2 and not self._trial:
            self._use(None, self._timing.lag)

    def _gather(self, evidence: Evidence) -> None:
        if self._attempt_in <= _MOST_TO_REGISTER:
            if not is_distinctive(evidence):
                return
            self._evidence.append(evidence)
        self._attempt_in -= 1
        if self._attempt_in > 0:
            return
        self._attempt_in = self._pause = min(max(2 * self._pause, 4), _LONGEST_PAUSE)
        gathered, own = list(self._evidence), self._grid.calibration if self._grid else None
        if own and self._grid is not self._given and not self._misses:
            self._refit(gathered, [own], self._timing.lag)
            return
        present = Fit(own.homography, self._timing.lag) if own and not own.has_lenses else None
        fit = register(gathered, self._sizes[0], present)
        if fit.is_clear and not (present and fit.homography is present.homography):
            calibration = Calibration(fit.homography, inverted=fit.correlation < 0)
            if not self._refit(gathered, [calibration], fit.lag):
                self._trial = _Trial(SensorGrid(calibration, *self._sizes), round(fit.lag))
        elif not self._grid:
            self._refit(gathered, [], 0)
        elif fit.match >= LEAST_MATCH and not self._misses and self._grid:
            self._attempt_in = self._pause = _LONGEST_PAUSE
            self._evidence.clear()

    def _refit(self, evidence: list[Evidence], starts: list[Calibration], lag: float) -> bool:
        """Try a whole rig, with its lens and baseline, if one is clear."""
        fit = find_rig(evidence, self._sizes[0], starts, lag, Shutter(), trusts_starts=False)
        if fit.is_clear:
            self._trial = _Trial(SensorGrid(fit.calibration, *self._sizes), round(fit.lag))
        return fit.is_clear

    def _try(self, trial: _Trial, evidence: Evidence, correlation: Array | None) -> None:
        own = trial.grid.correlations(evidence)
        if evidence.liveliness < LIVELY and np.abs(own).max() < LEAST_MATCH:
            return
        trial.evidence.append(evidence)
        trial.own.append(likelihoods(own))
        trial.present.append(likelihoods(0 * own if correlation is None else correlation))
        if len(trial.evidence) < _TO_PROVE:
            return
        self._trial = None
        self._evidence += trial.evidence
        likelihood, index = np.mean(trial.own, axis=0), lag_index(trial.lag)
        match, present = typical_match(likelihood[0, index]), typical_match(np.mean(trial.present, axis=0).max())
        gain = _GAIN_OVER_GIVEN if self._grid is self._given else _GAIN_OVER_OWN
        if (
            match >= max(present + gain, LEAST_MATCH)
            and is_only_answer(likelihood, 0, index)
            and trial.grid.is_only_fit(trial.evidence, trial.lag)
        ):
            self._use(trial.grid, trial.lag)
            self._usual_match = match
