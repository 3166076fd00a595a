"""What every backend offers, and the comparison that decides whether to trust one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from evfi_ros.engines.threads import ONE_THREAD
from evfi_ros.errors import EvfiError
from evfi_ros.items import Array, Frame

Feed: TypeAlias = dict[str, Array]
Shared: TypeAlias = Mapping[str, Any]
Shapes: TypeAlias = Mapping[str, tuple[int, ...]]

# What each stage after `share` gives the host, if the network has it.
RESULTS = {"estimate": ("field", "retime"), "draw": ("image", "error")}
ESTIMATED_PREFIX = "estimated."  # Tells an estimate's results from the inputs of `draw` that have their names.
# Of white. Half-precision convolutions stay under 5e-4; sampling the nearest pixel gives 4e-3 or more.
TOLERANCE = 1e-3


class Engine:
    """A network, ready for inputs of one size. `run` may be called from all of its `threads` at once.

    Attributes:
        takes_pixels: It is given `Model.device_inputs`, and turns pictures into planes and back by itself.
        turn: To be held for all the work on an interval, if several threads have one each.
    """

    description: str
    threads = ONE_THREAD
    takes_pixels = False
    turn: AbstractContextManager[object] = nullcontext()

    @property
    def batch(self) -> int:
        """How many frames it is worth asking for at once."""
        return self.threads.count

    @property
    def is_busy(self) -> bool:
        """Whether a thread has the `turn`."""
        return False

    def share(self, feed: Feed) -> Shared:
        """Take the inputs that hold for a whole interval, and return what the other stages need of them."""
        raise NotImplementedError

    def run(self, stage: str, shared: Shared, feed: Feed) -> Feed:
        raise NotImplementedError


def as_floats(feed: Feed) -> Feed:
    return {name: np.ascontiguousarray(x, np.float32) for name, x in feed.items()}


def axis_name(tensor: str, axis: int) -> str:
    return f"{tensor}:{axis}"


def on_cpu(library: str, threads: int) -> str:
    return f"{library} (CPU, {threads} thread{'s' * (threads > 1)})"


@dataclass(frozen=True)
class Probe:
    """Each stage's inputs, of the size that an engine is for, from a moving test scene.

    Attributes:
        white: The level of white in the network's `image`.
        for_device: `shared`, for an engine that takes pixels.
        padding: What such an engine pads them with.
        keyframe: One of the scene's.
        picture: Turns the network's `image` into one like that keyframe's.
    """

    shared: Feed
    frame: Feed
    instant: Feed
    white: float
    for_device: Feed
    padding: str
    keyframe: Frame
    picture: Callable[[Array, Frame], Array]

    @property
    def inputs(self) -> Feed:
        return self.shared | self.instant | self.frame

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: x.shape for name, x in self.inputs.items()}

    def prepare(self, engine: Engine) -> tuple[Shared, Feed]:
        """Run the stages before `draw`, and return what that takes."""
        shared = engine.share(self.for_device if engine.takes_pixels else self.shared)
        return shared, self.frame | (engine.run("estimate", shared, self.instant) if self.instant else {})

    def run(self, engine: Engine) -> Array:
        return engine.run("draw", *self.prepare(engine))["image"]


def compare(engine: Engine, reference: Engine, probe: Probe) -> float:
    """Return the mean difference of two engines' pictures as a share of white, or refuse `engine`."""
    picture, wanted, white = probe.run(engine), probe.run(reference), probe.white
    if engine.takes_pixels:
        picture, wanted = (probe.picture(x, probe.keyframe).astype(np.float32) for x in (picture, wanted))
        white = probe.keyframe.white
    return compare_pictures(picture, wanted, white, engine.description, reference.description)


def compare_pictures(picture: Array, wanted: Array, white: float, maker: str, reference: str) -> float:
    if picture.dtype.kind == "u":
        wanted = wanted.round().clip(0, white)
    difference = float(np.abs(picture - wanted).mean()) / white
    if not difference <= TOLERANCE:
        raise EvfiError(
            f"{maker} differs from {reference} by {255 * difference:.2f} grey levels "
            f"on average, and the limit is {255 * TOLERANCE:.2f}"
        )
    return difference
