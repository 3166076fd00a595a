"""Generated scenes as an event sensor beside the camera sees them, lined up by the stream's own search."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from evfi_ros.align.evidence import Evidence
from evfi_ros.align.geometry import Calibration, Parallax, View
from evfi_ros.align.local import LocalSearch
from evfi_ros.align.pixel_map import PixelMap
from evfi_ros.shutter.timing import Shutter
from evfi_ros.simulation.scene import Scene
from evfi_ros.stream.local_align import LocalMaps

_MOST_DISPARITY = 22  # Pixels.


@dataclass(frozen=True)
class SideBySide:
    scene: Scene  # The sensor's.
    calibration: Calibration

    @classmethod
    def random(cls, rng: np.random.Generator, scene: Scene) -> SideBySide:
        angle = rng.choice([0, 0.5, 1, 1.5], p=[0.4, 0.1, 0.4, 0.1]) * np.pi + rng.normal() * 0.05
        direction, start = np.array([np.cos(angle), np.sin(angle)]), scene.paths.start.copy()
        disparities = np.sort(rng.uniform(0, _MOST_DISPARITY, len(start))) * (np.arange(len(start)) > 0)
        start[:, :2] -= np.outer(disparities + rng.uniform(0, 2), direction)
        calibration = Calibration(np.eye(3), parallax=Parallax(np.r_[direction, 0], 0, 1.4 * _MOST_DISPARITY))
        return cls(replace(scene, paths=replace(scene.paths, start=start)), calibration)

    def maps(self, evidence: Evidence, shutter: Shutter) -> LocalMaps:
        size, view = self.scene.size, View.of(self.scene.size)
        search = LocalSearch(self.calibration, size, size)
        return LocalMaps(PixelMap(self.calibration, size, view), search, evidence, view, shutter)
