"""Where each region's events belong in the frame, for one interval. One homography cannot say, because of parallax."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from evfi_ros.align.evidence import Evidence
from evfi_ros.align.geometry import Calibration, pixel_centres, transform
from evfi_ros.align.search import cell_matrix
from evfi_ros.align.timing import working_cell
from evfi_ros.compiled import kernel
from evfi_ros.engines.kernels.rows import bilinear, clamp
from evfi_ros.items import Array, Size
from evfi_ros.shutter.timing import Shutter

from evfi_ros.align.pixel_map import X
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
    """For each region of the sensor.

    Attributes:
        shifts: (x, y) in frame pixels, from where the calibration puts it.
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
        costs = cv2.GaussianBlur(costs, (7, 7), X["win"]) + np.float32(X["share"]) * cv2.blur(costs, (X["wide"],)*2)
        costs += np.float32(X["usual"]) * is_unusual
        forward = _lowest(costs, self._depths)
        axis = self.in_regions(axis[::POOL, ::POOL] * np.float32(self.frame_cell))
        back = _lowest(_from_the_frame(costs, axis, self._depths), self._depths)
        if X["med0"]>1: back = cv2.medianBlur(back, X["med0"]); forward = cv2.medianBlur(forward, X["med0"])
        grid = np.indices(back.shape, np.float32)[::-1].transpose(1, 2, 0)
        other = cv2.remap(forward, grid - axis * back[..., None], None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        self.bad = abs(other - back) > 2 * (self._depths[1] - self._depths[0])
        if X["holes"]==2: back = np.where(self.bad, cv2.erode(back, np.ones((3,3),np.uint8)), back)
        if X["holes"]==3: back = np.where(self.bad, np.median(back), back)
        return self.at(back)

    def at(self, nearness: Array) -> Located:
        assert self._axis is not None
        return Located(self._axis[::POOL, ::POOL] * (nearness * np.float32(self.frame_cell))[..., None], nearness)

    @cached_property
    def _to_regions(self) -> Array:
        """For each region, the matrix that turns a move in frame pixels into one in regions."""
        slopes = [cv2.Sobel(self.places, -1, *order, ksize=1, borderType=cv2.BORDER_REPLICATE) for order in np.eye(2, dtype=int)]
        for each, axis in zip(slopes, (1, 0)):
            np.moveaxis(each, axis, 0)[[0, -1]] *= 2
        return np.linalg.pinv(np.stack(slopes, axis=-1)[::POOL, ::POOL] * np.float32(POOL * self.frame_cell / 2))

    def in_regions(self, moves: Array) -> Array:
        matrix = self._to_regions
        return np.asarray(matrix[..., 0] * moves[..., :1] + matrix[..., 1] * moves[..., 1:])

    def carried(self, located: Located, travel: Array) -> Located:
        """Return it after each region has moved that many frame pixels. Nearer things cover farther ones."""
        nearness = _carried(located.nearness, np.rint(self.in_regions(travel)).astype(np.int32))
        return self.at(cv2.medianBlur(nearness, 3))

    def way_back(self, located: Located) -> Array:
        """Return for the part of the frame where the calibration puts each region: how far its events lie from it."""
        back = self.in_regions(located.shifts) * np.float32(-POOL * self.cell)
        if X["holes"]==1 and hasattr(self,"bad"): back[self.bad] = 1e5
        return back

    def shifted(self, located: Located) -> Array:
        """Return where each cell lies in frame cells."""
        shifts = located.shifts.repeat(POOL, 0).repeat(POOL, 1)[: self._size[1], : self._size[0]]
        return np.asarray(self.places + shifts / np.float32(self.frame_cell))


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
    (height, width), result = costs.shape[:2], np.empty_like(costs)
    for y in range(height):
        for x in range(width):
            for k in range(len(steps)):
                row = min(max(round(y - steps[k] * axis[y, x, 1]), 0), height - 1)
                place = min(max(x - steps[k] * axis[y, x, 0], 0), width - 1.001)
                column = int(place)
                result[y, x, k] = costs[row, column, k] + (place - column) * (costs[row, column + 1, k] - costs[row, column, k])
    return result


@kernel
def _carried(nearness: Array, moves: Array) -> Array:
    """What comes into view keeps the nearness that was there."""
    result = _splat(nearness, moves)
    return np.where(np.isinf(result), nearness, result)


@kernel
def _splat(nearness: Array, moves: Array) -> Array:
    (height, width), result = nearness.shape, np.full_like(nearness, -np.inf)
    for y in range(height):
        for x in range(width):
            row, column = y + moves[y, x, 1], x + moves[y, x, 0]
            if 0 <= row < height and 0 <= column < width:
                result[row, column] = max(result[row, column], nearness[y, x])
    return result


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
