"""Frames and events from a ROS 1 or ROS 2 bag. No ROS is needed."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from evfi_ros.align.geometry import Lens
from evfi_ros.errors import BrokenMessageError, EvfiError, blame
from evfi_ros.events.message_types import is_named_like_events
from evfi_ros.events.messages import EventDecoder
from evfi_ros.events.wire import WireReader
from evfi_ros.items import Array, Item, Size
from evfi_ros.recordings.bag_storage import BagStorage, Message, Topic, bag_files
from evfi_ros.recordings.bag_topics import event_type, events_topic, image_topic, listed
from evfi_ros.recordings.base import Recording, Selection, in_time_order
from evfi_ros.recordings.camera_info import CAMERA_INFO, lens_in
from evfi_ros.recordings.image_messages import IMAGE_TYPES, decode_image


def camera_info_topic(images: str) -> str:
    parent, slash, _ = images.removesuffix("/compressed").rpartition("/")
    return f"{parent}{slash}camera_info"


class Bag(Recording):
    """A bag's one image topic and one event topic."""

    def __init__(self, path: Path, selection: Selection) -> None:
        super().__init__(path, selection)
        self.storage = BagStorage(path, self.note)
        self.kind = "ROS 1 bag" if self.storage.ros1 else f"ROS 2 bag ({'MCAP' if self.storage.is_mcap else 'sqlite3'})"
        self.images = image_topic(self.storage.topics, selection.image_topic)
        self.events = events_topic(self.storage.topics, selection.events_topic)
        if not self.events and (odd := [topic for topic in self.storage.topics if is_named_like_events(topic.type)]):
            self.note(f"{listed(odd)} has fields of its own, and is not read; export it, and pass --events FILE")
        if not (self.images or self.events):
            raise EvfiError(f"has neither images nor events; its topics are {listed(self.storage.topics)}")
        self.span = selection.span(self.storage.start)
        self._info: bytes | None = None
        self._encoding = ""

    @cached_property
    def info_topic(self) -> Topic | None:
        wanted = Topic(camera_info_topic(self.images.name), CAMERA_INFO) if self.images else None
        return next((topic for topic in self.storage.topics if topic == wanted), None)

    @cached_property
    def info_before_start(self) -> list[Message]:
        """The last `camera_info` of the part that is skipped, if any. Some drivers send only one."""
        topics = [self.info_topic] if self.info_topic and self.selection.start else []
        return list(deque(self.storage.messages(topics, 0, self.span[0]), maxlen=1))

    @property
    def camera_info(self) -> bytes | None:
        """The latest `CameraInfo` that has been read beside the image topic, serialized for ROS 2."""
        with blame(f"{self.path}: camera_info"):
            return self._info and self.info_for_ros2(self._info)

    def lenses(self, event_size: Size, frame_size: Size) -> tuple[Lens | None, Lens | None]:
        return self._lens(self.events, event_size), self._lens(self.images, frame_size)

    def _lens(self, camera: Topic | None, size: Size) -> Lens | None:
        topics = [Topic(camera_info_topic(camera.name), CAMERA_INFO)] if camera else []
        with blame(f"{self.path}: camera_info"):
            for _, _, data in self.storage.messages(topics, 0, self.span[1]):
                return lens_in(self._store.deserialize_cdr(self.info_for_ros2(data), CAMERA_INFO), size)
        return None

    def info_for_ros2(self, data: bytes) -> bytes:
        return bytes(self._store.ros1_to_cdr(data, CAMERA_INFO) if self.storage.ros1 else data)

    @cached_property
    def _store(self) -> Typestore:
        return get_typestore(Stores.ROS2_JAZZY)

    def files(self) -> list[Path]:
        return bag_files(self.path)

    def stamps(self, name: str) -> Array:
        """Return the header stamps of any topic, sorted and each once."""
        topics = [topic for topic in self.storage.topics if topic.name.strip("/") == name.strip("/")]
        if not topics:
            raise EvfiError(f"{self.path}: has no topic {name}; its topics are {listed(self.storage.topics)}")
        with blame(f"{self.path}: {name}"):
            messages = self.storage.messages(topics, *self.span)
            stamps = (WireReader(data, ros1=self.storage.ros1).stamp() for _, _, data in messages)
            return np.unique(np.fromiter(stamps, np.int64))

    def describe(self) -> dict[str, str]:
        others = [topic for topic in self.storage.topics if topic not in (self.images, self.events)]
        spare = [topic for topic in others if topic.type in IMAGE_TYPES or event_type(topic)]
        return {
            "image topic": f"{self.images.name} ({self.images.type}, {self.style.encoding})" if self.images else "none",
            "event topic": f"{self.events.name} ({self.events.type}, {self._encoding})" if self.events else "none",
            **({"not chosen": listed(spare)} if spare else {}),
            "other topics": listed([topic for topic in others if topic not in spare]),
        }

    def selected(self) -> Iterator[Item]:
        return in_time_order(self.until_damaged(self.stored()))

    def stored(self) -> Iterator[Item]:
        ros1, (start, end) = self.storage.ros1, self.span
        decoder = EventDecoder((self.events and event_type(self.events)) or "", ros1=ros1)
        self._info = next((data for _, _, data in self.info_before_start), None)
        topics = [x for x in (self.images, self.events, self.info_topic) if x]
        for topic, t, data in self.storage.messages(topics, start, end):
            self.progress = (t - start) / max(min(end, self.storage.end) - start, 1)
            try:
                if topic == self.events:
                    yield decoder.decode(data)
                    self._encoding = decoder.encoding
                elif topic == self.info_topic:
                    self._info = data
                else:
                    frame, self.style = decode_image(data, topic.type, ros1=ros1)
                    yield frame
            except BrokenMessageError as error:
                self.note(f"skipped a message on {topic.name}: {error}")
        for name in ("lost_packets", "late_packets", "unknown_words"):
            if decoder.counts[name]:
                self.note(f"has {decoder.counts[name]} {name.replace('_', ' ')} on its event topic")
