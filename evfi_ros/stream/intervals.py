"""A recording as lined-up intervals, for the baselines, calibration and training."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from evfi_ros.align.evidence import REACH
from evfi_ros.items import SECOND, Events, Frame, Item
from evfi_ros.stream.auto_align import AutoAlign
from evfi_ros.stream.schedule import Keyframe
from evfi_ros.stream.settings import Settings
from evfi_ros.stream.supply import EventSupply


def supplied_keyframes(
    items: Iterable[Item], supply: EventSupply, patience: float, *, shortest: int = 1, reach: int = 0
) -> Iterator[Keyframe]:
    """Fill `supply`, and yield each keyframe when the events to `reach` after it are in, or `patience` seconds on.

    A frame less than `shortest` after the one before is left out.
    """
    waiting, newest = deque[Keyframe](), None
    for item in items:
        if isinstance(item, Events):
            if supply.restarts_with(events := item.in_time_order()):
                supply.restart()
            supply.add(events)
        elif newest is None or item.t >= newest + shortest:
            waiting.append(Keyframe(item, supply.show(item)))
            newest = item.t
        while waiting and (supply.complete(waiting[0].t + reach) or waiting[-1].t - waiting[0].t >= patience * SECOND):
            yield waiting.popleft()
    yield from waiting


def intervals(items: Iterable[Item], settings: Settings, *, align: bool = False) -> Iterator[tuple[Events, Frame]]:
    """Yield each frame with the events since the one before, on its clock and its pixels.

    With `align`, the lag, registration and polarity are measured and applied as an interpolating stream does it.
    """
    supply, previous = EventSupply(settings), None
    aligner = AutoAlign(supply, predicts=False, registers=settings.calibration is None) if align else None
    for keyframe in supplied_keyframes(items, supply, settings.max_wait, reach=REACH * align):
        if aligner:
            aligner.observe([keyframe], keyframe.t)
        start, end = (supply.event_time(each) for each in (previous or keyframe, keyframe))
        events = Events.join([supply.window(start, end)])
        if previous and len(events):
            stretch = (keyframe.t - previous.t) / (end - start)
            events = replace(events, t=previous.t + ((events.t - start) * stretch).astype("int64"))
        supply.ring.discard_before(int(min(end - REACH, aligner.needs_events_from)) if aligner else end)
        previous = keyframe
        yield events, keyframe.shown
