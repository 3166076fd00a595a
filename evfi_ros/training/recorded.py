"""Training examples from recordings, by hiding frames. Only the files of one example are in memory."""

from __future__ import annotations

import logging
import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path

import numpy as np

from evfi_ros.align.evidence import REACH, Evidence
from evfi_ros.align.geometry import Calibration, View
from evfi_ros.align.pixel_map import PixelMap
from evfi_ros.align.timing import LagEstimate, correlations
from evfi_ros.engines.cache import cache_key
from evfi_ros.errors import EvfiError, blame
from evfi_ros.items import Events, Frame
from evfi_ros.recordings.base import Recording, Selection
from evfi_ros.recordings.datasets import OURS
from evfi_ros.recordings.folders import FrameFolder
from evfi_ros.recordings.formats import find_recordings, open_recording, writing
from evfi_ros.stream.intervals import intervals
from evfi_ros.stream.models.base import Model
from evfi_ros.stream.ordering import Ordering
from evfi_ros.stream.settings import Settings
from evfi_ros.training.examples import Example, random_instant
from evfi_ros.training.recipe import Recipe
from evfi_ros.white import White

_log = logging.getLogger(__name__)
_HELD_OUT = 0.2
_DONE = "unpacked"
_TIMED_INTERVALS = 24
_MOST_BROKEN_IN_A_ROW = 100

Part = tuple[FrameFolder, range]


def open_sequences(paths: Sequence[Path], selection: Selection, settings: Settings, scratch: Path) -> list[FrameFolder]:
    """Return the recordings below `paths`. Those that can only be streamed are first unpacked into `scratch`."""
    sequences = []
    for path in (found for given in paths for found in find_recordings(given, selection)):
        recording = open_recording(path, selection)
        if (
            isinstance(recording, FrameFolder)
            and recording.by_interval
            and selection == Selection()
            and settings == Settings()
        ):
            sequences.append(recording)
            continue
        unpacked = scratch / f"{path.stem}-{cache_key(path.resolve(), path.stat().st_mtime, selection, settings)[:8]}"
        if not (unpacked / _DONE).exists():
            _log.info("unpacking %s", path)
            _unpack(recording, recording.with_own_settings(settings), unpacked)
        with blame(path):
            runs = sorted(unpacked.glob("run_*"))
            sequences += (FrameFolder(run, Selection(), OURS) for run in runs)
    return sequences


