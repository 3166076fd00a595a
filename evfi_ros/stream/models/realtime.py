"""The inputs of `realtime`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from evfi_ros.align.evidence import Evidence
from evfi_ros.engines.base import Feed
from evfi_ros.events.voxels import fill_counts, fill_half_size_sums
from evfi_ros.items import SECOND, Array, Events, Frame, Size
from evfi_ros.stream.models.base import Model

# Bins are narrower beside a frame, where blur and late events need the detail.
_BIN_STARTS = (0.0, 0.2, 0.5, 0.8)
FURTHEST_PHASE = 3.0  # Training never looks further than two intervals past the newest keyframe.
_STRAIGHT_FOR = (0.09, 0.14)  # Seconds: surely, and not at all.
_USEFUL_MATCH = (0.1, 0.25)
_CELL = 4
_NOISE = 0.05  # In log brightness.


class _Inputs(dict[str, Array]):
    keyframes: tuple[Frame, ...] = ()  # Those that it predicts from.


class RealtimeModel(Model):
    multiple = 16
    can_predict = True
    has_confidence = True
    any_size = True

    def shared_inputs(self, keyframes: Sequence[Frame], events: Events, spent: Feed | None = None) -> Feed:
        first, second = keyframes
        (width, height), (padded_height, padded_width) = first.size, self.padded(first.size)
        facts = [max(second.t - first.t, 1) / SECOND, width / padded_width, height / padded_height]
        times = first.t, (first.t + second.t) // 2, second.t
        return self.pictures(("first", "second"), keyframes, spent) | {
            "counts": self._counts("counts", events.between(first.t, second.t), first.size, spent),
            "interval_bins": self._bins("interval_bins", events, first.size, times, spent),
            "facts": np.array(facts, np.float32).reshape(1, 3, 1, 1),
        }

    def frame_inputs(self, keyframes: Sequence[Frame], events: Events, t: int, spent: Feed | None = None) -> Feed:
        first, second = keyframes
        origin = second if self.mode == "predict" else first
        phase = min((t - first.t) / max(second.t - first.t, 1), FURTHEST_PHASE)
        # Every prediction from one pair of keyframes has the same bins between them, and most of the events are there.
        kept = len(_BIN_STARTS) * (isinstance(spent, _Inputs) and spent.keyframes == (first, second) and t > second.t)
        inputs = _Inputs(
            since=self._counts("since", events.between(origin.t, t), first.size, spent),
            bins=self._bins("bins", events, first.size, sorted([first.t, second.t, t]), spent, kept),
            phase=np.full((1, 1, 1, 1), phase, np.float32),
        )
        inputs.keyframes = (first, second) if t > second.t else ()
        return inputs

    def trust(self, keyframes: Sequence[Frame], events: Events) -> float:
        """Without events that fit the keyframes, motion can only be guessed, and over a long interval it bends."""
        first, second = keyframes
        by_duration = float(np.interp((second.t - first.t) / SECOND, _STRAIGHT_FOR, (1, 0)))
        if by_duration == 1 or min(first.size) < _CELL:
            return 1.0
        evidence = Evidence(first.image, second.image, first.t, second.t, events, second.white)
        change, usable = evidence.change(_CELL)
        change -= change.clip(-_NOISE, _NOISE)
        sums = evidence.sums(0, first.size, _CELL) * usable
        if np.vdot(change, change) < 1:
            return 1.0  # The keyframes are alike, which says nothing about the events.
        match = np.vdot(change, sums) / np.sqrt(np.vdot(change, change) * np.vdot(sums, sums) + 1e-9)
        return max(by_duration, float(np.interp(match, _USEFUL_MATCH, (0, 1))))

    def _counts(self, name: str, events: Events, size: Size, spent: Feed | None) -> Array:
        return fill_counts(self.grid(name, 2, size, spent)[0], events, size)[None]

    def _bins(
        self, name: str, events: Events, size: Size, times: Sequence[int], spent: Feed | None, kept: int = 0
    ) -> Array:
        edges = [a + int(share * (b - a)) for a, b in pairwise(times) for share in _BIN_STARTS]
        grid = self.grid(name, len(edges), size, spent, 2, kept)
        fill_half_size_sums(grid[0, kept:], events, size, np.array([*edges[kept:], times[-1]]))
        return grid
