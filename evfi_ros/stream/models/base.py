"""What the stream needs to know about a model. None of it needs torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.engines.base import Feed
from evfi_ros.items import Array, Events, Frame, Size


@dataclass(frozen=True)
class Model:
    """Turns keyframes and events into a network's inputs, for the stream and for training alike.

    Attributes:
        mode: `interpolate` or `predict`.
        options: What the weights file records about the network.
    """

    mode: str = "interpolate"
    options: Mapping[str, Any] = field(default_factory=dict)

    multiple: ClassVar[int]  # Pictures are padded to a multiple of this, at the bottom and right.
    context: ClassVar[int] = 0  # Further keyframes needed on each side of an interval.
    can_predict: ClassVar[bool] = False
    has_confidence: ClassVar[bool] = False
    any_size: ClassVar[bool] = False  # Whether one exported graph serves every size, grey or colour.
    source: ClassVar[str] = ""  # Where to get weights that do not ship.

    @property
    def midpoint_only(self) -> bool:
        return False

    def shared_inputs(self, keyframes: Sequence[Frame], events: Events, spent: Feed | None = None) -> Feed:
        """Return the inputs that do not depend on the target time, in the memory of earlier ones if `spent`."""
        raise NotImplementedError

    def frame_inputs(self, keyframes: Sequence[Frame], events: Events, t: int, spent: Feed | None = None) -> Feed:
        """Return the inputs for the frame at `t`, likewise."""
        raise NotImplementedError

    def trust(self, keyframes: Sequence[Frame], events: Events) -> float:
        """Return the network's share in this interval's frames. The rest is a blend, or when predicting a hold."""
        return 1.0

    def padded(self, size: Size) -> tuple[int, int]:
        """Return the (height, width) of the tensors for a picture of this (width, height)."""
        return size[1] + -size[1] % self.multiple, size[0] + -size[0] % self.multiple

    def pictures(
        self, names: Sequence[str], keyframes: Sequence[Frame], spent: Feed | None, channels: int | None = None
    ) -> Feed:
        """Return keyframes as 1 x C x H x W in [0, 1], padded with their edge. Grey is repeated to fill `channels`."""
        feed = {}
        for name, frame in zip(names, keyframes, strict=True):
            pixels = np.require(np.atleast_3d(frame.image), requirements=["C", "W"])
            shape = 1, channels or pixels.shape[2], *self.padded(frame.size)
            feed[name] = spent[name] if spent else np.empty(shape, np.float32)
            _to_planes(pixels.reshape(len(pixels), -1), pixels.shape[2], feed[name][0], np.float32(frame.white))
        return feed

    def grid(self, name: str, bins: int, size: Size, spent: Feed | None, scale: int = 1, kept: int = 0) -> Array:
        """Return 1 x `bins` x H x W zeros, after any `kept` bins. Old memory is far quicker to clear than new pages."""
        if not spent:
            return np.zeros((1, bins, *(side // scale for side in self.padded(size))), np.float32)
        spent[name][0, kept:].view(np.uint8).fill(0)
        return spent[name]


def picture(planes: Array, like: Frame) -> Array:
    """Return a network's 1 x C x H x W output as a picture with the size, colours, type and white of `like`."""
    if like.image.ndim == 2 and planes.shape[1] > 1:
        planes = planes.mean(axis=1, keepdims=True)
    image = np.empty(like.image.shape, like.image.dtype)
    _to_pixels(planes[0], image.reshape(len(image), -1), len(planes[0]), np.float32(like.white))
    return image


# Both kernels spell out the two numbers of colours, because only a loop with a constant stride vectorises.
@kernel
def _to_planes(pixels: Array, colours: int, planes: Array, white: np.float32) -> None:
    height, width = len(pixels), pixels.shape[1] // colours
    for y in range(planes.shape[1]):
        source = pixels[min(y, height - 1)]
        for channel in range(len(planes)):
            row, values = planes[channel, y], source[channel % colours :]
            if colours == 1:
                for x in range(width):
                    row[x] = np.float32(values[x]) / white
            else:
                for x in range(width):
                    row[x] = np.float32(values[3 * x]) / white
            row[width:] = row[width - 1]


@kernel
def _rounded(value: np.float32, white: np.float32) -> np.int32:
    return np.int32(min(max(value * white + np.float32(0.5), np.float32(0)), white))


@kernel
def _to_pixels(planes: Array, pixels: Array, colours: int, white: np.float32) -> None:
    for y in range(len(pixels)):
        row = pixels[y]
        if colours == 1:
            for x in range(len(row)):
                row[x] = _rounded(planes[0, y, x], white)
        else:
            red, green, blue = planes[0, y], planes[1, y], planes[2, y]
            for x in range(len(row) // 3):
                row[3 * x], row[3 * x + 1] = _rounded(red[x], white), _rounded(green[x], white)
                row[3 * x + 2] = _rounded(blue[x], white)
