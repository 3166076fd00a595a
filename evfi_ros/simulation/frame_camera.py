"""A frame camera, with the faults of real ones."""

from __future__ import annotations

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from evfi_ros.items import Array, Size


def linear(shown: Array) -> Array:
    """Return the light behind a displayed brightness, for a gamma of 2."""
    return np.square(shown)


class FrameSensor(BaseModel):
    """What kind of frame camera to simulate."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    exposure: float = Field(0.002, ge=0, le=1, description="Seconds for which the shutter is open.")
    readout: float = Field(0.0, ge=-1, le=1, description="Seconds from the top row to the bottom one.")
    gain: float = Field(1.0, gt=0, description="Above 1 the picture is overexposed.")
    gamma: float = Field(2.0, ge=1, le=3, description="1 for a linear sensor, such as a DAVIS.")
    black: float = Field(0.0, description="Added to every pixel, as a share of white.")
    frame_noise: float = Field(1.0, ge=0, description="Noise of a mid-grey pixel, in 8-bit grey levels.")
    fixed_pattern: float = Field(0.0, ge=0, description="Noise that stays on its pixel or column, in grey levels.")


class FrameCamera:
    """Turns the light that fell during an exposure into an 8-bit picture."""

    def __init__(self, sensor: FrameSensor, size: Size, rng: np.random.Generator) -> None:
        self._sensor, self._rng = sensor, rng
        pattern = rng.standard_normal(size[::-1], np.float32) + rng.uniform() * rng.standard_normal(size[0], np.float32)
        self._pattern = (sensor.fixed_pattern * pattern + 255 * sensor.black)[..., None]

    def expose(self, lights: Array, offsets: Array, step: float) -> Array:
        """Return what each row gathers of N `lights`, which are `step` apart and at `offsets` from the stamp."""
        rows = self._sensor.readout * ((np.arange(lights.shape[1]) + 0.5) / lights.shape[1] - 0.5)
        apart, step = np.abs(offsets[:, None] - rows), step + 1e-12
        shares = np.clip((max(self._sensor.exposure, step) / 2 - apart) / step + 0.5, 0, 1).astype(np.float32)
        shares[apart.argmin(axis=0), np.arange(len(rows))] += 1e-6  # At the footage's ends, the nearest must do.
        return np.asarray(np.einsum("ty...,ty->y...", lights, shares / shares.sum(axis=0)))

    def develop(self, light: Array, gain: float = 1.0) -> Array:
        """Return the picture for H x W or H x W x 3 linear `light`. `gain` is this frame's exposure step."""
        shown = (np.atleast_3d(light) * np.float32(self._sensor.gain * gain)) ** np.float32(1 / self._sensor.gamma)
        noise = self._sensor.frame_noise * np.sqrt(0.5 + shown) * self._rng.standard_normal(shown.shape, np.float32)
        picture: Array = np.clip(np.rint(255 * shown + noise + self._pattern), 0, 255).astype(np.uint8)
        return picture.reshape(light.shape)
