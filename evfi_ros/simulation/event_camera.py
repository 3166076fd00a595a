"""An event sensor, with the faults of real ones."""

from __future__ import annotations

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from evfi_ros.compiled import kernel
from evfi_ros.items import SECOND, Array, Events, Size

_TICK = 1000  # Sensors count microseconds.
_BITS = 13  # Of a coordinate, when an event is packed into one integer for sorting.


class EventSensor(BaseModel):
    """What kind of event sensor to simulate."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    threshold: float = Field(0.25, ge=0.02, le=2, description="Log-brightness step of one event.")
    imbalance: float = Field(1.0, gt=0, description="The brighter threshold over the darker one.")
    mismatch: float = Field(0.08, ge=0, le=1, description="Relative spread of the thresholds between pixels.")
    bandwidth: float = Field(1000.0, gt=0, description="Cut-off of a white pixel, in Hz. Darker ones are slower.")
    refractory: float = Field(0.0003, ge=0, description="Seconds for which a pixel is blind after an event.")
    noise_rate: float = Field(0.2, ge=0, le=1000, description="Noise events a second, for each pixel.")
    noise_brighter: float = Field(0.6, ge=0, le=1, description="Share of the noise events that say brighter.")
    hot_pixels: float = Field(5e-5, ge=0, le=0.1, description="Share of the pixels that fire all the time.")
    hot_rate: float = Field(200.0, ge=0, le=10_000, description="Events a second from a hot pixel.")
    dark: float = Field(0.02, gt=0, description="Dark current, as a share of white.")


class EventCamera:
    """Turns pictures of linear brightness, close together in time, into events."""

    def __init__(self, sensor: EventSensor, size: Size, rng: np.random.Generator) -> None:
        self._sensor, self._size, self._rng = sensor, size, rng
        pixels = size[0] * size[1]
        spread = np.exp(sensor.mismatch * rng.standard_normal((2, pixels), np.float32))
        balance = np.array([[sensor.imbalance**-0.5], [sensor.imbalance**0.5]])
        self._thresholds = np.maximum(sensor.threshold * spread * balance, 0.02).astype(np.float32)
        self._hot = rng.integers(pixels, size=rng.poisson(sensor.hot_pixels * pixels))
        self._hot_polarity = rng.random(len(self._hot)) < 0.7
        self._levels = np.empty((2, pixels), np.float32)  # What each pixel sees, and saw at its last event.
        self._blind_until = np.zeros(pixels, np.float32)
        self._time: int | None = None

    def watch(self, pictures: Array, times: Array) -> Events:
        """Return the events since the last call, for N x H x W pictures at N times in nanoseconds."""
        light = pictures.reshape(len(pictures), -1) + np.float32(self._sensor.dark)
        logs = np.log(light)
        if self._time is None:
            self._time = int(times[0])
            darker, brighter = self._thresholds
            since_last_event = self._rng.uniform(-0.8 * darker, 0.8 * brighter)
            self._levels[:] = logs[0], logs[0] - since_last_event
        start, self._time = self._time, int(times[-1])
        seconds = ((times - start) / SECOND).astype(np.float32)
        signal = _fire(
            light,
            logs,
            seconds,
            self._levels,
            self._blind_until,
            self._thresholds,
            np.float32(2 * np.pi * self._sensor.bandwidth),
            np.float32(self._sensor.refractory),
        )
        self._blind_until -= seconds[-1]
        packed = np.concatenate([signal, self._noise(float(seconds[-1]))])
        packed.sort()
        y, x = np.divmod((packed >> 1).astype(np.int32) & (1 << 2 * _BITS) - 1, self._size[0])
        return Events(np.minimum(start + (packed >> 2 * _BITS + 1) * _TICK, self._time), x, y, packed & 1)

    def _noise(self, duration: float) -> Array:
        rng, sensor, pixels = self._rng, self._sensor, len(self._blind_until)
        scattered = rng.integers(pixels, size=rng.poisson(sensor.noise_rate * pixels * duration))
        hot = np.repeat(np.arange(len(self._hot)), rng.poisson(sensor.hot_rate * duration, len(self._hot)))
        where = np.concatenate([scattered, self._hot[hot]])
        brighter = np.concatenate([rng.random(len(scattered)) < sensor.noise_brighter, self._hot_polarity[hot]])
        ticks = rng.integers(int(duration * SECOND / _TICK) + 1, size=len(where))
        packed: Array = (ticks << 2 * _BITS | where) << 1 | brighter
        return packed


@kernel
def _fire(
    light: Array,
    logs: Array,
    seconds: Array,
    levels: Array,
    blind_until: Array,
    thresholds: Array,
    speed: np.float32,
    refractory: np.float32,
) -> Array:
    one = np.float32(1)
    packed, count = np.empty(1 << 16, np.int64), 0
    seen, reference, target = levels[0], levels[1], np.empty_like(levels[0])
    before = np.float32(0)
    for moment in range(len(seconds)):
        step = seconds[moment] - before
        room = 0
        for i in range(len(seen)):
            # A first-order low-pass filter whose cut-off falls in the dark.
            response = speed * step * min(light[moment, i] + np.float32(0.05), one)
            target[i] = seen[i] + (logs[moment, i] - seen[i]) * response / (response + one)
            room += int(abs(target[i] - reference[i]) / min(thresholds[0, i], thresholds[1, i])) + 1
        if count + room > len(packed):
            packed = np.concatenate((packed[:count], np.empty(count + room, np.int64)))
        count = _cross(packed, count, seen, target, reference, blind_until, thresholds, before, step, refractory)
        seen[:] = target
        before = seconds[moment]
    return packed[:count]


@kernel
def _cross(
    packed: Array,
    count: int,
    seen: Array,
    target: Array,
    reference: Array,
    blind_until: Array,
    thresholds: Array,
    before: np.float32,
    step: np.float32,
    refractory: np.float32,
) -> int:
    """Append an event for each threshold that a pixel crosses on its straight way from `seen` to `target`."""
    for i in range(len(seen)):
        if -thresholds[0, i] < target[i] - reference[i] < thresholds[1, i] and blind_until[i] <= before:
            continue
        slope = (target[i] - seen[i]) / max(step, np.float32(1e-9))
        while count < len(packed):
            if blind_until[i] > before:
                # What changes while a pixel is blind is lost.
                reference[i] = seen[i] + slope * min(blind_until[i] - before, step)
            brighter = int(target[i] > reference[i])
            if abs(target[i] - reference[i]) < thresholds[brighter, i]:
                break
            reference[i] += thresholds[1, i] if brighter else -thresholds[0, i]
            when = before + min(max((reference[i] - seen[i]) / (slope + np.float32(1e-12)), np.float32(0)), step)
            blind_until[i] = when + refractory
            packed[count] = (np.int64(when * np.float32(SECOND / _TICK)) << 2 * _BITS | i) << 1 | brighter
            count += 1
    return count
