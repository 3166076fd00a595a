"""What more frames are worth to a robot: OpenCV's KLT tracker on each source of frames."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import median
from typing import Any

import cv2
import numpy as np

from evfi_ros.evaluation.baselines import Classical, grey8
from evfi_ros.items import MILLISECOND, SECOND, Array, Events, Frame, Item
from evfi_ros.simulation.scene import Scene
from evfi_ros.simulation.showcase import showcase
from evfi_ros.stream.interpolator import Interpolator

_LOST = 3.0  # Pixels from the truth.
_CORNERS = {"maxCorners": 150, "qualityLevel": 0.03, "minDistance": 8}
_BORDER = 10  # Half of the tracker's window.
_ROUND_TRIP = 1.0  # Pixels by which a reference track may miss its start when it is run backwards.
_CLIP_INTERVALS = 26  # A track is followed for all but the first.
_SEEDS = 3
_MOST_RENDERED = 300

FAST_RATE = 200
SCENES: dict[str, dict[str, Any]] = {
    "gentle": {},
    "fast shake": {"speed": 3, "shake": 2.5, "objects": 0},
    "fast shake and objects": {"speed": 3, "shake": 2.5},
}

Truth = Callable[[Array, Sequence[Frame]], Array]  # From N points in the first frame, frames x N x 2; NaN once unknown.


@dataclass(frozen=True)
class Source:
    """Frames in time order, and for each the time at which a consumer has it."""

    frames: list[Frame]
    available: list[int]


@dataclass
class TrackScores:
    """For each source and figure, a sum and its number of terms."""

    sums: dict[str, dict[str, Array]] = field(default_factory=lambda: defaultdict(dict))
    tracks: int = 0

    def add(self, source: str, figure: str, values: Array) -> None:
        self.sums[source][figure] = self.sums[source].get(figure, 0) + np.array([values.sum(), values.size])

    def report(self) -> dict[str, dict[str, float | None]]:
        return {
            source: {figure: float(total / count) if count else None for figure, (total, count) in figures.items()}
            for source, figures in self.sums.items()
        }


def _klt(points: Array, frames: Sequence[Frame]) -> Array:
    """Return frames x N x 2, with the tracker's defaults. A track is NaN from the frame in which it fails."""
    tracks = np.full((len(frames), *points.shape), np.nan, np.float32)
    tracks[0] = points
    for index, (before, after) in enumerate(pairwise(grey8(frame.image, frame.white) for frame in frames)):
        alive = np.flatnonzero(np.isfinite(tracks[index, :, 0]))
        if len(alive):
            moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, tracks[index, alive], None)
            tracks[index + 1, alive] = np.where(found, moved, np.nan)
    return tracks


def _geometry_truth(scene: Scene) -> Truth:
    def truth(points: Array, frames: Sequence[Frame]) -> Array:
        seconds = np.array([frame.t for frame in frames]) / SECOND
        tracks, layers = scene.follow(points, seconds[0], seconds), scene.layers_at(points, seconds[0])
        covered = [scene.layers_at(now, t) != layers for now, t in zip(tracks, seconds, strict=True)]
        return np.where(np.logical_or.accumulate(covered)[..., None], np.nan, tracks)

    return truth


def _tracked_truth(points: Array, frames: Sequence[Frame]) -> Array:
    """For a real recording: the tracker on all its frames, for as long as each step also holds backwards."""
    tracks = _klt(points, frames)
    for index in range(1, len(frames)):
        back = _klt(tracks[index], [frames[index], frames[index - 1]])[1]
        tracks[index:, ~(np.linalg.norm(back - tracks[index - 1], axis=1) < _ROUND_TRIP)] = np.nan
    return tracks


def _ours(stream: Interpolator, items: Sequence[Item], hidden: Sequence[int], latency: int | None) -> Source:
    for t in hidden:
        stream.request(t)
    frames, costs = [], []
    for item in items:
        pushed = time.perf_counter_ns()
        for frame in stream.process(item):
            frames.append(frame)
            if frame.synthesized:
                costs.append(time.perf_counter_ns() - pushed)
            # A prediction would have begun as soon as its own events were in.
            pushed = time.perf_counter_ns() if stream.settings.mode == "predict" else pushed
    frames += stream.flush()
    delay = int(median(costs or [0])) if latency is None else latency
    if stream.settings.mode == "predict":
        return Source(frames, [frame.t + delay * frame.synthesized for frame in frames])
    return _after_the_next_keyframe(frames, delay)


def _after_the_next_keyframe(frames: list[Frame], delay: int) -> Source:
    keyframes = np.array([frame.t for frame in frames if not frame.synthesized])
    return Source(frames, [int(keyframes[np.searchsorted(keyframes, frame.t)]) + delay for frame in frames])


def _flow(fast: Sequence[Frame], step: int, latency: int | None) -> Source:
    frames, started = [fast[0]], time.perf_counter_ns()
    for index in range(0, len(fast) - 1, step):
        classical = Classical(fast[index], fast[index + step], Events.none())
        frames += [replace(x, image=classical.flow(x.t), synthesized=True) for x in fast[index + 1 : index + step]]
        frames.append(fast[index + step])
    cost = (time.perf_counter_ns() - started) * step // (len(fast) - 1)
    return _after_the_next_keyframe(frames, cost if latency is None else latency)


