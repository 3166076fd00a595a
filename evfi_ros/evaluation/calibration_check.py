"""Whether a calibration makes better frames than no events do, on intervals that it was not fitted to."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from evfi_ros.align.calibration_files import to_text
from evfi_ros.align.evidence import REACH, Evidence
from evfi_ros.align.geometry import Calibration
from evfi_ros.evaluation.metrics import psnr
from evfi_ros.items import SECOND, Events, Frame
from evfi_ros.stream.interpolator import Interpolator

TwoIntervals = tuple[Evidence, Evidence]
_LEAST_GAIN = 1.0  # dB. With a frame hidden, events gain more than they do between the camera's own frames.


@dataclass(frozen=True)
class Check:
    """For each hidden frame, the dB that events gain."""

    gains: list[float]

    @property
    def gain(self) -> float:
        return float(np.mean(self.gains))

    @property
    def is_clear(self) -> bool:
        return self.gain >= max(_LEAST_GAIN, float(np.std(self.gains)) / len(self.gains) ** 0.5)


def check(calibration: Calibration, held_out: Sequence[TwoIntervals], applied: int) -> Check:
    """Hide the frame between each two intervals, whose times have had the offset `applied` taken off."""
    with tempfile.TemporaryDirectory() as folder:
        # Through the file, so that the very thing that is written has been tried.
        (path := Path(folder, "calibration.yaml")).write_text(to_text(calibration))
        stream = Interpolator(calibration=path, auto_align=False, clock="shared", factor=1, max_wait=60)

    def score(before: Evidence, after: Evidence, events: Events) -> float:
        truth = Frame(before.end + applied, before.second, white=after.white)
        stream.request(truth.t)
        keyframes = Frame(before.start + applied, before.first), Frame(after.end + applied, after.second)
        frames = [frame for item in (events, *keyframes) for frame in stream.push(item)]
        (made,) = (frame for frame in frames + stream.advance(keyframes[1].t + SECOND) if frame.synthesized)
        stream.discard()
        return psnr(made.image, truth)

    gains = []
    for before, after in held_out:
        parts = (
            before.events.between(before.start - REACH, before.end),
            after.events.between(before.end, after.end + REACH),
        )
        events = replace(Events.join(list(parts)), size=calibration.event_size, stamp=None, triggers=None)
        gains.append(score(before, after, events) - score(before, after, events[:0]))
    return Check(gains)
