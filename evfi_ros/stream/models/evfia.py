"""The inputs of E-VFIA."""

from __future__ import annotations

from evfi_ros.engines.base import Feed
from evfi_ros.engines.threads import ONE_THREAD, Threads
from evfi_ros.events.voxels import fill_voxels
from evfi_ros.items import Events
from evfi_ros.stream.interval import Interval
from evfi_ros.stream.models.base import Model

_BINS = 128


class EvfiaModel(Model):
    multiple = 8
    context = 1
    source = "https://github.com/ahmetakman/E-VFIA (the code is MIT; no terms are stated for the weights)"

    @property
    def midpoint_only(self) -> bool:
        return not self.options.get("any_time")

    def shared_inputs(self, interval: Interval, events: Events, threads: Threads = ONE_THREAD) -> Feed:
        return self.pictures(("earlier", "first", "second", "later"), interval.keyframes, 3)

    def frame_inputs(self, interval: Interval, events: Events, t: int, spent: Feed | None = None) -> Feed:
        size = interval.keyframes[0].size
        before, after = (self.grid(name, _BINS, size, spent) for name in ("voxels_before", "voxels_after"))
        fill_voxels(before[0], events.between(interval.keyframes[0].t, t), size)
        fill_voxels(after[0], events.between(t, interval.keyframes[-1].t), size, reverse=True)
        return {"voxels_before": before, "voxels_after": after}
