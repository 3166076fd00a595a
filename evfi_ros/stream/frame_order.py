"""Telling a frame that is merely late from a clock that has gone back."""

from __future__ import annotations

from evfi_ros.items import SECOND, Frame

CERTAIN_RESTART = SECOND
LONGEST_INTERVAL = 3 * SECOND  # Nothing is made up across a longer gap.


def alike(a: Frame, b: Frame) -> bool:
    return a.image.shape == b.image.shape and a.image.dtype == b.image.dtype


class FrameOrder:
    """Time has gone back after two old frames in a row, or one that is `CERTAIN_RESTART` old."""

    def __init__(self) -> None:
        self.newest: Frame | None = None
        self._old: Frame | None = None
        self._expects_restart = False

    def expect_restart(self) -> None:
        """Believe the next frame, however little time goes back."""
        self._expects_restart = True

    def take(self, frame: Frame) -> list[Frame]:
        """Return the frames to use: none for a late one, and two if the one before turns out not to have been late."""
        old, self._old, frames = self._old, None, [frame]
        is_expected, self._expects_restart = self._expects_restart, False
        if self.newest is not None and frame.t <= self.newest.t and not is_expected:
            if old is not None and old.t < frame.t < self.newest.t:
                frames = [old, frame] if alike(old, frame) else frames
            elif self.newest.t - frame.t < CERTAIN_RESTART:
                self._old = frame
                return []
        self.newest = frame
        return frames
