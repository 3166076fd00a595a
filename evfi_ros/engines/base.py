"""What every backend offers, and the comparison that decides whether to trust one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from evfi_ros.errors import EvfiError
from evfi_ros.items import Array

Feed: TypeAlias = dict[str, Array]
Shapes: TypeAlias = Mapping[str, tuple[int, ...]]

RESULTS = ("image", "error")
# Of white. Half-precision convolutions stay under 5e-4; sampling the nearest pixel gives 4e-3 or more.
TOLERANCE = 1e-3


class Engine(Protocol):
    """A network, ready for inputs of one size. It can work on `draws_at_once` frames side by side."""

    description: str
    draws_at_once: int = 1

    def share(self, feed: Feed) -> None:
        """Take the inputs that hold for every following `draw`."""

    def draw(self, feed: Feed) -> Feed:
        """Return the `RESULTS` that the network has. They are valid until the next call."""

    def draw_all(self, times: Sequence[int], inputs: Callable[[int], Feed], take: Callable[[int, Feed], None]) -> None:
        """Pass the results for each time to `take`. Both functions may be called from several threads at once."""
        for t in times:
            take(t, self.draw(inputs(t)))


def on_cpu(library: str, threads: int) -> str:
    return f"{library} (CPU, {threads} thread{'s' * (threads > 1)})"


@dataclass(frozen=True)
class Probe:
    """Inputs of the size that an engine is for, from a moving test scene."""

    shared: Feed
    frame: Feed

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: x.shape for name, x in (self.shared | self.frame).items()}

    def run(self, engine: Engine) -> Array:
        engine.share(self.shared)
        return engine.draw(self.frame)["image"].copy()


def compare(engine: Engine, reference: Engine, probe: Probe) -> float:
    """Return the mean difference of two engines' pictures as a share of white, or refuse `engine`."""
    difference = float(np.abs(probe.run(engine) - probe.run(reference)).mean())
    if not difference <= TOLERANCE:
        raise EvfiError(
            f"{engine.description} differs from {reference.description} by {255 * difference:.2f} grey levels "
            f"on average, and the limit is {255 * TOLERANCE:.2f}"
        )
    return difference
