"""Where the event sensor's pixels lie in the frames, and the part of the frames that is output."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from evfi_ros.errors import EvfiError
from evfi_ros.items import Array, Size


def transform(homography: Array, points: Array) -> Array:
    """Apply a homography to N x 2 points. Those that it sends behind the camera land far outside any picture."""
    mapped = points @ homography[:, :2].T + homography[:, 2]
    depth = mapped[:, 2:] * np.sign(np.median(mapped[:: len(mapped) // 64 + 1, 2]))
    return np.where(depth > 1e-12, mapped[:, :2] / np.where(depth > 1e-12, mapped[:, 2:], 1), -1e9)


def pixel_centres(size: Size) -> Array:
    return np.indices(size[::-1], np.float64)[::-1].reshape(2, -1).T


@lru_cache(8)
def pixel_grid(height: int, width: int) -> Array:
    """Return each pixel's (x, y), as OpenCV's `remap` takes them."""
    return np.ascontiguousarray(pixel_centres((width, height)), np.float32).reshape(height, width, 2)


@dataclass(frozen=True, eq=False)
class Lens:
    """A camera matrix, with OpenCV's radial-tangential coefficients or the four of its fisheye model."""

    matrix: Array
    coefficients: Array
    fisheye: bool = False

    def undistort(self, points: Array) -> Array:
        undo = cv2.fisheye.undistortPoints if self.fisheye else cv2.undistortPoints
        return np.asarray(undo(points.reshape(-1, 1, 2).copy(), self.matrix, self.coefficients, P=self.matrix))[:, 0]

    def distort(self, points: Array) -> Array:
        rays = np.c_[transform(np.linalg.inv(self.matrix), points), np.ones(len(points))][:, None]
        project = cv2.fisheye.projectPoints if self.fisheye else cv2.projectPoints
        # In pieces, because OpenCV also returns 30 derivatives for every point.
        pieces = np.array_split(rays, len(rays) // 100_000 + 1)
        straight = np.zeros(3)
        return np.concatenate([project(p, straight, straight, self.matrix, self.coefficients)[0][:, 0] for p in pieces])


@dataclass(frozen=True, eq=False)
class Parallax:
    """How a point moves in the frame with its *nearness*: its inverse distance, less the homography's, in any unit.

    Attributes:
        baseline: Added, times the nearness, to the three numbers that the homography gives.
        farthest: The least nearness to look for.
        nearest: The greatest.
    """

    baseline: Array
    farthest: float
    nearest: float


@dataclass(frozen=True, eq=False)
class Calibration:
    """How the two cameras line up.

    Attributes:
        homography: From event pixels to frame pixels, both without lens distortion.
        time_offset: Seconds added to event times.
        inverted: The sensor reports darker as brighter.
        event_size: The size that this was measured for, if known.
        frame_size: Likewise.
        exposure: The frame camera's, in seconds, when this was measured.
        readout: Its seconds from the top row to the bottom one.
        parallax: If the cameras are known to stand apart.
    """

    homography: Array
    time_offset: float = 0.0
    inverted: bool = False
    event_lens: Lens | None = None
    frame_lens: Lens | None = None
    event_size: Size | None = None
    frame_size: Size | None = None
    exposure: float | None = None
    readout: float | None = None
    parallax: Parallax | None = None

    @classmethod
    def swapped(cls, frame_size: Size) -> Calibration:
        """Return the calibration of events whose x is the frames' row, and whose y is their column."""
        return cls(np.eye(3)[[1, 0, 2]], event_size=frame_size[::-1])

    @property
    def has_lenses(self) -> bool:
        return bool(self.event_lens or self.frame_lens)

    @property
    def shares_pixels(self) -> bool:
        """Whether each sensor pixel is one of the frame's, as on a DAVIS, however mirrored or turned."""
        matrix = self.homography / self.homography[2, 2] if self.homography[2, 2] else self.homography
        is_whole = np.allclose(matrix, np.rint(matrix)) and np.allclose(np.abs(matrix[:, :2]).sum(axis=1), (1, 1, 0))
        bends = any(lens.fisheye or lens.coefficients.any() for lens in (self.event_lens, self.frame_lens) if lens)
        return bool(is_whole and not bends and not (self.parallax and self.parallax.baseline.any()))

    def event_pixels(self, frame_pixels: Array) -> Array:
        points = self.frame_lens.undistort(frame_pixels) if self.frame_lens else frame_pixels
        points = transform(np.linalg.inv(self.homography), points)
        return self.event_lens.distort(points) if self.event_lens else points

    def frame_pixels(self, event_pixels: Array, nearness: float = 0.0) -> Array:
        homography = self.homography + (np.outer(self.parallax.baseline, (0, 0, nearness)) if self.parallax else 0)
        points = transform(homography, self.event_lens.undistort(event_pixels) if self.event_lens else event_pixels)
        return self.frame_lens.distort(points) if self.frame_lens else points


@dataclass(frozen=True)
class View:
    """The `box` (x, y, width, height) of a frame, resized to `size`."""

    box: tuple[int, int, int, int]
    size: Size

    @classmethod
    def of(
        cls, frame_size: Size, box: tuple[int, ...] | None = None, scale: float = 1.0, size: Size | None = None
    ) -> View:
        x, y, width, height = box or (0, 0, *frame_size)
        if x + width > frame_size[0] or y + height > frame_size[1]:
            raise EvfiError("crop={},{},{},{} leaves the {}x{} frame".format(x, y, width, height, *frame_size))
        return cls((x, y, width, height), size or (max(round(width * scale), 1), max(round(height * scale), 1)))

    @property
    def matrix(self) -> Array:
        """The homography from frame pixels to output pixels."""
        x, y, width, height = self.box
        across, down = self.size[0] / width, self.size[1] / height
        return np.array([[across, 0, (0.5 - x) * across - 0.5], [0, down, (0.5 - y) * down - 0.5], [0, 0, 1]])

    def apply(self, image: Array) -> Array:
        x, y, width, height = self.box
        part = image[y : y + height, x : x + width]
        return part if (width, height) == self.size else cv2.resize(part, self.size, interpolation=cv2.INTER_AREA)