def _clips(items: Iterable[Item], step: int) -> Iterator[list[Item]]:
    """Cut a recording into clips of whole intervals of `step` frames, each of one size and in time order."""
    clip: list[Item] = []
    places: list[int] = []  # Of its frames.

    def whole_intervals() -> Iterator[list[Item]]:
        if len(places) > 2 * step:
            yield clip[: places[(len(places) - 1) // step * step] + 1]

    last: Frame | None = None
    for item in items:
        if isinstance(item, Frame):
            breaks = last and not (0 < item.t - last.t < SECOND // 2 and item.image.shape == last.image.shape)
            if last is None or breaks or len(places) > step * _CLIP_INTERVALS:
                yield from whole_intervals()
                clip, places = [], []
            places.append(len(clip))
            last = item
        clip.append(item)
    yield from whole_intervals()


def score_scene(name: str, step: int, streams: Mapping[str, Interpolator], latency: int | None = None) -> TrackScores:
    """Keep one frame in `step` of a simulated camera. `latency` stands in for the measured time to make a frame."""
    scores = TrackScores()
    for seed in range(_SEEDS):
        rig = showcase(seed=seed, **SCENES[name])
        clip = list(rig.record(FAST_RATE, min(_CLIP_INTERVALS, max(_MOST_RENDERED // step, 2)) * step + 1))
        _score_clip(scores, clip, step, streams, _geometry_truth(rig.scene), latency)
    return scores


def score_recording(items: Iterable[Item], step: int, streams: Mapping[str, Interpolator]) -> TrackScores:
    scores = TrackScores()
    for clip in _clips(items, step):
        _score_clip(scores, clip, step, streams, _tracked_truth, None)
    return scores


def _score_clip(
    scores: TrackScores,
    clip: Sequence[Item],
    step: int,
    streams: Mapping[str, Interpolator],
    truth: Truth,
    latency: int | None,
) -> None:
    camera = [item for item in clip if isinstance(item, Frame)]
    hidden = {frame.t for index, frame in enumerate(camera) if index % step}
    slow = [item for item in clip if isinstance(item, Events) or item.t not in hidden]
    ours = {name: _ours(stream, slow, sorted(hidden), latency) for name, stream in streams.items()}
    fast = [next(iter(streams.values())).alignment.show(frame) for frame in camera]
    sources = {
        "slow": Source(fast[::step], [frame.t for frame in fast[::step]]),
        "flow": _flow(fast, step, latency),
        **ours,
        "fast": Source(fast, [frame.t for frame in fast]),
    }
    # Tracks begin at the second keyframe, since a prediction needs two.
    fast = fast[step:]
    corners = cv2.goodFeaturesToTrack(grey8(fast[0].image, fast[0].white), **_CORNERS)
    if corners is None:
        return
    true = truth(corners[:, 0], fast)
    inside = ((true > _BORDER) & (true < np.subtract(fast[0].size, _BORDER))).all(axis=2)
    known = np.logical_and.accumulate(inside)
    used = known[step]
    if used.any():
        scores.tracks += int(used.sum())
        times = np.array([frame.t for frame in fast])
        _score_tracks(scores, sources, times, true[:, used], known[:, used], step)


def _score_tracks(
    scores: TrackScores, sources: Mapping[str, Source], times: Array, true: Array, known: Array, step: int
) -> None:
    """Tracks are judged at the keyframes, which every source has; a controller looks every millisecond."""
    instants = np.arange(times[0], times[-1], MILLISECOND)
    true_now = np.apply_along_axis(lambda values: np.interp(instants - times[0], times - times[0], values), 0, true)
    stale, held_by_all = {}, known[::step]
    for name, source in sources.items():
        kept = [index for index, frame in enumerate(source.frames) if frame.t >= times[0]]
        frames, available = [source.frames[index] for index in kept], np.array(source.available)[kept]
        tracks = _klt(true[0], frames)
        at_keyframes = tracks[np.searchsorted([frame.t for frame in frames], times[::step])]
        errors = np.linalg.norm(at_keyframes - true[::step], axis=2)
        alive = np.logical_and.accumulate(errors < _LOST) & known[::step]
        scores.add(name, "survival_s", np.diff(times[::step]) / SECOND @ alive[1:])
        scores.add(name, "error_px", errors[1:][alive[1:]])
        held_by_all = held_by_all & alive
        newest = np.searchsorted(np.maximum.accumulate(available), instants, "right") - 1
        stale[name] = np.linalg.norm(tracks[np.maximum(newest, 0)] - true_now, axis=2)
    # The same tracks for every source: those that none of them has lost by the end of the interval.
    compared = held_by_all[np.searchsorted(times[::step], instants, "right")]
    for name, errors in stale.items():
        scores.add(name, "controller_error_px", errors[compared])
