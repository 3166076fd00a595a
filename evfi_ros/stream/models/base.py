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

    def shared_inputs(self, keyframes: Sequence[Frame], events: Events) -> Feed:
        """Return the inputs that do not depend on the target time."""
        raise NotImplementedError

    def frame_inputs(self, keyframes: Sequence[Frame], events: Events, t: int) -> Feed:
        """Return the inputs for the frame at `t`."""
        raise NotImplementedError

    def trust(self, keyframes: Sequence[Frame], events: Events) -> float:
        """Return the network's share in this interval's frames. The rest is a blend, or when predicting a hold."""
        return 1.0

    def padded(self, size: Size) -> tuple[int, int]:
        """Return the (height, width) of the tensors for a picture of this (width, height)."""
        return size[1] + -size[1] % self.multiple, size[0] + -size[0] % self.multiple

    def planes(self, frame: Frame, channels: int | None = None) -> Array:
        """Return a picture as 1 x C x H x W in [0, 1], padded with its edge. Grey is repeated to fill `channels`."""
        pixels = np.require(np.atleast_3d(frame.image), requirements=["C", "W"])
        planes = np.empty((1, channels or pixels.shape[2], *self.padded(frame.size)), np.float32)
        _to_planes(pixels, planes[0], np.float32(np.iinfo(pixels.dtype).max))
        return planes


def picture(planes: Array, like: Array) -> Array:
    """Return a network's 1 x C x H x W output as a picture with the size, colours and type of `like`."""
    if like.ndim == 2 and planes.shape[1] > 1:
        planes = planes.mean(axis=1, keepdims=True)
    image = np.empty(like.shape, like.dtype)
    _to_pixels(planes[0], np.atleast_3d(image), np.float32(np.iinfo(like.dtype).max))
    return image


@kernel
def _to_planes(pixels: Array, planes: Array, white: np.float32) -> None:
    height, width, colours = pixels.shape
    for channel in range(planes.shape[0]):
        for y in range(planes.shape[1]):
            source, row = pixels[min(y, height - 1), :, channel % colours], planes[channel, y]
            for x in range(width):
                row[x] = np.float32(source[x]) / white
            row[width:] = row[width - 1]


@kernel
def _to_pixels(planes: Array, pixels: Array, white: np.float32) -> None:
    height, width, colours = pixels.shape
    for y in range(height):
        for channel in range(colours):
            source, row = planes[channel, y], pixels[y, :, channel]
            for x in range(width):
                row[x] = min(max(source[x] * white + np.float32(0.5), np.float32(0)), white)
