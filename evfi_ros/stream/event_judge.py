"""The one judge of whether the events are usable, for the commands and for the node's diagnostics."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from evfi_ros.align.clock_watch import ClockWatch
from evfi_ros.align.evidence import LIVELY, Evidence
from evfi_ros.align.timing import LEAST_MATCH
from evfi_ros.items import SECOND, Events
from evfi_ros.stream.ordering import Keyframe, Ordering

_log = logging.getLogger(__name__)
_SAMPLED = 256  # Events of an interval whose places and polarities stand for it.
_FEWEST_SAMPLED, _FEWEST_LOOKS = 200, 4
_LOPSIDED, _OUTSIDE = 0.97, 0.02  # Shares of the events.
_MISMATCHED = 0.8  # Share of the looks.
_LONG_SILENCE = SECOND // 2
_UNITS = {1e3: "microseconds", 1e6: "milliseconds", 1e9: "seconds"}


@dataclass(frozen=True)
class Finding:
    """What a search of a recording has found.

    Attributes:
        matches: Whether the events match the frames, given the rest. None if too little moves to tell.
        offset: Nanoseconds to add to event times.
        swapped: The events' x is the frames' row.
    """

    matches: bool | None = None
    offset: int = 0
    swapped: bool = False


class EventJudge:
    """Looks at each interval when its events are in, at a cost that does not grow with their number.

    Attributes:
        counts: `intervals`, those `with_events` that could be used, and what `problems` goes by.
        finding: What a search has found, and has not been put right.
    """

    def __init__(self, ordering: Ordering) -> None:
        self._ordering, self._alignment = ordering, ordering.alignment
        self.clock_watch = ClockWatch()
        self.counts: Counter[str] = Counter()
        self.finding = Finding()
        self._span: tuple[int, int] | None = None  # The stamps of the first and the latest keyframe.
        self._judged: Keyframe | None = None
        self._silence = self._sampled_until = 0
        self._clock_problem: str | None = None
        self._logged: set[str] = set()

    def observe(self, *, ending: bool = False) -> None:
        ordering, keyframes = self._ordering, self._ordering.keyframes
        newest = keyframes[-1].t
        if self._span is None or self._span[1] != newest:
            self._span = self._span[0] if self._span else keyframes[0].t, newest
            self._sample()
            self.clock_watch.note(newest, ordering.reached(newest), ordering.clock.speed)
            self._clock_problem = self._clock_problem or self.clock_watch.problem
        index = keyframes.index(self._judged) if self._judged and self._judged in keyframes else 0
        while index + 1 < len(keyframes) and (ending or ordering.has_events_until(keyframes[index + 1].t)):
            self._judge(keyframes[index], keyframes[index + 1])
            index += 1
        self._judged = keyframes[index]

    def _sample(self) -> None:
        """Look at the events that have come since the last keyframe did, whatever their times."""
        ring = self._ordering.ring
        if ring.newest is not None:
            start = self._sampled_until + 1 if self._sampled_until <= ring.newest else 0
            events, self._sampled_until = ring.between(start, ring.newest + 1).sample(_SAMPLED), ring.newest
            outside, brighter = len(events) - self._inside(events), int(np.count_nonzero(events.p))
            self.counts.update(sampled=len(events), outside=outside, brighter=brighter)

    def _inside(self, events: Events) -> int:
        width, height = self._alignment.event_size or (0, 0)
        return int(np.count_nonzero((events.x < width) & (events.y < height)))

    def _judge(self, first: Keyframe, second: Keyframe) -> None:
        events = self._ordering.ring.between(*self._ordering.event_times([first, second]))
        is_used = self._alignment.calibration is not None and self._inside(events[:_SAMPLED]) > 0
        self.counts.update(intervals=1, with_events=int(is_used))
        if len(events):
            self._silence = 0
        elif _moves(first, second):
            before, self._silence = self._silence, self._silence + second.t - first.t
            if self._silence >= _LONG_SILENCE:
                self.counts["silence"] += self._silence - before * (before >= _LONG_SILENCE)

    def note_match(self, match: float | None) -> None:
        """Take the correlation of one interval's events with its frames' change."""
        if match is not None:
            self.counts.update(looks=1, mismatches=match < LEAST_MATCH / 2)

    def forget_matches(self) -> None:
        self.counts["looks"] = self.counts["mismatches"] = 0

    def problems(self, since: Counter[str] | None = None) -> Iterator[str]:
        """Yield each problem with its fix: of the whole stream, or `since` an earlier copy of `totals`."""
        counts = self.totals - (since or Counter())
        if self._alignment.error:
            yield self._alignment.error
        if not counts["events"]:
            if since is None:
                yield "there are no events, so frames alone are used"
            return
        timing = self.clock_watch.problem if since is not None else self._time_problem(counts)
        yield from filter(None, [timing, self._place_problem(counts, is_timed=not timing)])
        if (
            counts["sampled"] >= _FEWEST_SAMPLED
            and not 1 - _LOPSIDED < counts["brighter"] / counts["sampled"] < _LOPSIDED
        ):
            yield "nearly all events have one polarity: darker must be 0 or -1, never 1 or 2; or check the biases"
        if counts["silence"] and not timing:
            yield (
                f"for {counts['silence'] / SECOND:.1f} s the picture moves but there are no events, so frames alone "
                "are used there; check the event camera's driver and its connection"
            )
        if counts["stray_events"]:
            yield f"{counts['stray_events']} events have times far from those around them, and were left out"
        if counts["late_events"] > counts["events"] / 100:
            yield f"{counts['late_events']} events came after their frames were made; raise max_wait or event_timeout"

    @property
    def totals(self) -> Counter[str]:
        return Counter(dict(self.counts) | dict(self._ordering.counts))

    def log_problems(self) -> None:
        for problem in self.problems():
            if problem not in self._logged:
                self._logged.add(problem)
                _log.warning("%s", problem)

    def _time_problem(self, counts: Counter[str]) -> str | None:
        ordering = self._ordering
        if self.finding.offset:
            offset = self._alignment.time_offset + self.finding.offset / SECOND
            return (
                f"events match the frames only at another time, which auto_align finds in a recording; for the node, "
                f"or without auto_align, pass --time-offset={offset:.3f}"
            )
        if self._span and ordering.events.span and ordering.clock.kind == "shared" and not counts["restarts"]:
            (first, last), (start, end) = ordering.events.span, self._span
            for factor, unit in _UNITS.items():
                if (
                    0.5 < factor * (last - first) / max(end - start, 1) < 2
                    and abs(factor * first - start) < end - start
                ):
                    return f"event times seem to be in {unit}, so frames alone are used; multiply t by {factor:.0f}"
            shift = self._alignment.total_offset
            if last + shift < start or first + shift > end > start:
                offset = self._alignment.time_offset + (start - first - shift) / SECOND
                return (
                    f"frames and events do not overlap in time; if they began together, pass --time-offset={offset:.3f}"
                )
        return self._clock_problem

    def _place_problem(self, counts: Counter[str], *, is_timed: bool) -> str | None:
        alignment = self._alignment
        if self.finding.swapped:
            return "the events' x and y are swapped; auto_align puts that right in a recording, or swap them yourself"
        if alignment.calibration is None and alignment.event_size and alignment.frame_size and not alignment.error:
            return (
                "events are {}x{} and frames {}x{}, so frames alone are used until they are aligned: move the rig for "
                "auto_align, or pass a calibration from evfi calibrate"
            ).format(*alignment.event_size, *alignment.frame_size)
        if counts["sampled"] >= _FEWEST_SAMPLED and counts["outside"] > _OUTSIDE * counts["sampled"]:
            return (
                f"{counts['outside'] / counts['sampled']:.0%} of the events lie outside the frames; if the sensor is "
                "another size, give event_size in the file or in a calibration"
            )
        if counts["looks"] >= _FEWEST_LOOKS:
            mismatched = counts["mismatches"] > _MISMATCHED * counts["looks"]
        else:
            mismatched = self.finding.matches is False and alignment.calibration is alignment.given
        if mismatched and is_timed:
            return (
                "events are not helping, because they do not match the frames: line the cameras up with evfi "
                "calibrate, set time_offset, or check the event camera's focus and biases"
            )
        return None


def _moves(first: Keyframe, second: Keyframe) -> bool:
    step = max(first.original.size[0] // 200, 1)
    a, b = (np.ascontiguousarray(each.original.image[::step, ::step]) for each in (first, second))
    return Evidence(a, b, 0, 0, Events.none(), second.shown.white).liveliness >= LIVELY