def _unpack(recording: Recording, settings: Settings, folder: Path) -> None:
    """Write each unbroken run as a sequence of its own, so that no example spans a loop or a gap."""
    with blame(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for run, lined_up in groupby(intervals(recording, Ordering(settings)), lambda each: each.run):
        with writing(folder / f"run_{run:06}", "images", force=True) as write:
            for events, frame, _ in lined_up:
                write(events)
                write(frame)
    if not any(folder.iterdir()):
        raise EvfiError(f"{recording.path}: has no frames")
    (folder / _DONE).touch()


def whole(sequences: Sequence[FrameFolder]) -> list[Part]:
    return [(sequence, range(len(sequence.times))) for sequence in sequences]


def hold_out(sequences: Sequence[FrameFolder], recipe: Recipe, context: int) -> tuple[list[Part], list[Part]]:
    """Return each sequence's first part, to train on, and its end, to validate on."""
    training, validation = [], []
    for sequence, frames in whole(sequences):
        cut = max(len(frames) - max(round(_HELD_OUT * len(frames)), _reach(min(recipe.skips), context) + 1), 0)
        training.append((sequence, frames[:cut]))
        validation.append((sequence, frames[cut:]))
    return training, validation


def _reach(skip: int, context: int) -> int:
    """Return how many frames after its first an example ends."""
    return (skip + 1) * (1 + 2 * context)


def _events_around(sequence: FrameFolder, start: int, end: int) -> Events:
    """Return the events of all the intervals that touch a span of time."""
    first, stop = bisect_right(sequence.times, start) - 1, bisect_left(sequence.times, end)
    return Events.join([sequence.events(index) for index in range(max(first, 0), min(stop, len(sequence.times) - 1))])


@cache
def _white(sequence: FrameFolder) -> int:
    white, found = White(), 0
    for index in range(0, len(sequence.times), len(sequence.times) // _TIMED_INTERVALS + 1):
        with suppress(EvfiError):
            found = white.of(sequence.frame(index).image)
    return found


@cache
def _timing(sequence: FrameFolder) -> LagEstimate:
    timing, intervals = LagEstimate(memory=1), len(sequence.times) - 1
    for index in range(0, intervals, intervals // _TIMED_INTERVALS + 1):
        with suppress(EvfiError):  # Training names the broken files.
            first, second = sequence.frame(index), sequence.frame(index + 1)
            events = _events_around(sequence, first.t - REACH, second.t + REACH)
            timing.add(correlations(Evidence(first.image, second.image, first.t, second.t, events, _white(sequence))))
    return timing


class RecordedClips:
    """A source that visits every position of its parts once in an epoch."""

    def __init__(self, parts: Sequence[Part], recipe: Recipe, context: int) -> None:
        self._parts, self._recipe = parts, recipe
        self._timings = {sequence: _timing(sequence) if recipe.auto_align else LagEstimate() for sequence, _ in parts}
        needed = _reach(min(recipe.skips), context)
        self._ends = np.cumsum([max(len(frames) - needed, 0) for _, frames in parts])
        self.epoch = int(self._ends[-1])
        if not self.epoch:
            raise EvfiError(f"{parts[0][0].path}: too short: training and validation each need {needed + 1} frames")

    def examples(self, index: int, models: Sequence[Model]) -> list[Example]:
        for attempt in range(_MOST_BROKEN_IN_A_ROW):
            part, start = self._position(index + attempt)
            try:
                rng = np.random.default_rng([self._recipe.seed, index, attempt])
                return [self._example(rng, part, start, model) for model in models]
            except EvfiError as error:
                part[0].note(f"left out of training: {error}")
        raise EvfiError(f"{part[0].path}: {_MOST_BROKEN_IN_A_ROW} examples in a row could not be read")

    def _position(self, index: int) -> tuple[Part, int]:
        # A stride with no factor in common with the length shuffles without a table.
        rng = np.random.default_rng([self._recipe.seed, index // self.epoch])
        stride = int(self.epoch * rng.uniform(0.2, 0.8))
        while math.gcd(stride, self.epoch) != 1:
            stride += 1
        position = (index * stride + int(rng.integers(self.epoch))) % self.epoch
        number = int(np.searchsorted(self._ends, position, side="right"))
        part = self._parts[number]
        return part, part[1][position - int(self._ends[number - 1] if number else 0)]

    def _example(self, rng: np.random.Generator, part: Part, start: int, model: Model) -> Example:
        (sequence, frames), predicts = part, model.mode == "predict"
        skips = [skip for skip in self._recipe.skips if start + _reach(skip, model.context) < frames.stop]
        step = int(rng.choice(skips)) + 1
        if predicts:
            step //= 2
            target = start + step + int(rng.integers(1, step + 1))
        else:
            if model.midpoint_only and step % 2:
                raise EvfiError("weights for the midpoint only need an odd number of skipped frames")
            target = start + step * model.context + (step // 2 if model.midpoint_only else int(rng.integers(1, step)))
        indices = range(start, start + step * (2 + 2 * model.context), step)
        timing = self._timings[sequence]
        lag = timing.lag
        events = _events_around(sequence, sequence.times[start] + lag, sequence.times[max(indices[-1], target)] + lag)
        events = replace(events, t=events.t - lag, p=events.p ^ timing.inverted)
        pictures = [sequence.frame(index) for index in (*indices, target)]
        white = max(_white(sequence), *(White().of(picture.image) for picture in pictures))
        pictures = [replace(picture, white=white) for picture in pictures]
        events, (*keyframes, truth) = self._square(rng, events, pictures)
        return Example(keyframes, events, truth, random_instant(rng, model, keyframes, truth.t))

    def _square(self, rng: np.random.Generator, events: Events, pictures: list[Frame]) -> tuple[Events, list[Frame]]:
        (width, height), side = pictures[0].size, self._recipe.side
        if any(picture.image.shape != pictures[0].image.shape for picture in pictures):
            raise EvfiError("its pictures differ in size")
        if self._recipe.resize or side > min(width, height):
            view = View((0, 0, width, height), (side, side))
        else:
            view = View(
                (int(rng.integers(width - side + 1)), int(rng.integers(height - side + 1)), side, side), (side, side)
            )
        images = [np.atleast_3d(view.apply(picture.image)) for picture in pictures]
        # One batch needs one number of colours.
        images = [
            image.repeat(3 // image.shape[2], 2) if self._recipe.colour else image.mean(2).round().astype(image.dtype)
            for image in images
        ]
        mapped = PixelMap(Calibration(np.eye(3)), (width, height), view)(events)
        return mapped, [replace(picture, image=image) for picture, image in zip(pictures, images, strict=True)]
