"""What `deblur` is worth: against the sharp truth of simulated cameras, or by feature matches on a recording."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

import cv2
import numpy as np

from evfi_ros.errors import blame
from evfi_ros.evaluation.baselines import grey8
from evfi_ros.evaluation.metrics import psnr
from evfi_ros.evaluation.panels import side_by_side
from evfi_ros.events.grid import Grid
from evfi_ros.items import Array, Events, Frame, Item
from evfi_ros.recordings.pictures import encode_png
from evfi_ros.shutter.integral import double_integral
from evfi_ros.simulation.event_camera import EventSensor
from evfi_ros.simulation.frame_camera import FrameSensor
from evfi_ros.simulation.rig import Rig
from evfi_ros.simulation.tags import TAGS, find_tags, tag_scene
from evfi_ros.stream.interpolator import Interpolator
from evfi_ros.white import eight_bits

# Each camera's exposure and readout in seconds, and whether it is in colour.
CAMERAS = {"blur": (0.02, 0.0, False), "rolling": (0.001, 0.025, False), "both, in colour": (0.015, 0.02, True)}
_RATE, _FRAMES, _SETTLING = 25, 26, 5
_CLOSE = 2.0  # Pixels from its epipolar line, within which a match counts.
_FEWEST_MATCHES = 8

Scores = dict[str, dict[str, float]]  # By the source of the frames, then by the figure.
Streams = Callable[..., Interpolator]  # Takes settings to change.


def _by_integral(stream: Interpolator, t: int) -> Frame:
    """Return the double integral of a keyframe that is being output, with all that the stream has measured."""
    ordering, response = stream.ordering, stream.shutter.meter.response
    keyframe = ordering.keyframes[ordering.index_at(t)]
    frame, shutter, middle = keyframe.shown, stream.shutter.of(keyframe), ordering.event_time(keyframe)
    if not response.is_usable:
        return frame
    reach = shutter.reach + abs(shutter.lag)
    events = stream.alignment.mapped(ordering.ring.between(middle - reach, middle + reach))
    log_gain = double_integral(
        events, middle, shutter, response, Grid.in_place(frame.size, 1, frame.size[::-1])
    ).log_gain
    dark, levels = response.dark * frame.image.mean(), np.atleast_3d(frame.image)
    image = np.rint((levels + dark) * np.exp(log_gain)[..., None] - dark).clip(0, frame.white)
    return replace(frame, image=image.astype(frame.image.dtype).reshape(frame.image.shape), exposure=0)


def _restored(stream: Interpolator, items: Iterable[Item]) -> Iterator[dict[str, Frame]]:
    """Yield each frame of a stream with `deblur`, and beside a keyframe the camera's and the double integral's."""

    def frames() -> Iterator[Frame]:
        for item in items:
            yield from stream.process(item)
        stream.ordering.finish()
        yield from stream.finished(ending=True)

    for frame in frames():
        keyframe = stream.ordering.keyframes[stream.ordering.index_at(frame.t)]
        others = {} if frame.synthesized else {"camera": keyframe.shown, "integral": _by_integral(stream, frame.t)}
        yield others | {"deblur": frame}
    stream.flush()


def _keep(folder: Path | None, number: int, frames: dict[str, Frame]) -> None:
    if folder:
        with blame(folder):
            folder.mkdir(parents=True, exist_ok=True)
            sheet = side_by_side({name: eight_bits(frame.image, frame.white) for name, frame in frames.items()})
            encode_png(sheet).tofile(folder / f"{number:06}.png")


def _means(values: dict[str, dict[str, list[float]]]) -> Scores:
    return {source: {name: mean(each) for name, each in figures.items()} for source, figures in values.items()}


def score_camera(
    name: str, streams: Streams, pictures: Path | None = None, size: tuple[int, int] = (346, 260)
) -> Scores:
    """Film the tags for a second. The stream is told neither the exposure nor the readout."""
    exposure, readout, colour = CAMERAS[name]
    sensor = FrameSensor(exposure=exposure, readout=readout)
    rig = Rig(tag_scene(size), EventSensor(), sensor, np.random.default_rng(0))
    # The last frame is there for the events of the one before.
    items = list(rig.record(_RATE, _FRAMES + 1, colour=colour))[:-1]
    times = [item.t for item in items if isinstance(item, Frame)]
    restored = list(_restored(streams(deblur=True), items))
    by_integral = {each["integral"].t: each["integral"] for each in restored if "integral" in each}
    cleaned = [item if isinstance(item, Events) else by_integral.get(item.t, item) for item in items]
    sources = {
        "camera": list(streams(deblur=False).run(items)),
        "integral": list(streams(deblur=False, readout=0).run(cleaned)),
        "deblur": [each["deblur"] for each in restored],
    }
    values: dict[str, dict[str, list[float]]] = {source: defaultdict(list) for source in sources}
    by_time = {source: {frame.t: frame for frame in frames} for source, frames in sources.items()}
    for number, t in enumerate(t for t in by_time["deblur"] if times[_SETTLING] <= t <= times[-1]):
        frames = {source: each[t] for source, each in by_time.items() if t in each}
        truth = rig.frame(t, colour=colour, sharp=True)
        for source, frame in frames.items():
            where = "between" if frame.synthesized else "keyframes"
            values[source][f"{where}_psnr"].append(psnr(frame.image, truth))
            values[source][f"{where}_tags"].append(len(find_tags(grey8(frame.image, frame.white))) / TAGS)
        _keep(pictures, number, frames | {"truth": truth})
    return _means(values)


def _features(frame: Frame) -> tuple[Array, Array | None]:
    points, descriptors = cv2.ORB.create().detectAndCompute(grey8(frame.image, frame.white), None)
    return np.array([point.pt for point in points], np.float32), descriptors


def _matches(first: tuple[Array, Array | None], second: tuple[Array, Array | None]) -> int:
    """Return how many ORB features are each other's best match, and agree with one motion of the camera."""
    if first[1] is None or second[1] is None:
        return 0
    pairs = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(first[1], second[1])
    if len(pairs) < _FEWEST_MATCHES:
        return 0
    before, after = first[0][[x.queryIdx for x in pairs]], second[0][[x.trainIdx for x in pairs]]
    inliers = cv2.findFundamentalMat(before, after, cv2.FM_RANSAC, _CLOSE)[1]
    return 0 if inliers is None else int(np.count_nonzero(inliers))


def score_recording(items: Iterable[Item], stream: Interpolator, pictures: Path | None = None) -> Scores:
    """Match each keyframe with the one before. The `stream` has `deblur`, and makes no frames between them."""
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    before: dict[str, Any] = {}
    for number, frames in enumerate(_restored(stream, items)):
        features = {source: _features(frame) for source, frame in frames.items()}
        for source, earlier in before.items():
            values[source]["matches"].append(_matches(earlier, features[source]))
        before = features
        _keep(pictures, number, frames)
    return _means(values)
