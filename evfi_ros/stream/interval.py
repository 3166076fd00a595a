"""The keyframes around some frames to make, and the work that those frames share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from evfi_ros.align.pixel_map import PixelMap
from evfi_ros.engines.base import Engine, Feed, Shared
from evfi_ros.events.grid import Grid
from evfi_ros.events.sums import EventSums
from evfi_ros.items import Array, Frame
from evfi_ros.shutter.integral import Response
from evfi_ros.shutter.timing import Shutter


@dataclass(eq=False)
class Interval:
    """Its events are passed beside it, because a view of the buffer lasts only until more of them come.

    Attributes:
        keyframes: On the events' clock.
        reduction: The picture's pixels on a side of one working pixel.
        pixel_map: Where the sensor's pixels lie in the picture, unless they are the same.
        later_map: The same after the second keyframe, if near things move.
        fired: The sensor's pixels that have done so, if only those are to be averaged.
        shutter: That of the second keyframe, if it is to be restored.
        response: The camera's, likewise.
        inputs: Those of `deblur`, which its expected error needs again.
        sums: Of the events, at the working size.
        sums_at: Those up to the latest instant, by its time, which its own frame needs again.
        engine: The one that has made `shared` and `estimates`.
        shared: What holds for the whole interval.
        estimates: The network's results at each instant, by its time.
    """

    keyframes: Sequence[Frame]
    reduction: int = 1
    pixel_map: PixelMap | None = None
    later_map: PixelMap | None = None
    shutter: Shutter = field(default_factory=Shutter)
    response: Response = field(default_factory=Response)
    fired: Array | None = None
    inputs: Feed = field(default_factory=dict)
    sums: EventSums | None = None
    sums_at: dict[int, Feed] = field(default_factory=dict)
    engine: Engine | None = None
    shared: Shared = field(default_factory=dict)
    estimates: dict[int, Feed] = field(default_factory=dict)

    @cached_property
    def without_events(self) -> Interval:
        return Interval(self.keyframes, self.reduction)

    def grid(self, shape: tuple[int, int], *, later: bool = False) -> Grid:
        """Return where to sum the events, for a working size of that `shape`."""
        if pixel_map := self.later_map if later else self.pixel_map:
            grid = pixel_map.grid(self.reduction, shape)
            return grid if self.fired is None else grid.with_only(self.fired)
        return Grid.in_place(self.keyframes[0].size, self.reduction, shape)

    def phase(self, t: int) -> float:
        """Return a time as 0 at the first of two keyframes, and 1 at the second."""
        first, second = self.keyframes
        return (t - first.t) / max(second.t - first.t, 1)

    def time(self, numerator: int, denominator: int) -> int:
        """Return the time at that phase."""
        first, second = self.keyframes
        return first.t + (second.t - first.t) * numerator // denominator
