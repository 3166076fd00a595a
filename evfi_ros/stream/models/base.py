"""What the stream needs to know about a model. None of it needs torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from evfi_ros.engines.base import Feed
from evfi_ros.engines.pictures import GAIN, WHITE
from evfi_ros.engines.threads import ONE_THREAD, Threads
from evfi_ros.items import Array, Events, Frame, Size
from evfi_ros.pixels import rows_of, to_pixels, to_planes
from evfi_ros.stream.interval import Interval

Shares = dict[int, float]


@dataclass(frozen=True)
class Model:
    """Turns keyframes and events into a network's inputs, for the stream and for training alike.

    Attributes:
        mode: `interpolate` or `predict`.
        options: What the weights file records about the network.
        keeps_pixels: `pictures` leaves keyframes as they are, for a device to convert.
    """

    mode: str = "interpolate"
    options: Mapping[str, Any] = field(default_factory=dict)
    keeps_pixels: bool = False

    multiple: ClassVar[int]  # Pictures are padded to a multiple of this, at the bottom and right.
    padding: ClassVar[str] = "edge"  # Or `constant`, for zeros.
    context: ClassVar[int] = 0  # Further keyframes needed on each side of an interval.
    can_predict: ClassVar[bool] = False
    has_confidence: ClassVar[bool] = False
    reduces: ClassVar[bool] = False  # Whether it has a working size, and sums events from the sensor's own pixels.
    source: ClassVar[str] = ""  # Where to get weights that do not ship.

    @property
    def any_size(self) -> bool:
        """Whether one exported graph serves every size, grey or colour."""
        return False

    @property
    def midpoint_only(self) -> bool:
        return False

    def shared_inputs(self, interval: Interval, events: Events, threads: Threads = ONE_THREAD) -> Feed:
        """Return the inputs that do not depend on the target time."""
        raise NotImplementedError

    def device_inputs(self, interval: Interval, events: Events, threads: Threads = ONE_THREAD) -> Feed:
        """Return the `shared_inputs` with the camera's own pixels, and the levels by which to convert those."""
        like = interval.keyframes[0]
        levels = {GAIN: like.white / self.white(like), WHITE: like.white}
        feed = replace(self, keeps_pixels=True).shared_inputs(interval, events, threads)
        return feed | {name: np.full((1, 1, 1, 1), level, np.float32) for name, level in levels.items()}

    def frame_inputs(self, interval: Interval, events: Events, t: int, spent: Feed | None = None) -> Feed:
        """Return the inputs for the frame at `t`, in the memory of earlier ones if `spent`."""
        raise NotImplementedError

    def has_lost_events(self, interval: Interval, events: Events, t: int) -> bool:
        """Return whether the frame at `t` is better made from the keyframes alone."""
        return False

    def instant_inputs(self, interval: Interval, events: Events, t: int) -> Feed:
        """Return the inputs for an estimate at `t`, if the network makes any."""
        return {}

    def instants(self, interval: Interval, times: Sequence[int], estimate: Callable[[int], Feed]) -> list[Shares]:
        """Return, for each of `times`, those of the estimates that its frame is made from, with their weights."""
        return [{} for _ in times]

    def estimate_inputs(self, interval: Interval, t: int, weights: Shares) -> Feed:
        """Return what the frame at `t` takes from those estimates."""
        return {}

    def blank_estimate(self, shared: Feed) -> Feed:
        """Return zeros in the shape of an estimate."""
        return {}

    def expected_error(self, interval: Interval, error: Array) -> Array:
        """Return the network's `error` for each of the picture's pixels, in its levels."""
        raise NotImplementedError

    def reduction(self, size: Size, working_size: Size | None) -> int:
        """Return by how much a picture is shrunk for the network."""
        return 1

    def white(self, frame: Frame) -> float:
        """Return the level of white in the network's `image`."""
        return 1.0

    def padded(self, size: Size) -> tuple[int, int]:
        """Return the (height, width) of the tensors for a picture of this (width, height)."""
        return size[1] + -size[1] % self.multiple, size[0] + -size[0] % self.multiple

    def pictures(self, names: Sequence[str], keyframes: Sequence[Frame], channels: int | None = None) -> Feed:
        """Return keyframes as 1 x C x H x W in [0, 1], and padded. Grey is repeated to fill `channels`."""
        feed = {}
        for name, frame in zip(names, keyframes, strict=True):
            pixels, colours = rows_of(frame.image)
            if self.keeps_pixels:
                feed[name] = pixels.reshape(1, len(pixels), -1, colours).transpose(0, 3, 1, 2)
                continue
            feed[name] = planes = np.empty((1, channels or colours, *self.padded(frame.size)), np.float32)
            to_planes(pixels, colours, planes[0], np.float32(frame.white))
            if self.padding == "constant":
                planes[..., frame.size[1] :, :] = planes[..., frame.size[0] :] = 0
        return feed

    def grid(self, name: str, bins: int, size: Size, spent: Feed | None) -> Array:
        """Return 1 x `bins` x H x W zeros. Old memory is far quicker to clear than new pages."""
        if not spent:
            return np.zeros((1, bins, *self.padded(size)), np.float32)
        spent[name].view(np.uint8).fill(0)
        return spent[name]

    def picture(self, planes: Array, like: Frame) -> Array:
        """Return the network's 1 x C x H x W `image` with the size, colours, type and white of `like`."""
        if planes.dtype == like.image.dtype:
            return planes[0].transpose(1, 2, 0).reshape(like.image.shape)
        if like.image.ndim == 2 and planes.shape[1] > 1:
            planes = planes.mean(axis=1, keepdims=True)
        image, white = np.empty(like.image.shape, like.image.dtype), np.float32(like.white)
        to_pixels(planes[0], rows_of(image)[0], white / np.float32(self.white(like)), white)
        return image
