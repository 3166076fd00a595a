"""What a recording holds, and what is wrong with it."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from evfi_ros.items import SECOND, Array, Events, Frame, Item
from evfi_ros.stream.event_judge import EventJudge, Finding
from evfi_ros.stream.intervals import keyframe_pairs
from evfi_ros.stream.ordering import Ordering
from evfi_ros.stream.settings import Settings
from evfi_ros.stream.shutter_watch import ShutterWatch

_HOT = 50  # Times the count that 1% of the active pixels reach.


class Survey:
    """Reads a recording once."""

    def __init__(self, items: Iterable[Item], finding: Finding) -> None:
        self._times, self._formats = array("q"), Counter[str]()
        self._counts = Counter[str]()
        self._pixels: Array = np.zeros((0, 0), np.int64)
        self._ordering = Ordering(Settings())
        self._alignment, self._judge = self._ordering.alignment, EventJudge(self._ordering)
        self._judge.finding = finding
        self._white = 255
        self._shutter, self._advice = ShutterWatch(self._ordering, Settings()), None
        for _, keyframe in keyframe_pairs(self._counted(items), self._ordering, spare=1):
            self._white = keyframe.shown.white
            self._judge.observe()
            self._shutter.observe(keyframe.t)
            self._advice = self._advice or self._shutter.advice()
        self._clock = self._ordering.clock.kind
        self._ordering.clear()

    def _counted(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            yield item
            if isinstance(item, Frame):
                self._add_frame(item)
            else:
                self._add_events(item)

    def _add_frame(self, frame: Frame) -> None:
        self._times.append(frame.t)
        colours = "grey" if frame.image.ndim == 2 else "colour"
        self._formats["{}x{} {}, {} bit".format(*frame.size, colours, 8 * frame.image.itemsize)] += 1

    def _add_events(self, events: Events) -> None:
        self._counts["triggers"] += 0 if events.triggers is None else len(events.triggers)
        if not len(events):
            return
        self._counts.update(events=len(events), brighter=int(np.count_nonzero(events.p)))
        width, height = self._alignment.event_size or (0, 0)
        if width:
            if self._pixels.shape != (height, width):
                self._pixels = np.zeros((height, width), np.int64)
            inside = events.inside((width, height))
            np.add.at(self._pixels.ravel(), inside.y.astype(np.int64) * width + inside.x, 1)

    def facts(self) -> dict[str, str]:
        facts, counts = {"frames": "none", "events": "none"}, self._counts
        if self._times:
            steps = np.diff(self._times)
            rate = f", {SECOND / np.median(steps[steps > 0]):.2f} Hz" if (steps > 0).any() else ""
            facts["frames"] = f"{len(self._times)}, {' and '.join(self._formats)}{rate}"
            facts["frame times"] = _span(self._times[0], self._times[-1])
            if self._white != 255:
                facts["white"] = f"{self._white}, going by the brightest pixel"
        if self._ordering.events.span:
            first, last = self._ordering.events.span
            size = ", {}x{}".format(*self._alignment.event_size) if self._alignment.event_size else ""
            rate = f", {counts['events'] * SECOND / (last - first):,.0f} a second" if last > first else ""
            facts["events"] = f"{counts['events']}{size}{rate}, {counts['brighter'] / counts['events']:.0%} brighter"
            facts["event times"] = _span(first, last)
            facts["triggers"] = str(counts["triggers"])
        if self._times and counts["events"]:
            facts["clock"] = self._clock
        facts |= {name: f"{1000 * seconds:.1f} ms" for name, seconds in self._shutter.figures().items()}
        if self._advice:
            facts["blur"] = self._advice
        return facts

    def problems(self) -> Iterator[str]:
        counts, steps = self._ordering.counts, np.diff(self._times)
        if not self._times:
            yield "there are no frames to interpolate; a DAVIS's driver sends them only with aps_enabled:=true"
        if backwards := int((steps <= 0).sum()):
            yield f"{backwards} frame stamps do not increase"
        if len(steps) and (gaps := int((steps > 1.6 * max(np.median(steps), 0)).sum())):
            yield f"frames seem to have been dropped in {gaps} places; the longest gap is {steps.max() / SECOND:.3f} s"
        if len(self._formats) > 1:
            yield "the frames change size or type"
        if counts["sensor_restarts"]:
            yield f"event times jump back {counts['sensor_restarts']} times, as at a restart of the driver"
        if counts["repeated_events"]:
            yield f"{counts['repeated_events']} events are in packets that came twice, and are used once"
        if self._pixels.any() and (
            hot := int((self._pixels > _HOT * np.percentile(self._pixels[self._pixels > 0], 99)).sum())
        ):
            yield f"{hot} pixels are hot"
        yield from self._judge.problems()


def _span(first: int, last: int) -> str:
    return f"{first / SECOND:.3f} to {last / SECOND:.3f} s ({(last - first) / SECOND:.2f} s)"
