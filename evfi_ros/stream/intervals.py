"""A recording as lined-up intervals, for the baselines, calibration and training."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from evfi_ros.align.evidence import REACH, SHORTEST_INTERVAL, Evidence
from evfi_ros.items import SECOND, Events, Frame, Item
from evfi_ros.shutter.timing import Shutter
from evfi_ros.stream.auto_align import AutoAlign, evidence_of
from evfi_ros.stream.event_judge import EventJudge
from evfi_ros.stream.local_align import LocalAlign
from evfi_ros.stream.ordering import Break, Keyframe, Ordering

_LOOK_AHEAD = SECOND // 2  # So that an alignment is proven before the interval that it is used for.


def keyframe_pairs(
    items: Iterable[Item], ordering: Ordering, *, reach: int = 0, shortest: int = 1, spare: int = 0
) -> Iterator[tuple[Keyframe | None, Keyframe]]:
    """Yield each keyframe with the one before it in its run, while `ordering` holds their events and `reach` more.

    A keyframe less than `shortest` after the one before is left out. That many `spare` older ones are held too.
    """
    previous: Keyframe | None = None

    def ready(*, ending: bool) -> Iterator[tuple[Keyframe | None, Keyframe]]:
        nonlocal previous
        keyframes = ordering.keyframes
        while (index := ordering.index_at(previous.t + shortest - 1) + 1 if previous else 0) < len(keyframes):
            keyframe = keyframes[index]
            if not (ending or ordering.has_events_until(keyframe.t + reach)):
                return
            yield previous, keyframe
            oldest = keyframes[max(keyframes.index(previous or keyframe) - spare, 0)]
            ordering.forget_before(oldest.t - reach)
            previous = keyframe

    for item in items:
        for cause in ordering.take(item):
            yield from ready(ending=True)
            previous = previous if cause is Break.SENSOR_RESTART else None
        yield from ready(ending=False)
    ordering.finish()
    yield from ready(ending=True)


def all_evidence(items: Iterable[Item], ordering: Ordering, most: int, reach: int = REACH) -> Iterator[Evidence]:
    """Yield the intervals that have events within `reach`, with at most that many of them."""
    for first, second in keyframe_pairs(items, ordering, reach=reach, shortest=SHORTEST_INTERVAL):
        if first and len((evidence := evidence_of(ordering, first, second, most, reach)).events):
            yield evidence


class LinedUp(NamedTuple):
    """A frame, and the events since the one before on its clock and its pixels. `run` counts the breaks before it."""

    events: Events
    frame: Frame
    run: int


def intervals(items: Iterable[Item], ordering: Ordering, *, align: bool = False) -> Iterator[LinedUp]:
    """With `align`, the lag, registration and polarity are measured as in a stream, but a little ahead."""
    alignment, local, run = ordering.alignment, LocalAlign(ordering), -1
    # As for a prediction, which takes out all of the lag: that is what suits summed events best.
    aligner = AutoAlign(ordering, EventJudge(ordering), predicts=True) if align else None
    for previous, keyframe in keyframe_pairs(items, ordering, reach=_LOOK_AHEAD * align):
        if previous is None:
            yield LinedUp(Events.none(), keyframe.shown, run := run + 1)
            continue
        if aligner:
            aligner.observe(keyframe.t + _LOOK_AHEAD - REACH)
        start, end = ordering.event_times([previous, keyframe])
        events = ordering.use(start, end)
        maps = local.between(previous, keyframe, Shutter())
        events = (maps.at() if maps else alignment.heard)(events).copy()
        stretch = (keyframe.t - previous.t) / (end - start)
        yield LinedUp(
            replace(events, t=previous.t + ((events.t - start) * stretch).astype("int64")), keyframe.shown, run
        )
