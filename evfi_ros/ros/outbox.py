"""Handing finished frames to the publishers, each at its turn."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable
from functools import partial

from evfi_ros.evaluation.panels import EVENTS_SHOWN, preview
from evfi_ros.items import Array, Frame
from evfi_ros.recordings.camera_info import Source
from evfi_ros.recordings.image_messages import ImageStyle
from evfi_ros.ros.pacer import Pacer
from evfi_ros.stream.ordering import Ordering

Publish = Callable[[Frame, Source, "Array | None"], None]


class Outbox:
    """Publishes at once, or through a `pacer`.

    Attributes:
        counts: `published` and `synced_frames` so far.
        latencies: Seconds from the arrival of the message that completed a frame, to its publication.
        style: That of the camera's latest image.
    """

    def __init__(
        self,
        ordering: Ordering,
        publish: Publish,
        publish_synced: Publish,
        pacer: Pacer | None,
        now: Callable[[], float],
    ) -> None:
        self._ordering, self._publish, self._publish_synced = ordering, publish, publish_synced
        self._pacer, self._now = pacer, now
        self.counts: Counter[str] = Counter()
        self.latencies: deque[float] = deque(maxlen=500)
        self.style, self.draws_preview = ImageStyle(), False

    @property
    def backlog(self) -> float:
        """Seconds by which slow subscribers have held the next frame up."""
        return 0.0 if self._pacer is None else self._pacer.overdue

    def send(self, frame: Frame, arrival: float, *, is_urgent: bool) -> None:
        publish = partial(self._deliver, frame, self._source, self._preview(frame), arrival)
        if self._pacer is None:
            publish()
        else:
            self._pacer.submit(frame.t, publish, at_once=is_urgent)

    def send_synced(self, frame: Frame) -> None:
        self._publish_synced(frame, self._source, None)
        self.counts["synced_frames"] += 1

    def stop(self) -> None:
        if self._pacer is not None:
            self._pacer.stop()

    @property
    def _source(self) -> Source:
        return Source(self.style, *self._ordering.alignment.framing)

    def _preview(self, frame: Frame) -> Array | None:
        if not self.draws_preview:
            return None
        ordering = self._ordering
        index, now = ordering.index_at(frame.t), ordering.sensor_time(frame.t)
        events = ordering.alignment.mapped(ordering.ring.between(now - EVENTS_SHOWN, now))
        return preview(frame.image if index < 0 else ordering.keyframes[index].shown.image, events, frame)

    def _deliver(self, frame: Frame, source: Source, picture: Array | None, arrival: float) -> None:
        self._publish(frame, source, picture)
        self.counts["published"] += 1
        self.latencies.append(self._now() - arrival)
