"""The lens in a `CameraInfo`, and the one for the output's view. It takes rclpy's messages and rosbags' alike."""

from __future__ import annotations

import copy
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from evfi_ros.align.camera_files import lens_of, matrix_of
from evfi_ros.align.geometry import Lens, View
from evfi_ros.errors import EvfiError
from evfi_ros.items import Size
from evfi_ros.recordings.image_messages import ImageStyle

CAMERA_INFO = "sensor_msgs/msg/CameraInfo"


@dataclass(frozen=True)
class Source:
    """What is known of the camera that a frame came from."""

    style: ImageStyle
    frame_size: Size
    view: View


def lens_in(info: Any, size: Size) -> Lens | None:
    """Return its lens, if it has been calibrated for pictures of that size."""
    if (info.width, info.height) == size and np.any(info.d):
        with suppress(EvfiError):  # It is only a hint, and a lens that we do not know is measured.
            return lens_of(matrix_of(info.k, "k"), info.distortion_model, list(info.d))
    return None


def for_view(info: Any, source: Source) -> Any:
    """Return a copy that describes the cropped and scaled picture as a whole camera of its own."""
    info, frame_size, view = copy.deepcopy(info), source.frame_size, source.view
    if view != View.of(frame_size) or not info.width:
        # The matrices are for the whole sensor, of which a driver may send a binned part.
        binning = [max(info.binning_x, 1), max(info.binning_y, 1)]
        box = (info.roi.x_offset, info.roi.y_offset, frame_size[0] * binning[0], frame_size[1] * binning[1])
        change = view.matrix @ View(box, frame_size).matrix
        info.k = (change @ np.reshape(info.k, (3, 3))).ravel()
        info.p = (change @ np.reshape(info.p, (3, 4))).ravel()
        info.width, info.height = view.size
        info.binning_x = info.binning_y = 0
        info.roi.x_offset = info.roi.y_offset = info.roi.width = info.roi.height = 0
    return info
