"""`CameraInfo` for the output's view. It takes rclpy's messages and rosbags' alike."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from evfi_ros.align.geometry import View
from evfi_ros.items import Size
from evfi_ros.recordings.image_messages import ImageStyle

CAMERA_INFO = "sensor_msgs/msg/CameraInfo"


@dataclass(frozen=True)
class Source:
    """What is known of the camera that a frame came from."""

    style: ImageStyle
    frame_size: Size
    view: View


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
