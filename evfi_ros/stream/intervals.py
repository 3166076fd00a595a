"""A recording as lined-up intervals, for the baselines and for training."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from evfi_ros.items import SECOND, Events, Frame, Item
from evfi_ros.stream.schedule import Keyframe
from evfi_ros.stream.settings import Settings
from evfi_ros.stream.supply import EventSupply


def intervals(items: Iterable[Item], settings: Settings) -> Iterator[tuple[Events, Frame]]:
    """Yield each frame with the events since the one before, on its clock and its pixels.

    A frame whose stamp does not increase is left out.
    """
    supply, waiting, previous = EventSupply(settings), deque[Keyframe](), None

    def release() -> tuple[Events, Frame]:
        nonlocal previous
        keyframe = waiting.popleft()
        start, end = (supply.event_time(each) for each in (previous or keyframe, keyframe))
        events = Events.join([supply.window(start, end)])
        if previous and len(events):
            stretch = (keyframe.t - previous.t) / (end - start)
            events = replace(events, t=previous.t + ((events.t - start) * stretch).astype("int64"))
        supply.ring.discard_before(end)
        previous = keyframe
        return events, keyframe.shown

    for item in items:
        if isinstance(item, Events):
            if supply.restarts_with(events := item.in_time_order()):
                supply.restart()
            supply.add(events)
        elif (last := waiting[-1] if waiting else previous) is None or item.t > last.t:
            waiting.append(Keyframe(item, supply.show(item)))
        while waiting and (supply.complete(waiting[0].t) or waiting[-1].t - waiting[0].t >= settings.max_wait * SECOND):
            yield release()
    while waiting:
        yield release()
