"""What every backend offers, and the comparison that decides whether to trust one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from evfi_ros.engines.threads import ONE_THREAD
from evfi_ros.errors import EvfiError
from evfi_ros.items import Array

Feed: TypeAlias = dict[str, Array]
Shared: TypeAlias = Mapping[str, Any]
Shapes: TypeAlias = Mapping[str, tuple[int, ...]]

# What each stage after `share` gives the host, if the network has it.
RESULTS = {"estimate": ("field", "retime"), "draw": ("image", "error")}
# Of white. Half-precision convolutions stay under 5e-4; sampling the nearest pixel gives 4e-3 or more.
TOLERANCE = 1e-3


class Engine:
    """A network, ready for inputs of one size. `run` may be called from all of its `threads` at once."""

    description: str
    threads = ONE_THREAD

    def share(self, feed: Feed) -> Shared:
        """Take the inputs that hold for a whole interval, and return what the other stages need of them."""
        raise NotImplementedError

    def run(self, stage: str, shared: Shared, feed: Feed) -> Feed:
        raise NotImplementedError


class DeviceEngine(Engine):
    """An engine whose tensors have fixed places on a device, so that it holds one interval at a time."""

    _held: Shared | None = None

    def share(self, feed: Feed) -> Shared:
        self._held = None
        self._execute("share", as_floats(feed))
        self._held = feed
        return feed

    def run(self, stage: str, shared: Shared, feed: Feed) -> Feed:
        if shared is not self._held:
            self.share(shared)  # type: ignore[arg-type]
        return self._execute(stage, as_floats(feed))

    def _execute(self, stage: str, feed: Feed) -> Feed:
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
    """

    shared: Feed
    frame: Feed
    instant: Feed = field(default_factory=dict)
    white: float = 1.0

    @property
    def inputs(self) -> Feed:
        return self.shared | self.instant | self.frame

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: x.shape for name, x in self.inputs.items()}

    def run(self, engine: Engine) -> Array:
        shared = engine.share(self.shared)
        estimate = engine.run("estimate", shared, self.instant) if self.instant else {}
        return engine.run("draw", shared, self.frame | estimate)["image"]


def compare(engine: Engine, reference: Engine, probe: Probe) -> float:
    """Return the mean difference of two engines' pictures as a share of white, or refuse `engine`."""
    return compare_pictures(
        probe.run(engine), probe.run(reference), probe.white, engine.description, reference.description
    )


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
