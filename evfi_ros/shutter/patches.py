"""A sample of two frames, where they differ, with its events: all that measuring a shutter needs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.items import Array, Events, Frame, empty_columns
from evfi_ros.pixels import block_means
from evfi_ros.shutter.timing import ALL_ROWS, Rows, from_middle

SIDE = 4  # Pixels. Averaging hides the events' coarse steps, which would otherwise pass for blur.
_PATCHES = 256
_CLIPPED = 0.98


@dataclass(frozen=True, eq=False)
class Patches:
    """N patches, from the top down. In `events`, `y` is the patch and `x` the pixel within it.

    Attributes:
        times: Of the two frames, on the events' clock.
        levels: 2 x N x pixels, as shares of the mean level.
        heights: From -0.5 at the top to 0.5 at the bottom.
        gain: The change in the log of all levels, such as auto-exposure makes.
    """

    times: tuple[int, int]
    levels: Array
    heights: Array
    gain: float
    events: Events

    def change(self, dark: float) -> Array:
        """Return each patch's mean change in the log of its levels."""
        first, second = self.levels
        return np.asarray(np.log((second * np.exp(-self.gain) + dark) / (first + dark)).mean(axis=1))


@lru_cache(4)
def _lots(shape: tuple[int, int]) -> Array:
    return np.random.default_rng(0).exponential(size=shape).astype(np.float32)


def sample(
    first: Frame, second: Frame, events: Events, shown: Rows = ALL_ROWS, seen: Array | None = None
) -> Patches | None:
    """The frames are on the clock of the `events`, which are on their pixels, or on those `seen`."""
    width, height = (side // SIDE for side in first.size)
    if min(width, height) < 2 or second.t <= first.t:
        return None
    images = [frame.image[: height * SIDE, : width * SIDE] for frame in (first, second)]
    before, after = (block_means(frame.image, SIDE) for frame in (first, second))
    unit = float(before.mean() + after.mean()) / 2 + second.white / 500
    change, usable = (
        cv2.log((after + unit / 10) / (before + unit / 10)),
        np.maximum(before, after) < _CLIPPED * second.white,
    )
    if seen is not None:
        usable &= (
            cv2.erode(seen.view(np.uint8), np.ones((2 * SIDE + 1,) * 2, np.uint8))[2::SIDE, 2::SIDE][:height, :width]
            > 0
        )
    if not usable.any():
        return None
    gain = float(np.median(change[usable][::5]))
    # Drawn by the change around them, not by their own, which would favour those with most noise.
    odds = (cv2.blur(np.square(change - gain), (5, 5)) * usable / _lots(change.shape)).ravel()
    count = min(_PATCHES, int(np.count_nonzero(odds)))
    if count < 2:
        return None
    rows, columns = np.divmod(np.sort(np.argpartition(odds, -count)[-count:]), width)
    numbers = np.full((height, width), -1, np.int32)
    numbers[rows, columns] = np.arange(count)
    blocks = [x.reshape(height, SIDE, width, SIDE, *x.shape[2:])[rows, :, columns] for x in images]
    levels = np.stack(
        [block.reshape(count, SIDE**2, -1).mean(axis=2, dtype=np.float32) for block in blocks]
    ) / np.float32(unit)
    t, x, y, p = empty_columns(len(events))
    kept = _pick(*events.columns, numbers, t, x, y, p)
    heights = from_middle((rows + 0.5) * SIDE / first.size[1], shown)
    return Patches((first.t, second.t), levels, heights, gain, Events.trusted(t[:kept], x[:kept], y[:kept], p[:kept]))


@kernel
def _pick(t: Array, x: Array, y: Array, p: Array, numbers: Array, *result: Array) -> int:
    (new_t, new_x, new_y, new_p), count = result, np.uint64(0)
    for i in range(len(t)):
        row, column = np.uint32(y[i] // SIDE), np.uint32(x[i] // SIDE)
        if row < numbers.shape[0] and column < numbers.shape[1]:
            number = numbers[row, column]
            new_t[count], new_x[count], new_y[count], new_p[count] = (
                t[i],
                y[i] % SIDE * SIDE + x[i] % SIDE,
                number,
                p[i],
            )
            count += np.uint64(number >= 0)
    return int(count)
