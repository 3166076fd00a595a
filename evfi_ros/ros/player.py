"""A node that publishes any recording, or a simulated scene, as a camera's driver would."""

from __future__ import annotations

import itertools
import logging
import shlex
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from evfi_ros.align.geometry import View
from evfi_ros.errors import EvfiError, explained
from evfi_ros.events.messages import EVENT_PACKET, EventEncoder
from evfi_ros.items import MILLISECOND, SECOND, Events, Frame, Item, Size
from evfi_ros.recordings.bag import Bag
from evfi_ros.recordings.base import Recording, packets, start_of
from evfi_ros.recordings.camera_info import Source
from evfi_ros.recordings.formats import open_recording
from evfi_ros.recordings.image_messages import ImageStyle
from evfi_ros.ros import parameters
from evfi_ros.ros.background import in_background
from evfi_ros.ros.inputs import message_class
from evfi_ros.ros.options import PlayerOptions
from evfi_ros.ros.outputs import CameraPublisher, create_publisher
from evfi_ros.simulation.gallery import PERIOD, RATE, gallery

_log = logging.getLogger(__name__)
_PACKET_SPAN = 4 * MILLISECOND
_LARGEST_SENSOR = (1280, 960)  # For a file of events alone that gives no size.
_SETTLING = 0.5  # Seconds for a subscriber to finish connecting, and at the end to finish its work.
_LAST_WAIT = 0.25  # Seconds of the recording's own time, for a node to pace out its last frames in slow motion.


def _simulated() -> Iterator[Item]:
    """Render one period of the scene and repeat it, which leaves the CPU to the node."""
    items = list(gallery().record(RATE, PERIOD * RATE + 1, colour=True))[1:]
    for shift in itertools.count(time.time_ns(), PERIOD * SECOND):
        yield from (replace(item, t=item.t + shift) for item in items)  # type: ignore[arg-type]


class Player(Node):
    """Publishes `image_raw`, `camera_info` and `events`."""

    def __init__(self) -> None:
        super().__init__("evfi_player")
        parameters.declare(self, PlayerOptions)
        with explained():
            self._options = options = PlayerOptions(**parameters.values(self, PlayerOptions))
        self._recording: Recording | None = open_recording(options.recording, options) if options.recording else None
        self._camera = CameraPublisher(self, "")
        qos = QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)
        self._events = create_publisher(self, message_class(EVENT_PACKET), "events", qos)
        self._encoder = EventEncoder("event_camera")
        self._frame_size = self._recording.frame_size() if self._recording else None
        if self._recording and self._recording.settings:
            given = " ".join(shlex.quote(f"{name}:={value}") for name, value in self._recording.settings.items())
            _log.warning("this recording has a calibration, which the node needs: %s", given)
        self._stopping = threading.Event()
        self._playing: Any = None

    def start(self) -> None:
        self._playing = in_background(self._play)

    def is_running(self) -> bool:
        if self._playing.done():
            self._playing.result()
        return not self._playing.done()

    def stop(self) -> None:
        self._stopping.set()
        if self._playing:
            self._playing.exception()

    def _play(self) -> None:
        if self._options.wait:
            _log.info("waiting for subscribers to %s and %s", self._camera.images.topic_name, self._events.topic_name)
            while not (self._camera.images.get_subscription_count() and self._events.get_subscription_count()):
                if self._stopping.wait(0.05):
                    return
            self._stopping.wait(_SETTLING)
        while self._play_once(iter(self._recording or _simulated())) and self._options.loop:
            pass
        self._stopping.wait(max(2 * _SETTLING, _LAST_WAIT / self._options.speed))

    def _play_once(self, items: Iterator[Item]) -> bool:
        origin: tuple[int, float] | None = None
        frame_t: int | None = None
        size, shift = self._frame_size, self._recording.event_shift if self._recording else 0
        for item in items:
            for part in [item] if isinstance(item, Frame) or not len(item) else packets(item, _PACKET_SPAN):
                frame_t, size = (part.t, part.size) if isinstance(part, Frame) else (frame_t, size)
                if (t := start_of(part, frame_t)) is not None:
                    if isinstance(part, Events) and len(part):
                        t += int(part.t[-1] - part.t[0]) + (shift if part.stamp is None else 0)
                    due = origin[1] + (t - origin[0]) / SECOND / self._options.speed if origin else -1.0
                    if abs(due - time.monotonic()) > 10 / min(self._options.speed, 1):
                        origin = t, (due := time.monotonic())  # The start, or a jump in the recording.
                    if self._stopping.wait(max(due - time.monotonic(), 0)):
                        return False
                self._publish(part, size)
        if origin is None:
            raise EvfiError(f"{self._options.recording}: has nothing to play")
        return True

    def _publish(self, item: Item, frame_size: Size | None) -> None:
        if isinstance(item, Frame):
            if isinstance(self._recording, Bag) and (info := self._recording.camera_info):
                self._camera.take_info(info)
            style = self._recording.style if self._recording else ImageStyle()
            self._camera.publish(item, Source(style, item.size, View.of(item.size)))
        else:
            for data in self._encoder.encode(item, item.size or frame_size or _LARGEST_SENSOR):
                self._events.publish(data)
