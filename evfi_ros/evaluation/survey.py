"""What a recording holds, and what is wrong with it."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from evfi_ros.align.clock_watch import ClockWatch
from evfi_ros.items import SECOND, Array, Events, Frame, Item
from evfi_ros.stream.settings import Settings
from evfi_ros.stream.supply import EventSupply

_HOT = 50  # Times the count that 1% of the active pixels reach.
_LOPSIDED = 0.9


class Survey:
    """Reads a recording once."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._times, self._formats = array("q"), Counter[str]()
        self._counts = Counter[str]()
        self._event_span: list[int] = []
        self._pixels: Array = np.zeros((0, 0), np.int64)
        self._supply, self._watch = EventSupply(Settings()), ClockWatch()
        self._white = 255
        self._clock_problem: str | None = None
        for item in items:
            if isinstance(item, Frame):
                self._add_frame(item)
            else:
                self._add_events(item)

    def _add_frame(self, frame: Frame) -> None:
        self._times.append(frame.t)
        colours = "grey" if frame.image.ndim == 2 else "colour"
        self._formats["{}x{} {}, {} bit".format(*frame.size, colours, 8 * frame.image.itemsize)] += 1
        self._white = self._supply.show(frame).white
        self._watch.note(frame.t, self._supply.reached(frame.t), self._supply.clock.speed)
        self._clock_problem = self._clock_problem or self._watch.problem

    def _add_events(self, events: Events) -> None:
        self._counts["triggers"] += 0 if events.triggers is None else len(events.triggers)
        if not len(events):
            return
        self._counts.update(events=len(events), brighter=int(np.count_nonzero(events.p)))
        self._event_span = [(self._event_span or events.t.tolist())[0], int(events.t[-1])]
        if self._supply.restarts_with(events):
            self._supply.restart()
            self._counts["restarts"] += 1
        self._supply.add(events[-1:] if events.stamp is None else events[:: max(len(events) - 1, 1)])
        self._supply.ring.discard_before(int(events.t[-1]))
        width, height = self._supply.event_size or (0, 0)
        if width:
            if self._pixels.shape != (height, width):
                self._pixels = np.zeros((height, width), np.int64)
            inside = events[(events.x < width) & (events.y < height)]
            self._counts["outside"] += len(events) - len(inside)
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
        if counts["events"]:
            first, last = self._event_span
            size = ", {}x{}".format(*self._supply.event_size) if self._supply.event_size else ""
            rate = f", {counts['events'] * SECOND / (last - first):,.0f} a second" if last > first else ""
            facts["events"] = f"{counts['events']}{size}{rate}, {counts['brighter'] / counts['events']:.0%} brighter"
            facts["event times"] = _span(first, last)
            facts["triggers"] = str(counts["triggers"])
        if self._times and counts["events"]:
            facts["clock"] = self._supply.clock.kind
        return facts

    def problems(self) -> Iterator[str]:
        counts, steps = self._counts, np.diff(self._times)
        if not self._times:
            yield "there are no frames to interpolate; a DAVIS's driver sends them only with aps_enabled:=true"
        if not counts["events"]:
            yield "there are no events, so frames alone would be used"
        if backwards := int((steps <= 0).sum()):
            yield f"{backwards} frame stamps do not increase"
        if len(steps) and (gaps := int((steps > 1.6 * max(np.median(steps), 0)).sum())):
            yield f"frames seem to have been dropped in {gaps} places; the longest gap is {steps.max() / SECOND:.3f} s"
        if len(self._formats) > 1:
            yield "the frames change size or type"
        if counts["restarts"]:
            yield f"event times jump back {counts['restarts']} times, as at a restart of the driver"
        if counts["outside"]:
            yield f"{counts['outside']} events lie outside the frames; if the sensor is another size, give event_size"
        if counts["events"] and not 1 - _LOPSIDED < counts["brighter"] / counts["events"] < _LOPSIDED:
            yield "nearly all events have one polarity; check the sensor's biases"
        if self._pixels.any() and (
            hot := int((self._pixels > _HOT * np.percentile(self._pixels[self._pixels > 0], 99)).sum())
        ):
            yield f"{hot} pixels are hot"
        yield from filter(None, [self._supply.problem, self._overlap_problem() or self._clock_problem])

    def _overlap_problem(self) -> str | None:
        if not (self._times and self._event_span) or self._supply.clock.kind != "shared":
            return None
        first, last = self._event_span
        if last >= min(self._times) and first <= max(self._times):
            return None
        offset = (self._times[0] - first) / SECOND
        return f"frames and events do not overlap in time; if they began together, pass --time-offset={offset:.3f}"


def _span(first: int, last: int) -> str:
    return f"{first / SECOND:.3f} to {last / SECOND:.3f} s ({(last - first) / SECOND:.2f} s)"
