"""The inputs of E-VFIA."""

from __future__ import annotations

import numpy as np

from evfi_ros.engines.base import Feed
from evfi_ros.engines.threads import ONE_THREAD, Threads
from evfi_ros.events.voxels import count_window, fill_voxels
from evfi_ros.items import Events
from evfi_ros.stream.interval import Interval
from evfi_ros.stream.models.base import Model

_KEYFRAMES = ("earlier", "first", "second", "later")
_BINS = 128
_GUIDED_BINS = 16  # Half for each polarity.


class EvfiaModel(Model):
    multiple = 8
    context = 1

    @property
    def guided(self) -> bool:
        return bool(self.options.get("guided"))

    @property
    def any_size(self) -> bool:
        return self.guided

    @property
    def midpoint_only(self) -> bool:
        return not self.options.get("any_time")

    def shared_inputs(self, interval: Interval, events: Events, threads: Threads = ONE_THREAD) -> Feed:
        return self.pictures(_KEYFRAMES, interval.keyframes, None if self.guided else 3)

    def frame_inputs(self, interval: Interval, events: Events, t: int, spent: Feed | None = None) -> Feed:
        if self.guided:
            return self._windows(interval, events, t, spent)
        size = interval.keyframes[0].size
        before, after = (self.grid(name, _BINS, size, spent) for name in ("voxels_before", "voxels_after"))
        fill_voxels(before[0], events.between(interval.keyframes[0].t, t), size)
        fill_voxels(after[0], events.between(t, interval.keyframes[-1].t), size, reverse=True)
        return {"voxels_before": before, "voxels_after": after}

    def _windows(self, interval: Interval, events: Events, t: int, spent: Feed | None) -> Feed:
        """Return the events from each keyframe toward `t`, as far as the next keyframe, and the phase of `t`."""
        _, first, second, _ = interval.keyframes
        feed = {"phase": np.full((1, 1, 1, 1), Interval([first, second]).phase(t), np.float32)}
        for name, keyframe, end in zip(_KEYFRAMES, interval.keyframes, (first.t, t, t, second.t), strict=True):
            grid = feed[f"from_{name}"] = self.grid(f"from_{name}", _GUIDED_BINS, keyframe.size, spent)
            count_window(grid[0], events, keyframe.size, keyframe.t, end)
        return feed
