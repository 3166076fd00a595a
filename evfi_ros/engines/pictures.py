"""The pictures that a device turns into a network's planes and back, as `Model.pictures` and `Model.picture` do."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from evfi_ros.engines.base import Probe
from evfi_ros.engines.device import is_picture

# The camera's levels in one of the network's, and the camera's white. They come with each interval's inputs.
GAIN, WHITE = "picture_gain", "picture_white"
MEAN = "mean"  # Of the network's image. Integers cannot show that it was not finite.


def pixels_name(name: str) -> str:
    """Return the name of the bytes behind a tensor of planes."""
    return f"{name}.pixels"


@dataclass(frozen=True)
class Pictures:
    """An engine's keyframes and frames.

    Attributes:
        names: Of the keyframes.
        shape: The camera's, as 1 x C x H x W.
        dtype: The camera's.
        planes: The network's shape, which may be padded, and have three colours for a grey camera.
        padding: `edge` or `constant`.
    """

    names: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    planes: tuple[int, ...]
    padding: str

    @classmethod
    def of(cls, probe: Probe) -> Pictures:
        names = tuple(name for name, x in probe.for_device.items() if is_picture(x))
        first = probe.for_device[names[0]]
        return cls(names, first.shape, first.dtype, probe.shared[names[0]].shape, probe.padding)

    @property
    def bytes_shape(self) -> tuple[int, int, int, int]:
        """Rows, columns, colours and a value's bytes, the lowest first. TensorRT has no 16-bit integers."""
        return self.shape[2], self.shape[3], self.shape[1], self.dtype.itemsize

    @property
    def margins(self) -> tuple[int, int]:
        """The padding's rows and columns."""
        return self.planes[2] - self.shape[2], self.planes[3] - self.shape[3]
