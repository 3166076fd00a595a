"""Where each region's events belong in the frame, for one interval. One homography cannot say, because of parallax."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from evfi_ros.align.evidence import Evidence
from evfi_ros.align.geometry import Calibration, pixel_centres, pixel_grid, transform
from evfi_ros.align.search import cell_matrix
from evfi_ros.align.timing import working_cell
from evfi_ros.compiled import kernel
from evfi_ros.engines.kernels.rows import bilinear, clamp
from evfi_ros.items import Array, Size
from evfi_ros.shutter.timing import Shutter

POOL = 2  # Cells on a side of a region.
STEADY_DEPTH = 10  # Intervals over which a scene's main depth is averaged.
_MOST_DEPTHS = 40
_NUDGES = np.arange(-2, 3, dtype=np.float32)  # Frame cells, without a baseline.
_WORST = np.float32(2.5)  # The most that one cell's mismatch counts, in standard deviations of the change.
_WINDOW, _WIDE, _WIDE_SHARE = 1.7, 21, 0.3  # In regions.
_USUAL_DEPTH = 0.004  # What any other costs more, which decides where nothing moves.
_NUDGE_COST = 0.004


@dataclass(frozen=True, eq=False)
class Located:
    """For each region of the frame: the part where the calibration puts that region of the sensor.

    Attributes:
        shifts: (x, y) in frame pixels, by which the calibration misses it with its events.
        nearness: Its place along the baseline, in the order of inverse distance. Zero without one.
    """

    shifts: Array
    nearness: Array


class LocalSearch:
    """With a baseline, a sweep over depths. Without, a small smooth correction.

    Attributes:
        cell: Sensor pixels on a side of a cell.
        frame_cell: Frame pixels, likewise.
        places: Where the calibration puts each cell, in frame cells.
    """

    def __init__(self, calibration: Calibration, event_size: Size, frame_size: Size) -> None:
        self.calibration, self.event_size, self.frame_size = calibration, event_size, frame_size
        self.cell, self.frame_cell = working_cell(event_size), working_cell(frame_size)
        self._size = width, height = max(event_size[0] // self.cell, 1), max(event_size[1] // self.cell, 1)
        pixels, to_cells = (
            transform(cell_matrix(self.cell), pixel_centres(self._size)),
            np.linalg.inv(cell_matrix(self.frame_cell)),
        )

        def places(nearness: float) -> Array:
            found = transform(to_cells, calibration.frame_pixels(pixels, nearness))
            return found.clip(-(2**12), 2**14).reshape(height, width, 2).astype(np.float32)

        self.places, self._axis, self._depths = places(0), None, np.zeros(1, np.float32)
        if parallax := calibration.parallax:
            axis = (places(parallax.nearest / 2) - self.places) * np.float32(2 / parallax.nearest)
            steps = int(np.median(np.hypot(*axis.T)) * (parallax.nearest - parallax.farthest))
            if steps >= 1:
                self._axis, count = axis, min(steps + 1, _MOST_DEPTHS - 3)
                step = (parallax.nearest - parallax.farthest) / count
                self._depths = (parallax.farthest + step * np.arange(-1, count + 2)).astype(np.float32)

    @property
    def has_baseline(self) -> bool:
        return self._axis is not None

    @property
    def unmoved(self) -> Located:
        shifts = np.zeros_like(self.places[::POOL, ::POOL])
        return Located(shifts, shifts[..., 0].copy())

    def sums(self, evidence: Evidence, lag: float, shutter: Shutter) -> Array:
        """Return each cell's brighter minus darker events, weighed as the two frames' exposures feel them."""
        late = (self.places[..., 1] * (self.frame_cell / self.frame_size[1]) - 0.5).clip(-0.5, 0.5) * shutter.readout
        start, end = evidence.start + round(lag), evidence.end + round(lag)
        events, sums = evidence.events.between(start - shutter.reach, end + shutter.reach), np.zeros_like(late)
        _add(sums, *events.columns, start, end - start, late, np.float32(1 / max(shutter.exposure, 1)), self.cell)
        most = 6 * self.cell**2  # A hot pixel must not outweigh the scene.
        return np.asarray(sums.clip(-most, most) * (-1 if self.calibration.inverted else 1))

    def _levelled(self, evidence: Evidence, lag: float, shutter: Shutter) -> tuple[Array, Array]:
        change, sums = evidence.change(self.frame_cell)[0], self.sums(evidence, lag, shutter)
        seen = cv2.remap(change, self.places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return sums / np.float32(sums.std() + 1e-3), change / np.float32(seen.std() + 1e-3)

    def main_surface(self, evidence: Evidence, lag: float) -> Array:
        """Return the move (x, y) of each cell, in frame cells, to the one depth that fits most of the scene."""
        assert self._axis is not None
        costs = _costs(*self._levelled(evidence, lag, Shutter()), self.places, self._axis, self._depths)
        return np.asarray(self._axis * _lowest(costs.sum(axis=(0, 1), keepdims=True), self._depths)[0, 0])

    def locate(self, evidence: Evidence, lag: float, shutter: Shutter) -> Located:
        sums, change = self._levelled(evidence, lag, shutter)
        if self._axis is not None:
            return self._sweep(sums, change, self._axis)
        nudges = []
        for axis in np.eye(2, dtype=np.float32):
            costs = _costs(sums, change, self.places, np.broadcast_to(axis, self.places.shape).copy(), _NUDGES)
            nudges.append(
                _lowest(
                    cv2.blur(cv2.blur(costs, (_WIDE, _WIDE)), (_WIDE // 2,) * 2) + _NUDGE_COST * abs(_NUDGES), _NUDGES
                )
            )
        across, down = nudges
        return Located(np.dstack([across, down]) * np.float32(self.frame_cell), 0 * across)

    def _sweep(self, sums: Array, change: Array, axis: Array) -> Located:
        costs = _costs(sums, change, self.places, axis, self._depths)
        is_unusual = np.abs(np.arange(len(self._depths)) - costs.sum(axis=(0, 1)).argmin()) > 1
        costs = cv2.GaussianBlur(costs, (7, 7), _WINDOW) + np.float32(_WIDE_SHARE) * cv2.blur(costs, (_WIDE, _WIDE))
        costs += np.float32(_USUAL_DEPTH) * is_unusual
        axis = self._in_regions(axis[::POOL, ::POOL] * np.float32(self.frame_cell))
        of_sensor, of_frame = (
            cv2.medianBlur(_lowest(each, self._depths), 5)
            for each in (costs, _from_the_frame(costs, axis, self._depths))
        )
        # What only one camera sees matches something by chance, but the other then disagrees.
        agrees = abs(_taken(of_sensor, -axis * of_frame[..., None]) - of_frame) <= self._one_surface
        return self.at(np.where(agrees, of_frame, np.median(of_frame[::2, ::2])))

    @property
    def _one_surface(self) -> float:
        """The most by which its nearness may be found to differ."""
        return float(2 * (self._depths[1] - self._depths[0]))

    def at(self, nearness: Array) -> Located:
        assert self._axis is not None
        return Located(self._axis[::POOL, ::POOL] * (nearness * np.float32(self.frame_cell))[..., None], nearness)

    @cached_property
    def _to_regions(self) -> Array:
        """For each region, the matrix that turns a move in frame pixels into one in regions."""
        places = np.pad(self.places, ((0, 1), (0, 1), (0, 0)), "reflect", reflect_type="odd")
        slopes = [places[:-1, 1:] - self.places, places[1:, :-1] - self.places]
        return np.linalg.pinv(np.stack(slopes, axis=-1)[::POOL, ::POOL] * np.float32(POOL * self.frame_cell))

    def _in_regions(self, moves: Array) -> Array:
        matrix = self._to_regions
        return np.asarray(matrix[..., 0] * moves[..., :1] + matrix[..., 1] * moves[..., 1:])

    def carried(self, located: Located, travel: Array) -> Located:
        """Return it after each region has moved that many frame pixels. Nearer things cover farther ones."""
        return self.at(cv2.medianBlur(_carried(located.nearness, self._in_regions(travel)), 3))

    def ways(self, located: Located) -> tuple[Array, Array]:
        """Return where each sensor region's events go, in frame pixels; and whence a frame region's come, in sensor
        pixels. The second is NaN where something nearer hides the region from the sensor.
        """
        back, there = -self._in_regions(located.shifts), located.shifts
        if self.has_baseline:
            front = _carried(located.nearness, back)
            there, back[_taken(front, back) > located.nearness + self._one_surface] = self.at(front).shifts, np.nan
        return there, back * np.float32(POOL * self.cell)


def _taken(values: Array, moves: Array) -> Array:
    """Return for each region the value that lies that far from it."""
    return cv2.remap(
        values, pixel_grid(*values.shape) + moves, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE
    )


@kernel
def _add(
    sums: Array,
    t: Array,
    x: Array,
    y: Array,
    p: Array,
    start: int,
    duration: int,
    late: Array,
    per_exposure: np.float32,
    cell: int,
) -> None:
    per_pixel, half, zero, one = np.float32(1 / cell), np.float32(0.5), np.float32(0), np.float32(1)
    for i in range(len(t)):
        row, column = np.uint32((y[i] + half) * per_pixel), np.uint32((x[i] + half) * per_pixel)
        if row < sums.shape[0] and column < sums.shape[1]:
            since = np.float32(t[i] - start) - late[row, column]
            first = clamp(since * per_exposure + half, zero, one)
            second = clamp((since - np.float32(duration)) * per_exposure + half, zero, one)
            sums[row, column] += np.float32(2 * np.int32(p[i]) - 1) * (first - second)


@kernel
def _costs(sums: Array, change: Array, places: Array, axis: Array, steps: Array) -> Array:
    """Return regions x steps: the mean mismatch, that many times the `axis` from the `places`."""
    (height, width), (rows, columns), flat = sums.shape, change.shape, change.ravel()
    costs = np.zeros((-(-height // POOL), -(-width // POOL), len(steps)), np.float32)
    last_x, last_y, zero = np.float32(max(columns - 1.001, 0)), np.float32(max(rows - 1.001, 0)), np.float32(0)
    right, below = np.uint32(columns > 1), np.uint32(columns * (rows > 1))
    for y in range(height):
        for x in range(width):
            for k in range(len(steps)):
                across = clamp(places[y, x, 0] + steps[k] * axis[y, x, 0], zero, last_x)
                down = clamp(places[y, x, 1] + steps[k] * axis[y, x, 1], zero, last_y)
                left, top = np.int32(across), np.int32(down)
                at = np.uint32(top * columns + left)
                value = bilinear(
                    flat[at],
                    flat[at + right],
                    flat[at + below],
                    flat[at + below + right],
                    across - np.float32(left),
                    down - np.float32(top),
                )
                costs[y // POOL, x // POOL, k] += min(abs(sums[y, x] - value), _WORST) / np.float32(POOL**2)
    return costs


@kernel
def _from_the_frame(costs: Array, axis: Array, steps: Array) -> Array:
    """Return the `costs` of the sensor's regions for those of the frame in which each step puts them."""
    (height, width), result, zero = costs.shape[:2], np.empty_like(costs), np.float32(0)
    for y in range(height):
        for x in range(width):
            for k in range(len(steps)):
                across = clamp(np.float32(x) - steps[k] * axis[y, x, 0], zero, np.float32(width - 1))
                down = clamp(np.float32(y) - steps[k] * axis[y, x, 1], zero, np.float32(height - 1))
                left, top = np.uint32(across), np.uint32(down)
                right, below = (
                    min(np.uint32(left + 1), np.uint32(width - 1)),
                    min(np.uint32(top + 1), np.uint32(height - 1)),
                )
                upper, lower = (
                    (costs[top, left, k], costs[top, right, k]),
                    (costs[below, left, k], costs[below, right, k]),
                )
                result[y, x, k] = bilinear(*upper, *lower, across - np.float32(left), down - np.float32(top))
    return result


@kernel
def _carried(nearness: Array, moves: Array) -> Array:
    """What comes into view keeps the nearness that was there."""
    (height, width), result = nearness.shape, np.full_like(nearness, -np.inf)
    for y in range(height):
        for x in range(width):
            row, column = y + round(moves[y, x, 1]), x + round(moves[y, x, 0])
            if 0 <= row < height and 0 <= column < width:
                result[row, column] = max(result[row, column], nearness[y, x])
    return np.where(np.isinf(result), nearness, result)


@kernel
def _lowest(costs: Array, steps: Array) -> Array:
    """Return the step of the least cost, between the candidates too."""
    best = np.empty(costs.shape[:2], np.float32)
    for y in range(costs.shape[0]):
        for x in range(costs.shape[1]):
            k = 1
            for other in range(2, len(steps) - 1):
                k = other if costs[y, x, other] < costs[y, x, k] else k
            before, at, after = costs[y, x, k - 1], costs[y, x, k], costs[y, x, k + 1]
            part = (before - after) / (2 * max(max(before, after) - at, 1e-6))
            best[y, x] = steps[k] + (steps[1] - steps[0]) * min(max(part, -1), 1)
    return best
