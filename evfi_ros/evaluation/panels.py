"""Labelled 8-bit pictures side by side."""

from __future__ import annotations

from collections.abc import Iterable

import cv2
import numpy as np

from evfi_ros.items import MILLISECOND, Array, Events, Frame, Size
from evfi_ros.recordings.pictures import as_rgb
from evfi_ros.white import eight_bits

EVENTS_SHOWN = 3 * MILLISECOND
_BAR = 26
_GAP = 4
_BACKGROUND = 24
_EVENT_COLOURS = np.array([(70, 140, 255), (255, 150, 50)], np.uint8)  # Darker, brighter.
_ERROR_GAIN = 6
_TAG_COLOUR = (0, 220, 60)
_FRACTION_BITS = 4


def side_by_side(panels: dict[str, Array]) -> Array:
    """Return an RGB strip of equally sized pictures, each under its label."""
    columns = []
    for label, image in panels.items():
        column = np.pad(as_rgb(image), ((_BAR, 0), (0, _GAP), (0, 0)), constant_values=_BACKGROUND)
        size = min(0.5, column.shape[1] / (19 * len(label) + 20))
        cv2.putText(column, label, (6, _BAR - 8), cv2.FONT_HERSHEY_SIMPLEX, size, (235, 235, 235), 1, cv2.LINE_AA)
        columns.append(column)
    return np.hstack(columns)[:, :-_GAP]


def two_by_two(panels: dict[str, Array]) -> Array:
    labelled = list(panels.items())
    return np.vstack([side_by_side(dict(row)) for row in (labelled[:2], labelled[2:])])


def draw_tags(image: Array, corners: Iterable[Array]) -> Array:
    picture = as_rgb(image).copy()
    outlines = [np.rint(each * 2**_FRACTION_BITS).astype(np.int32) for each in corners]
    return cv2.polylines(picture, outlines, True, _TAG_COLOUR, 2, cv2.LINE_AA, _FRACTION_BITS)


def draw_events(events: Events, size: Size, under: Array | None = None) -> Array:
    picture = np.full((size[1], size[0], 3), _BACKGROUND, np.uint8) if under is None else as_rgb(under) // 2
    inside = events[(events.x < size[0]) & (events.y < size[1])]
    picture[inside.y, inside.x] = _EVENT_COLOURS[inside.p]
    return picture


def preview(camera: Array, events: Events, made: Frame) -> Array:
    """Return the slow camera, the latest events and our output, side by side."""
    pictures = eight_bits(camera, made.white), draw_events(events, made.size), eight_bits(made.image, made.white)
    return side_by_side(dict(zip(("camera", "events", "evfi_ros"), pictures, strict=True)))


def draw_error(image: Array, truth: Array) -> Array:
    error = cv2.absdiff(as_rgb(image), as_rgb(truth)).max(axis=2)
    return cv2.applyColorMap(cv2.convertScaleAbs(error, alpha=_ERROR_GAIN), cv2.COLORMAP_INFERNO)[..., ::-1]
