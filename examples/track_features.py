"""A node that tracks corners through the fast frames, and drops those where the frames are unsure.

Run it beside any of the launch files, with ROS 2 sourced: python3 track_features.py
It publishes the corners' pixel positions on `features`.
"""

import contextlib

import cv2
import numpy as np
import rclpy
from cv_bridge import CvBridge
from geometry_msgs.msg import Point32, PolygonStamped
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from sensor_msgs.msg import Image

MOST_CORNERS = 100
LARGEST_ERROR = 12.0  # In 8-bit grey levels. The confidence image holds each pixel's expected error.
MOST_WAITING = 30


class FeatureTracker(Node):
    def __init__(self) -> None:
        super().__init__("feature_tracker")
        self.bridge = CvBridge()
        self.waiting: dict[tuple[int, int], dict[str, Image]] = {}
        self.white = 255
        self.previous: np.ndarray | None = None
        self.corners = np.empty((0, 2), np.float32)
        self.features = self.create_publisher(PolygonStamped, "features", 10)
        for name in ("image_raw", "confidence"):
            self.create_subscription(Image, f"interpolated/{name}", lambda x, name=name: self.pair_up(name, x), 30)

    def pair_up(self, name: str, message: Image) -> None:
        """A frame and its confidence have the same stamp."""
        stamp = message.header.stamp.sec, message.header.stamp.nanosec
        pair = self.waiting.setdefault(stamp, {})
        pair[name] = message
        if len(pair) == 2:
            self.track(**self.waiting.pop(stamp))
        elif len(self.waiting) > MOST_WAITING:
            del self.waiting[next(iter(self.waiting))]

    def track(self, image_raw: Image, confidence: Image) -> None:
        grey = self.bridge.imgmsg_to_cv2(image_raw, "mono16" if image_raw.encoding.endswith("16") else "mono8")
        self.white = max(self.white, (1 << int(grey.max()).bit_length()) - 1)  # 16 bits often hold only 10 or 12.
        level = self.white / 255
        grey = cv2.convertScaleAbs(grey, alpha=1 / level)
        sure = cv2.blur(self.bridge.imgmsg_to_cv2(confidence), (9, 9)) < LARGEST_ERROR * level
        if len(self.corners) and self.previous is not None and self.previous.shape == grey.shape:
            moved, found, _ = cv2.calcOpticalFlowPyrLK(self.previous, grey, self.corners, None)
            inside = ((moved >= 0) & (moved < grey.shape[::-1])).all(axis=1)
            moved = moved[inside & (found.ravel() == 1)]
            self.corners = moved[sure[moved[:, 1].astype(int), moved[:, 0].astype(int)]]
        if len(self.corners) < MOST_CORNERS // 2:
            fresh = cv2.goodFeaturesToTrack(grey, MOST_CORNERS, 0.03, 8, mask=sure.astype(np.uint8))
            self.corners = self.corners if fresh is None else fresh[:, 0]
        self.previous = grey
        message = PolygonStamped(header=image_raw.header)
        message.polygon.points = [Point32(x=x, y=y) for x, y in self.corners.tolist()]
        self.features.publish(message)


if __name__ == "__main__":
    rclpy.init()
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(FeatureTracker())
