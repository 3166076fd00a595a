"""The inputs of `realtime`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from evfi_ros.engines.base import Feed
from evfi_ros.engines.threads import ONE_THREAD, Threads
from evfi_ros.events.faults import flicker, is_mains_flicker, lost, silence
from evfi_ros.events.sums import EventSums
from evfi_ros.items import SECOND, Array, Events, Size
from evfi_ros.networks.realtime.constants import BINS, FIELD
from evfi_ros.stream.interval import Interval
from evfi_ros.stream.models import instants, regions
from evfi_ros.stream.models.base import Shares
from evfi_ros.stream.models.first_flow import first_flow
from evfi_ros.stream.models.reduced import ReducedModel, figures

# Bins are narrower beside a frame, where blur and late events need the detail.
_BIN_STARTS = (0, 2, 5, 8)  # In tenths.
FURTHEST_PHASE = 3.0  # Training never looks further than two intervals past the newest keyframe.
_MOST_LOST = 0.2  # Of the time since the newest keyframe.


def _phase(interval: Interval, t: int) -> float:
    return min(interval.phase(t), FURTHEST_PHASE)


class RealtimeModel(ReducedModel):
    can_predict = True

    @property
    def every_frame(self) -> bool:
        return bool(self.options.get("every_frame"))

    def reduction(self, size: Size, working_size: Size | None) -> int:
        return 1 if working_size is None and self.every_frame else super().reduction(size, working_size)

    def has_lost_events(self, interval: Interval, events: Events, t: int) -> bool:
        """Between keyframes the network sees what is missing. A prediction would take it for a sudden stop."""
        first, second = interval.keyframes
        return self.mode == "predict" and lost(events, first.t, second.t, t) > _MOST_LOST

    def shared_inputs(self, interval: Interval, events: Events, threads: Threads = ONE_THREAD) -> Feed:
        (first, second), reduction = interval.keyframes, interval.reduction
        shape, duration = self.working_shape(interval), max(second.t - first.t, 1)
        later = interval.grid(shape, later=True) if interval.later_map not in (None, interval.pixel_map) else None
        span, extent, predicts = (first.t, second.t), self.extent(interval), self.mode == "predict"
        # A prediction seldom goes further, and memory must not grow when one does.
        intervals = round(FURTHEST_PHASE) if predicts else 1
        interval.sums = sums = EventSums(first.t, duration, interval.grid(shape), later, intervals)

        def from_pictures() -> Feed:
            feed = self.keyframe_inputs(interval)
            return feed | {"flow": first_flow(feed["grey"][0], predicts=predicts)[None]}

        def from_events() -> Feed:
            sums.extend(events, second.t)
            faults = silence(events, *span, span), flicker(events, *span) * sums.heeded_share
            return {
                "counts": sums.counts(events, first.t, second.t)[None],
                "interval_bins": self._bins(interval, events, interval.time(1, 2)),
                "facts": figures(duration / SECOND, *extent, *faults, predicts, reduction, second.white),
            }

        if is_mains_flicker(events, *span):
            sums.heed_only(regions.changed((of_pictures := from_pictures())["grey"][0]))
            of_events = from_events()
        else:
            of_events, of_pictures = threads.map(lambda work: work(), [from_events, from_pictures])
        if regions.hides_detail(of_pictures["grey"][0], of_events["counts"][0]):
            sums.heed_only(regions.well_exposed(of_pictures["grey"][0]))
            of_events = from_events()
        return of_pictures | of_events

    def instant_inputs(self, interval: Interval, events: Events, t: int) -> Feed:
        start, middle, end = sorted([*(keyframe.t for keyframe in interval.keyframes), t])
        silences = (silence(events, a, b, (start, end)) for a, b in ((start, middle), (middle, end)))
        frame = self.frame_inputs(interval, events, t)
        interval.sums_at = {t: frame}
        assert interval.sums is not None
        lamps = flicker(events, middle, end) * interval.sums.heeded_share
        return {
            "instant": figures(_phase(interval, t), *silences, lamps),
            "instant_since": frame["since"],
            "instant_bins": frame["bins"],
        }

    def frame_inputs(self, interval: Interval, events: Events, t: int, spent: Feed | None = None) -> Feed:
        assert interval.sums is not None
        if known := interval.sums_at.get(t):
            return known
        origin = interval.keyframes[self.mode == "predict"]
        interval.sums.extend(events, t)
        return {
            "since": interval.sums.counts(events, origin.t, t)[None],
            "bins": self._bins(interval, events, t),
            "phase": figures(_phase(interval, t)),
        }

    def instants(self, interval: Interval, times: Sequence[int], estimate: Callable[[int], Feed]) -> list[Shares]:
        if self.every_frame:
            return [{t: 1.0} for t in times]
        if self.mode == "predict":
            return [{instants.before(interval, t, lambda at: estimate(at)["field"]): 1.0} for t in times]
        steps = instants.steps_needed(interval, estimate(interval.time(1, 2))["field"])
        return [instants.around(interval, t, steps) for t in times]

    def estimate_inputs(self, interval: Interval, t: int, weights: Shares) -> Feed:
        first, *others = weights
        other, estimates = others[0] if others else first, interval.estimates
        return {
            "field": estimates[first]["field"],
            "carry": self.carry(interval, first, t, weights[first]),
            "other_field": estimates[other]["field"],
            "other_carry": self.carry(interval, other, t, 1 - weights[first]),
            "retime": np.sum([np.float32(weight) * estimates[at]["retime"] for at, weight in weights.items()], axis=0),
        }

    def blank_estimate(self, shared: Feed) -> Feed:
        field = np.zeros((1, FIELD, *shared["flow"].shape[2:]), np.float32)
        return {"field": field, "retime": figures(*[0] * BINS)}

    def carry(self, interval: Interval, instant: int, t: int, weight: float = 1.0) -> Array:
        """Return the figures that take the field at `instant` to `t`, for a steady acceleration."""
        given, wanted = _phase(interval, instant), _phase(interval, t)
        bending = wanted * (1 - wanted) / (given * (1 - given)) if given not in (0, 1) else 1
        return figures(wanted - given, bending, weight)

    def _bins(self, interval: Interval, events: Events, t: int) -> Array:
        assert interval.sums is not None
        times = sorted([*(keyframe.t for keyframe in interval.keyframes), t])
        edges = [a + (b - a) * tenths // 10 for a, b in pairwise(times) for tenths in _BIN_STARTS]
        return interval.sums.bins(events, [*edges, times[-1]])[None]
