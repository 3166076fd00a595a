"""One interval's events, as its model takes them: in place, mapped to the output, or on a rolling shutter's clocks."""

from __future__ import annotations

from evfi_ros.items import Array, Events
from evfi_ros.shutter.timing import Shutter, heights_of_rows, on_row_clocks
from evfi_ros.stream.local_align import AFTERWARDS, LocalMaps
from evfi_ros.stream.ordering import Ordering


class IntervalEvents:
    """Serves the events from `start`, for as far as one frame after another needs them.

    Args:
        ordering: Holds them.
        start: On the sensor's clock.
        local: The interval's local alignment, if it has any.
        predicts_from: The time from which the scene has moved on from that.
        shutter: The one that made frames are to have.
        sums: The model sums events straight from the sensor's pixels.
    """

    def __init__(
        self,
        ordering: Ordering,
        start: int,
        local: LocalMaps | None,
        predicts_from: int | None,
        shutter: Shutter,
        *,
        sums: bool,
    ) -> None:
        self._ordering, self._alignment, self._shutter = ordering, ordering.alignment, shutter
        self._start = self._until = start
        self._count, self._predicts_from, self._sums = 0, predicts_from, sums
        self.pixel_map = local.at() if local else ordering.alignment.pixel_map
        self.later_map = local.at(AFTERWARDS) if local and predicts_from is not None else self.pixel_map
        self._retimed: Events | None = None

    @property
    def is_stale(self) -> bool:
        """Whether events have come late."""
        return len(self._ordering.ring.between(self._start, self._until)) != self._count

    @property
    def seen(self) -> Array | bool:
        """The output pixels that have events."""
        return self.later_map.coverage if self.later_map else self._alignment.calibration is not None

    def until(self, end: int, most: int | None) -> Events:
        """For a model with no working size, they are thinned to about the `most`."""
        if self._alignment.calibration is None:
            return Events.none()
        events, before = self._ordering.use(self._start, end), self._until
        self._until = max(before, end)
        self._count = len(self._ordering.ring.between(self._start, self._until))
        if not self._shutter.readout:
            return events if self._sums else self._mapped(events, most)
        if end > before or self._retimed is None:
            half, heights = abs(self._shutter.readout) // 2, heights_of_rows(self._alignment.framing[1].size[1])
            events = self._ordering.use(before - half, end + half)
            if not self._sums:
                events = self._mapped(events, most)
            elif self.pixel_map:
                heights = self.pixel_map.heights
            more = on_row_clocks(events, self._shutter.delays(heights), before, end)
            self._retimed = more if self._retimed is None else Events.join([self._retimed, more])
        return self._retimed

    def _mapped(self, events: Events, most: int | None) -> Events:
        if most and len(events) > most:
            kept = events[:: -(-len(events) // most)]
            self._ordering.counts["thinned_events"] += len(events) - len(kept)
            events = kept
        if self.pixel_map is None or self.later_map is None:
            return events
        for each in {self.pixel_map, self.later_map}:
            each.note_fired(events)
        if self.pixel_map is self.later_map or self._predicts_from is None:
            return self.pixel_map(events)
        split = int(events.t.searchsorted(self._predicts_from))
        return Events.join([self.pixel_map(events[:split]), self.later_map(events[split:])])
