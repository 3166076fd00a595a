"""A frame camera and an event camera that look at one scene."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from evfi_ros.items import SECOND, Array, Events, Frame, Item
from evfi_ros.simulation.event_camera import EventCamera, EventSensor
from evfi_ros.simulation.frame_camera import FrameCamera, FrameSensor, linear
from evfi_ros.simulation.scene import Scene

_PIXELS_A_STEP = 1.3  # Between renderings; the event camera interpolates the rest.
_MOST_STEPS_A_FRAME = 40


@dataclass(frozen=True)
class Lighting:
    """Lamps whose brightness swings. A frame camera that is set to their period averages that out."""

    depth: float
    hertz: float
    phase: float
    in_frames: bool

    def at(self, seconds: Array) -> Array:
        return (1 + self.depth * np.sin(2 * np.pi * self.hertz * seconds + self.phase)).astype(np.float32)


class Rig:
    """Films a generated scene. Times are nanoseconds from the scene's zero.

    Args:
        scene: What to film.
        event_sensor: The event camera's make.
        frame_sensor: The frame camera's make.
        rng: The source of all noise.
        lighting: The lamps, if their brightness varies.
    """

    def __init__(
        self,
        scene: Scene,
        event_sensor: EventSensor,
        frame_sensor: FrameSensor,
        rng: np.random.Generator,
        lighting: Lighting | None = None,
    ) -> None:
        self.scene, self._lighting, self._frame_sensor = scene, lighting, frame_sensor
        self._event_camera = EventCamera(event_sensor, scene.size, rng)
        self._frame_camera = FrameCamera(frame_sensor, scene.size, rng)

    def _light(self, seconds: Array, channel: int | None = None, *, for_events: bool = False) -> Array:
        light = linear(self.scene.render(seconds, channel))
        if self._lighting and (for_events or self._lighting.in_frames):
            light *= self._lighting.at(seconds)[:, None, None]
        return light

    def _steps(self, start: float, end: float, least: int, most: int) -> int:
        return int(np.clip(np.ceil(self.scene.travel(start, end) / _PIXELS_A_STEP), least, most))

    def frame(self, t: int, *, colour: bool = False, gain: float = 1.0, sharp: bool = False) -> Frame:
        """Return the frame whose middle row's exposure is centred on `t`, or the `sharp` picture of that instant."""
        length = 0 if sharp else self._frame_sensor.exposure + abs(self._frame_sensor.readout)
        steps = self._steps(t / SECOND - length / 2, t / SECOND + length / 2, 1, _MOST_STEPS_A_FRAME)
        offsets = length * ((np.arange(steps) + 0.5) / steps - 0.5)
        planes = [
            self._frame_camera.expose(self._light(t / SECOND + offsets, channel), offsets, length / steps)
            for channel in (range(3) if colour else [None])
        ]
        return Frame(t, self._frame_camera.develop(np.dstack(planes) if colour else planes[0], gain))

    def events(self, start: int, end: int, least_steps: int = 4) -> Events:
        """Return the events up to `end`. Each call must start where the last one ended."""
        steps = self._steps(start / SECOND, end / SECOND, least_steps, 96)
        times = np.linspace(start, end, steps + 1).astype(np.int64)
        return self._event_camera.watch(self._light(times / SECOND, for_events=True), times)

    def record(self, rate: float, frames: int, *, colour: bool = False) -> Iterator[Item]:
        """Yield frames at `rate` and the events between them, in time order."""
        for index in range(frames):
            t = round(index * SECOND / rate)
            if index:
                yield self.events(round((index - 1) * SECOND / rate), t)
            yield self.frame(t, colour=colour)
