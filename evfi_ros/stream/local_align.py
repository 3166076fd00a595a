"""The pixel maps of one interval, for cameras that stand apart."""

from __future__ import annotations

from collections import deque
from functools import cached_property
from statistics import mean

import numpy as np

from evfi_ros.align.evidence import LIVELY, Evidence
from evfi_ros.align.geometry import View
from evfi_ros.align.local import POOL, STEADY_DEPTH, LocalSearch, Located
from evfi_ros.align.pixel_map import PixelMap
from evfi_ros.items import Array, Frame
from evfi_ros.networks.realtime.constants import CELL
from evfi_ros.shutter.timing import Shutter
from evfi_ros.stream.models.deblur import speed_between
from evfi_ros.stream.ordering import Keyframe, Ordering

AT_THE_END, AFTERWARDS = 0.5, 1.0  # Intervals from the middle of the one that was searched.
_FEWEST_EVENTS = 200
_KEPT = 2  # Intervals besides the newest. Measuring the shutter looks back that far.


class LocalMaps:
    """Events are looked at as this is made. Each map is made when it is first asked for.

    Args:
        pixel_map: The calibration's.
        search: Of the same calibration.
        evidence: With the camera's whole frames.
        view: The part of those that is output.
        shutter: As far as it is to be allowed for.
        before: Those of the interval before.

    Attributes:
        depth: The nearness of most of the scene.
        usual_depth: Its mean over the latest intervals.
    """

    def __init__(
        self,
        pixel_map: PixelMap,
        search: LocalSearch,
        evidence: Evidence,
        view: View,
        shutter: Shutter,
        before: LocalMaps | None = None,
    ) -> None:
        self.pixel_map, self._search, self._scale = pixel_map, search, np.diag(view.matrix)[:2]
        self._frames = [Frame(t, x, white=evidence.white) for t, x in enumerate((evidence.first, evidence.second))]
        # Noise alone would put events anywhere, and a prediction would go on with that when motion begins.
        is_telling = len(evidence.events) >= _FEWEST_EVENTS and evidence.liveliness >= LIVELY / 10
        unchanged = before._located if before else search.unmoved
        self._located: Located = search.locate(evidence, 0, shutter) if is_telling else unchanged
        self.depth = self.usual_depth = float(np.median(self._located.nearness))
        self._maps: dict[float, PixelMap] = {}

    def at(self, elapsed: float = 0.0) -> PixelMap:
        """Return the map for that many intervals later, by when near things have moved on."""
        elapsed *= self._search.has_baseline
        if elapsed not in self._maps:
            located = self._search.carried(self._located, self._travel * elapsed) if elapsed else self._located
            self._maps[elapsed] = self._map(located)
        return self._maps[elapsed]

    def steady(self, *, has_detail: bool) -> PixelMap:
        """Return a map that hides no lag, having the usual depth; and with no detail, it hides no skew either."""
        if not self._search.has_baseline:
            return self.pixel_map
        nearness = (self._located.nearness - self.depth) * np.float32(has_detail) + np.float32(self.usual_depth)
        return self._map(self._search.at(nearness))

    def _map(self, located: Located) -> PixelMap:
        there, back = self._search.ways(located)
        return self.pixel_map.shifted(there * self._scale, back, POOL * self._search.cell)

    @cached_property
    def _travel(self) -> Array:
        """How far each region moves in an interval (x, y), in frame pixels."""
        speed, reduction = speed_between(self._frames)
        cells = self._search.places[::POOL, ::POOL] * self._search.frame_cell // (CELL * reduction)
        columns, rows = cells.clip(0, np.subtract(speed.shape[:0:-1], 1)).astype(int).transpose(2, 0, 1)
        return np.asarray(speed[:, rows, columns].transpose(1, 2, 0) * reduction)


class LocalAlign:
    """Keeps the latest intervals' `LocalMaps`. Cameras on one pixel grid need none."""

    def __init__(self, ordering: Ordering) -> None:
        self._ordering, self._alignment = ordering, ordering.alignment
        self._search: LocalSearch | None = None
        self._depths = deque[float](maxlen=STEADY_DEPTH)
        self._maps: dict[tuple[Keyframe, Keyframe], tuple[object, LocalMaps]] = {}

    def between(self, first: Keyframe, second: Keyframe, shutter: Shutter) -> LocalMaps | None:
        alignment, calibration = self._alignment, self._alignment.calibration
        if calibration is None or calibration.shares_pixels or alignment.pixel_map is None or first is second:
            return None
        assert alignment.event_size is not None
        search, sizes = self._search, (alignment.event_size, alignment.framing[0])
        if search is None or (search.calibration, search.event_size, search.frame_size) != (calibration, *sizes):
            search = self._search = LocalSearch(calibration, *sizes)
            self._depths.clear()
            self._maps.clear()
        # What was found under another lag has made up for some of that.
        source, key = (alignment.pixel_map, alignment.total_offset), (first, second)
        if key not in self._maps or self._maps[key][0] != source:
            self._maps = dict(list(self._maps.items())[-_KEPT:])
            before = next((maps for _, maps in reversed(self._maps.values())), None)
            start, end = (t + shutter.lag for t in self._ordering.event_times([first, second]))
            events = self._ordering.ring.between(start - shutter.reach, end + shutter.reach)
            evidence = Evidence(first.original.image, second.original.image, start, end, events, second.shown.white)
            maps = LocalMaps(alignment.pixel_map, search, evidence, alignment.framing[1], shutter, before)
            self._depths.append(maps.depth)
            self._maps[key], maps.usual_depth = (source, maps), mean(self._depths)
        return self._maps[key][1]
