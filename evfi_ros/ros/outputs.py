"""Publishing frames, each with its `camera_info`."""

from __future__ import annotations

from typing import Any

from rclpy.node import Node
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import CameraInfo, Image

from evfi_ros.errors import BrokenMessageError, blame
from evfi_ros.events.wire import AFTER_STAMP
from evfi_ros.items import SECOND, Array, Frame
from evfi_ros.recordings.camera_info import Source, for_view
from evfi_ros.recordings.image_messages import encode_image, encode_pixels

_DEPTH = 30


def create_publisher(node: Node, kind: Any, topic: str, qos: Any = _DEPTH) -> Any:
    return node.create_publisher(kind, topic, qos, qos_overriding_options=QoSOverridingOptions.with_default_policies())


class CameraPublisher:
    """`image_raw` and `camera_info` under one prefix. One thread publishes; another may call `take_info`."""

    def __init__(self, node: Node, prefix: str, *, extras: bool = False) -> None:
        self.images = create_publisher(node, Image, f"{prefix}image_raw")
        self._infos = create_publisher(node, CameraInfo, f"{prefix}camera_info")
        self._confidences = create_publisher(node, Image, f"{prefix}confidence") if extras else None
        self._previews = create_publisher(node, Image, f"{prefix}preview") if extras else None
        self._raw_info = b""
        self._given = CameraInfo()  # All zeros, which means uncalibrated.
        self._adapted: tuple[Any, Source, Any] | None = None

    @property
    def confidence_is_wanted(self) -> bool:
        return bool(self._confidences and self._confidences.get_subscription_count())

    @property
    def preview_is_wanted(self) -> bool:
        return bool(self._previews and self._previews.get_subscription_count())

    def take_info(self, data: bytes) -> None:
        if data[AFTER_STAMP:] != self._raw_info:
            with blame("camera_info", BrokenMessageError):
                self._given, self._raw_info = deserialize_message(data, CameraInfo), data[AFTER_STAMP:]

    def publish(self, frame: Frame, source: Source, preview: Array | None = None) -> None:
        given = self._given
        if self._adapted is None or self._adapted[0] is not given or self._adapted[1] != source:
            self._adapted = given, source, for_view(given, source)
        info = self._adapted[2]
        info.header.frame_id = source.style.frame_id
        info.header.stamp.sec, info.header.stamp.nanosec = divmod(frame.t, SECOND)
        self.images.publish(encode_image(frame, source.style))
        self._infos.publish(info)
        if self._previews and preview is not None:
            self._previews.publish(encode_pixels(frame.t, source.style.frame_id, "rgb8", preview))
        if self._confidences and frame.confidence is not None:
            self._confidences.publish(encode_pixels(frame.t, source.style.frame_id, "32FC1", frame.confidence))
