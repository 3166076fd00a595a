"""Telling input that is merely late from a clock that has gone back. For both topics, that takes two in a row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from evfi_ros.items import SECOND, Events, Frame
from evfi_ros.stream.supply import EventSupply

CERTAIN_RESTART = SECOND


def alike(a: Frame, b: Frame) -> bool:
    return a.image.shape == b.image.shape and a.image.dtype == b.image.dtype


class OldFrames:
    def __init__(self) -> None:
        self.suspect: Frame | None = None

    def new_run(self, frame: Frame, newest: int) -> list[Frame]:
        """Return the frames that a new run begins with, or none if this old `frame` may be late or repeated."""
        suspect, self.suspect = self.suspect, frame
        if suspect is not None and suspect.t < frame.t < newest:
            return [suspect, frame] if alike(suspect, frame) else [frame]
        return [frame] if newest - frame.t >= CERTAIN_RESTART else []


class OldEvents:
    """Holds an old batch back until it is clear which it is. `add` passes a batch on to the `supply`."""

    def __init__(self, supply: EventSupply, add: Callable[[Events], None]) -> None:
        self._supply, self._add = supply, add
        self.suspect: Events | None = None

    def holds_back(self, events: Events) -> bool:
        """Take a batch that does not continue the supply, and return False if it shows a restart."""
        follows = self.suspect is not None and self.suspect.t[-1] < events.t[-1]
        if follows or events.size not in (None, self._supply.event_size):
            return False
        self.merge()
        self.suspect = events
        return True

    def merge(self) -> None:
        """Use the batch as a late one, unless it repeats what is held."""
        late, self.suspect = self.suspect, None
        if late is None:
            return
        if not np.array_equal(self._supply.ring.between(late.t[0], late.t[-1] + 1).t[:1], late.t[:1]):
            self._add(replace(late, stamp=None))

    def merge_if_ahead_of(self, frame: Frame) -> None:
        """A batch that the frames have yet to pass is late, and not from a restart."""
        if self.suspect is not None and self._supply.clock.estimate(frame.t) <= self.suspect.t[-1]:
            self.merge()

    def restart(self) -> None:
        """Begin the supply again, with the batch."""
        first, self.suspect = self.suspect, None
        self._supply.restart()
        if first is not None:
            self._add(first)
