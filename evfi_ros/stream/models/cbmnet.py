"""The inputs of CBMNet and CBMNet-Large."""

from __future__ import annotations

from evfi_ros.engines.base import Feed
from evfi_ros.engines.threads import ONE_THREAD, Threads
from evfi_ros.events.voxels import fill_voxels
from evfi_ros.items import Events
from evfi_ros.stream.interval import Interval
from evfi_ros.stream.models.base import Model

_BINS = 16
_MICROSECOND = 1000


class CbmnetModel(Model):
    multiple = 64
    padding = "constant"  # Attention spans the padding, so it must be the zeros that the authors trained with.
    source = "https://github.com/intelpro/CBMNet (for research and education only)"

    def shared_inputs(self, interval: Interval, events: Events, threads: Threads = ONE_THREAD) -> Feed:
        return self.pictures(("first", "second"), interval.keyframes, 3)

    def frame_inputs(self, interval: Interval, events: Events, t: int, spent: Feed | None = None) -> Feed:
        first, second = interval.keyframes
        before, after = events.between(first.t, t), events.between(t, second.t)
        windows = {"voxels_before": (before, False), "voxels_back": (before, True), "voxels_after": (after, False)}
        feed = {name: self.grid(name, _BINS, first.size, spent) for name in windows}
        for name, (window, reverse) in windows.items():
            fill_voxels(feed[name][0], window, first.size, reverse=reverse, least_span=_MICROSECOND)
        return feed
