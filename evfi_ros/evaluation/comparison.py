"""The camera, optical flow and a stream at the same instants, and what a tag detector finds in each."""

from __future__ import annotations

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from statistics import mean

from evfi_ros.evaluation.baselines import grey8
from evfi_ros.evaluation.best_flow import FlowKeyframe, flow_frame
from evfi_ros.evaluation.metrics import psnr
from evfi_ros.evaluation.panels import draw_tags, side_by_side, two_by_two
from evfi_ros.items import Array, Frame, Item
from evfi_ros.simulation.tags import find_tags
from evfi_ros.stream.interpolator import Interpolator
from evfi_ros.white import eight_bits

_log = logging.getLogger(__name__)
TRUTH = "truth"


def _with_keyframes(stream: Interpolator, items: Iterable[Item], keyframes: list[Frame]) -> Iterator[Frame]:
    """Yield the stream's frames, and add the camera's to `keyframes`, for as long as they are one run."""

    def gather() -> None:
        for keyframe in stream.ordering.keyframes:
            if not keyframes or (keyframe.t > keyframes[-1].t and keyframe.shown.size == keyframes[-1].size):
                keyframes.append(replace(keyframe.shown, exposure=stream.shutter.of(keyframe).exposure))

    def fed() -> Iterator[Item]:
        yield from items
        gather()  # The stream lets go of the last ones before it yields their frames.

    latest = None
    for frame in stream.run(fed()):
        if latest and (frame.t <= latest.t or frame.size != latest.size):
            _log.warning("the comparison ends where time goes back or the size changes; --start goes beyond that")
            return
        gather()
        yield (latest := frame)


def compared(stream: Interpolator, items: Iterable[Item]) -> Iterator[dict[str, Frame]]:
    """Yield each frame of the stream, with the camera's latest and flow's, which may look two keyframes ahead."""
    keyframes: list[Frame] = []
    waiting, prepared = deque[Frame](), dict[int, FlowKeyframe]()

    def for_flow(index: int) -> FlowKeyframe:
        if (frame := keyframes[index]).t not in prepared:
            neighbours = [other for other in keyframes[max(index - 1, 0) : index + 2] if other is not frame]
            prepared[frame.t] = FlowKeyframe(frame, neighbours, frame.exposure or 0)
        return prepared[frame.t]

    def beside(ours: Frame) -> dict[str, Frame]:
        while len(keyframes) > 2 and keyframes[2].t <= ours.t:
            prepared.pop(keyframes.pop(0).t, None)
        first = int(len(keyframes) > 1 and keyframes[1].t <= ours.t)
        flow = flow_frame(for_flow(first), for_flow(first + 1) if first + 1 < len(keyframes) else None, ours.t)
        return {"camera": keyframes[first], "optical flow": replace(ours, image=flow), "evfi_ros": ours}

    for frame in _with_keyframes(stream, items, keyframes):
        waiting.append(frame)
        while waiting and len(keyframes) > 1 and waiting[0].t < keyframes[-2].t:
            yield beside(waiting.popleft())
    yield from map(beside, waiting)


@dataclass
class Tally:
    """One source's frames so far. Each counts once, however long it is shown."""

    tags: list[int] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    t: int | None = None
    picture: Array | None = None


class Scoreboard:
    """Draws the sources with their tags. With a `truth`, that is shown too, and each is scored at its own instant."""

    def __init__(self, truth: Callable[[int], Frame] | None = None) -> None:
        self._truth = truth
        self.tallies = defaultdict[str, Tally](Tally)

    @property
    def has_tags(self) -> bool:
        return any(any(tally.tags) for tally in self.tallies.values())

    def add(self, frames: dict[str, Frame]) -> Array:
        if self._truth:
            frames = frames | {TRUTH: self._truth(max(frame.t for frame in frames.values()))}
        for name, frame in frames.items():
            if frame.t != (tally := self.tallies[name]).t:
                found = find_tags(grey8(frame.image, frame.white), None)
                tally.t, tally.picture = frame.t, draw_tags(eight_bits(frame.image, frame.white), found.values())
                tally.tags.append(len(found))
                if self._truth and name != TRUTH:
                    tally.scores.append(psnr(frame.image, self._truth(frame.t)))
        panels = {self._label(name): tally.picture for name, tally in self.tallies.items() if tally.picture is not None}
        return two_by_two(panels) if self._truth else side_by_side(panels)

    def _label(self, name: str) -> str:
        tags = self.tallies[name].tags
        return f"{name}: tags {tags[-1]}, mean {mean(tags):.2f}" if self.has_tags else name
