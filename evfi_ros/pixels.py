"""Between a camera's 8 or 16-bit pixels and a network's planes of floats."""

from __future__ import annotations

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.items import Array


def rows_of(image: Array) -> tuple[Array, int]:
    """Return a picture as H x (W C), which is how the kernels take it, and its number of colours."""
    pixels = np.require(np.atleast_3d(image), requirements=["C", "W"])
    return pixels.reshape(len(pixels), -1), pixels.shape[2]


# These kernels spell out the two numbers of colours, because only a loop with a constant stride vectorises.
@kernel
def to_planes(pixels: Array, colours: int, planes: Array, white: np.float32) -> None:
    """Fill C x H x W `planes` with 0 to 1, padded with the edge. Grey is repeated."""
    height, width = len(pixels), pixels.shape[1] // colours
    for y in range(planes.shape[1]):
        source = pixels[min(y, height - 1)]
        for channel in range(len(planes)):
            row, values = planes[channel, y], source[channel % colours :]
            if colours == 1:
                for x in range(width):
                    row[x] = np.float32(values[x]) / white
            else:
                for x in range(width):
                    row[x] = np.float32(values[3 * x]) / white
            row[width:] = row[width - 1]


@kernel
def _rounded(value: np.float32, white: np.float32) -> np.int32:
    return np.int32(min(max(value + np.float32(0.5), np.float32(0)), white))


@kernel
def to_pixels(planes: Array, pixels: Array, gain: np.float32, white: np.float32) -> None:
    """Fill `pixels` from the upper left of one or three `planes`."""
    for y in range(len(pixels)):
        row = pixels[y]
        if len(planes) == 1:
            for x in range(len(row)):
                row[x] = _rounded(gain * planes[0, y, x], white)
        else:
            red, green, blue = planes[0, y], planes[1, y], planes[2, y]
            for x in range(len(row) // 3):
                row[3 * x], row[3 * x + 1] = _rounded(gain * red[x], white), _rounded(gain * green[x], white)
                row[3 * x + 2] = _rounded(gain * blue[x], white)


@kernel
def to_grey(pixels: Array, colours: int, reduction: int, white: np.float32, grey: Array) -> None:
    """Fill `grey` with 0 to 1: the mean over the colours and over blocks of pixels, padded with the edge."""
    run = colours * reduction
    height, width = len(pixels) // reduction, pixels.shape[1] // run
    scale, totals = np.float32(1 / (white * run * reduction)), np.empty(width * run, np.float32)
    for y in range(len(grey)):
        if y < height:
            totals[:] = 0
            for line in range(y * reduction, (y + 1) * reduction):
                values = pixels[line]
                for x in range(len(totals)):
                    totals[x] += np.float32(values[x])
        row = grey[y]
        row[:] = 0
        for offset in range(run):
            column = totals[offset:]
            for x in range(width):
                row[x] += column[np.uint64(x * run)] * scale
        row[width:] = row[width - 1]


def block_means(image: Array, side: int) -> Array:
    """Return a grey picture in the same levels, each pixel of which is the mean of `side` x `side`."""
    side = min(side, *image.shape[:2])
    grey = np.empty((image.shape[0] // side, image.shape[1] // side), np.float32)
    to_grey(*rows_of(image), side, np.float32(1), grey)
    return grey
