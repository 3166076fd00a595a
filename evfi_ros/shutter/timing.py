"""A frame's exposure, row by row."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.items import Array, Events, empty_columns

_TICKS = 500  # In the time that is asked for. Events within one tick count as simultaneous.
Rows = tuple[float, float]
ALL_ROWS = (0.0, 1.0)


def from_middle(places: Array, rows: Rows) -> Array:
    """Turn places from 0 to 1 down a picture of those `rows` into places from -0.5 to 0.5 down the frame."""
    return rows[0] + places * (rows[1] - rows[0]) - 0.5


@dataclass(frozen=True)
class Shutter:
    """Times are nanoseconds, and a frame's stamp is the middle of its middle row's exposure.

    Attributes:
        readout: From the top row to the bottom one.
        lag: By which the events come later still than the alignment says.
        rows: Where the picture's top and bottom lie in the camera's frame, from 0 to 1.
    """

    exposure: int = 0
    readout: int = 0
    lag: int = 0
    rows: Rows = ALL_ROWS

    @property
    def reach(self) -> int:
        """How long before and after its stamp a frame gathers light."""
        return (self.exposure + abs(self.readout)) // 2

    def delays(self, heights: Array) -> Array:
        """Return the middle of the exposure, from the stamp, at places from 0 to 1 down the picture."""
        return from_middle(heights, self.rows) * self.readout


def heights_of_rows(count: int) -> Array:
    return (np.arange(count, dtype=np.float32)[:, None] + 0.5) / count


def on_row_clocks(events: Events, delays: Array, start: int, end: int) -> Events:
    """Return the events as a rolling shutter sees them: each at the stamp, in [start, end), of the frame it is in.

    The `delays` are those of each pixel, or in one column those of each row.
    """
    tick = max((end - start) // _TICKS, 1)
    delays, (t, x, y, p) = np.asarray(delays, np.float32), empty_columns(len(events))
    count = _sort_by_tick(*events.columns, delays, start, (end - start) // tick + 1, tick, t, x, y, p)
    return Events.trusted(t[:count], x[:count], y[:count], p[:count]).between(start, end)


@kernel
def _sort_by_tick(
    t: Array, x: Array, y: Array, p: Array, delays: Array, start: int, ticks: int, tick: int, *result: Array
) -> int:
    new_t, new_x, new_y, new_p = result
    numbers, places, per_tick = np.empty(len(t), np.uint32), np.zeros(ticks + 2, np.uint32), 1 / tick
    for i in range(len(t)):
        number = (t[i] - start - delays[min(y[i], len(delays) - 1), min(x[i], delays.shape[1] - 1)]) * per_tick
        numbers[i] = int(number) if 0 <= number < ticks else ticks
        places[numbers[i] + 1] += 1
    places = np.cumsum(places).astype(np.uint32)
    for i in range(len(t)):
        place = places[numbers[i]]
        places[numbers[i]] += 1
        new_t[place], new_x[place], new_y[place], new_p[place] = start + numbers[i] * tick + tick // 2, x[i], y[i], p[i]
    return int(places[ticks - 1])
