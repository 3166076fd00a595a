"""The cases to time, and the rows that come of them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median

import numpy as np

from evfi_ros.items import MILLISECOND, SECOND, Events, Frame, Item, Size
from evfi_ros.recordings.base import packets
from evfi_ros.simulation.showcase import showcase

KEYFRAME_RATE = 25
INTERVAL = SECOND // KEYFRAME_RATE
RENDERED_INTERVALS = 3
_PACKET_SPAN = 4 * MILLISECOND


@dataclass(frozen=True)
class Case:
    """A simulated scene at 25 Hz, whose events are thinned or repeated to `event_rate` millions a second."""

    size: Size
    colour: bool = False
    event_rate: float = 1.0
    factor: int = 4

    def __str__(self) -> str:
        return "{}x{} {}, {:g} Mev/s, x{}".format(
            *self.size, "colour" if self.colour else "grey", self.event_rate, self.factor
        )

    @cached_property
    def _rendered(self) -> list[Item]:
        items = list(showcase(self.size).record(KEYFRAME_RATE, RENDERED_INTERVALS + 1, colour=self.colour))
        count = round(self.event_rate * 1e6 / KEYFRAME_RATE)
        return [x if isinstance(x, Frame) else x[np.arange(count) * len(x) // count] for x in items]

    def truth(self, t: int) -> Frame:
        """Return the true frame at a time in the first `RENDERED_INTERVALS`."""
        return showcase(self.size).frame(t, colour=self.colour)

    def items(self, intervals: int) -> Iterator[Item]:
        """Play the scene forwards and backwards for that many intervals, in 250 packets a second."""
        yield self._rendered[0]
        for index in range(intervals):
            lap, step = divmod(index, RENDERED_INTERVALS)
            step = RENDERED_INTERVALS - 1 - step if lap % 2 else step
            events, frame = self._rendered[2 * step + 1], self._rendered[2 * step + 2 * (1 - lap % 2)]
            assert isinstance(events, Events)
            assert isinstance(frame, Frame)
            if lap % 2:
                events = Events((2 * step + 1) * INTERVAL - events.t, events.x, events.y, 1 - events.p)[::-1]
            yield from packets(replace(events, t=events.t + (index - step) * INTERVAL, size=self.size), _PACKET_SPAN)
            yield replace(frame, t=(index + 1) * INTERVAL)


@dataclass
class Row:
    """One measurement. `throughput` and `peer_throughput` are in `unit` a second, or None if not measured."""

    path: str
    case: str
    unit: str
    throughput: float | None
    peer: str | None = None
    peer_throughput: float | None = None
    latency_ms: float | None = None
    latency_p99_ms: float | None = None
    peak_megabytes: float | None = None
    details: dict[str, float | str] = field(default_factory=dict)

    @property
    def ratio(self) -> float | None:
        return self.throughput / self.peer_throughput if self.throughput and self.peer_throughput else None


def seconds_each(*jobs: Callable[[], object], budget: float = 1.0) -> list[float]:
    """Return each job's median time. They take turns, so that a busy spell slows them alike."""
    times: list[list[float]] = [[] for _ in jobs]
    while len(times[0]) < 4 or sum(sum(own[1:]) for own in times) < budget:
        for job, own in zip(jobs, times, strict=True):
            started = time.perf_counter()
            job()
            own.append(time.perf_counter() - started)
    return [median(own[1:]) for own in times]
