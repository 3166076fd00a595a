"""The papers' protocol: hide frames, rebuild them, and score them beside the classical methods."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from evfi_ros.errors import EvfiError, blame
from evfi_ros.evaluation.baselines import METHODS, Classical
from evfi_ros.evaluation.metrics import psnr, ssim
from evfi_ros.evaluation.panels import draw_error, side_by_side
from evfi_ros.items import Array, Events, Frame, Item
from evfi_ros.recordings.base import Recording
from evfi_ros.recordings.pictures import encode_png
from evfi_ros.stream.frame_order import LONGEST_INTERVAL, FrameOrder, alike
from evfi_ros.stream.halving import nearest_eighth
from evfi_ros.stream.interpolator import Interpolator
from evfi_ros.stream.intervals import intervals
from evfi_ros.stream.offset_search import prepare
from evfi_ros.stream.ordering import Ordering
from evfi_ros.white import eight_bits


@dataclass
class Scores:
    """Sums over the scored frames, for each method, and the reasons why other frames were left out."""

    sums: dict[str, dict[str, float]] = field(default_factory=dict)
    frames: int = 0
    middle_frames: int = 0
    skipped: Counter[str] = field(default_factory=Counter)

    def add(self, other: Scores) -> None:
        for method, sums in other.sums.items():
            own = self.sums.setdefault(method, defaultdict(float))
            for name, value in sums.items():
                own[name] += value
        self.frames, self.middle_frames = self.frames + other.frames, self.middle_frames + other.middle_frames
        self.skipped += other.skipped

    def report(self) -> dict[str, Any]:
        means = {
            method: {
                name: total / (self.middle_frames if "middle" in name else self.frames) for name, total in sums.items()
            }
            for method, sums in self.sums.items()
        }
        return {"frames": self.frames, "skipped": dict(self.skipped), "scores": means}


@dataclass(frozen=True)
class Rebuilt:
    """A hidden frame, and each method's attempt at it."""

    truth: Frame
    pictures: dict[str, Array]
    is_middle: bool

    def scores(self) -> Scores:
        sums = {}
        for method, image in self.pictures.items():
            both = {"psnr": psnr(image, self.truth), "ssim": ssim(image, self.truth)}
            sums[method] = both | {f"middle_{name}": value for name, value in both.items() if self.is_middle}
        return Scores(sums, 1, int(self.is_middle))

    def sheet(self) -> Array:
        truth, pictures, errors = eight_bits(self.truth.image, self.truth.white), {}, {}
        for method, image in self.pictures.items():
            shown = pictures[f"{method} {psnr(image, self.truth):.1f} dB"] = eight_bits(image, self.truth.white)
            errors[f"{method} error"] = draw_error(shown, truth)
        return np.vstack([side_by_side({"truth": truth} | pictures), side_by_side({"": 0 * truth} | errors)])


def _rebuild(stream: Interpolator, items: Iterable[Item], skip: int) -> Iterator[tuple[int, Frame]]:
    """Feed the stream all but the hidden frames. Yield what it makes at their times, each after the restarts so far."""
    predicts, order, count, times = stream.settings.mode == "predict", FrameOrder(), 0, list[int]()

    def made(frames: Iterable[Frame]) -> Iterator[tuple[int, Frame]]:
        return ((stream.counts["restarts"], frame) for frame in frames if frame.synthesized)

    for item in items:
        if isinstance(item, Events):
            yield from made(stream.process(item))
            continue
        for frame in order.take(item):
            if times and frame.t <= times[-1]:
                stream.ordering.frames.expect_restart()
                count, times = 0, []
            count, times = count + 1, [*times, frame.t]
            if not predicts and (count - 1) % (skip + 1):
                continue
            # A prediction must not see the frame that it stands for, so it is asked for just before it.
            wanted = [frame.t - 1] * (count > 2) if predicts else times[1:-1]
            for t in wanted:
                if not stream.renderer.model.midpoint_only or nearest_eighth(times[0], frame.t, t):
                    stream.request(t)
            times = [frame.t]
            yield from made(stream.process(frame))
    yield from made(stream.flush())


def rebuilt_frames(stream: Interpolator, recording: Recording, skip: int, skipped: Counter[str]) -> Iterator[Rebuilt]:
    """Yield the hidden frames of a recording, and count those that cannot be scored into `skipped`."""
    predicts, name = stream.settings.mode == "predict", stream.renderer.weights.label.model
    prepare(stream, recording)
    ordering = Ordering(stream.settings)
    ordering.alignment.correct(stream.alignment.found_offset, swap_axes=stream.alignment.swaps_axes)
    for_model, for_baselines = itertools.tee(recording)
    made = _rebuild(stream, for_model, skip)
    ahead: Frame | None = None
    reached, count = (-1, 0), 0
    window: deque[tuple[Events, Frame]] = deque(maxlen=3 if predicts else skip + 2)
    # Measured on every frame, so that a lead is never owed to a better alignment than the baselines had.
    for events, latest, _ in intervals(for_baselines, ordering, align=stream.settings.auto_align):
        if window and latest.t <= window[-1][1].t:
            window.clear()
        count = count + 1 if window else 0
        window.append((events, latest))
        if len(window) != window.maxlen or (not predicts and count % (skip + 1)):
            continue
        frames = [frame for _, frame in window]
        hidden = frames[2:] if predicts else frames[1:-1]
        fault = _fault(recording, frames)
        classical = Classical(frames[0], frames[-2 if predicts else -1], Events.join([e for e, _ in window][1:]))
        for position, truth in enumerate(hidden, start=1):
            if (
                fault is None
                and stream.renderer.model.midpoint_only
                and not nearest_eighth(frames[0].t, frames[-1].t, truth.t)
            ):
                skipped["these weights reach only eighths of an interval"] += 1
                continue
            wanted = ordering.counts["restarts"], truth.t - predicts
            while fault is None and reached < wanted and (following := next(made, None)):
                reached, ahead = (following[0], following[1].t), following[1]
            if fault or ahead is None or reached != wanted:
                skipped[fault or "the model made no frame"] += 1
                continue
            baselines = classical.all(truth.t)
            pictures = {name: ahead.image} | {method: baselines[method] for method in METHODS if method in baselines}
            yield Rebuilt(truth, pictures, predicts or position == (skip + 1) // 2)
    deque(made, 0)  # The judge sees the end too.


def _fault(recording: Recording, frames: list[Frame]) -> str | None:
    if not all(alike(frame, frames[0]) for frame in frames):
        return "the picture's size changes"
    if frames[-1].t - frames[0].t > LONGEST_INTERVAL:
        return "the keyframes are too far apart"
    return next((cause for start, end, cause in recording.gaps if start < frames[-1].t and end > frames[0].t), None)


def evaluate(stream: Interpolator, recording: Recording, skip: int, pictures: Path | None = None) -> Scores:
    """Score one recording. With `pictures`, write a sheet into that folder for each hidden frame."""
    scores = Scores()
    for rebuilt in rebuilt_frames(stream, recording, skip, scores.skipped):
        if pictures:
            with blame(pictures):
                pictures.mkdir(parents=True, exist_ok=True)
                encode_png(rebuilt.sheet()).tofile(pictures / f"{scores.frames:06}.png")
        scores.add(rebuilt.scores())
    if not scores.frames:
        reason = "; ".join(scores.skipped) or "it has too few frames"
        raise EvfiError(f"{recording.path}: nothing could be scored: {reason}")
    return scores
