"""The thread that decodes messages and makes frames. It owns the stream, and all that depends on the wall clock."""

from __future__ import annotations

import logging
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from evfi_ros.errors import BrokenMessageError, one_line
from evfi_ros.evaluation.panels import EVENTS_SHOWN, preview
from evfi_ros.evaluation.self_grade import SelfGrade
from evfi_ros.events.messages import EVENT_TYPES, EventDecoder
from evfi_ros.events.wire import WireReader
from evfi_ros.items import SECOND, Array, Frame
from evfi_ros.recordings.camera_info import Source
from evfi_ros.recordings.image_messages import ImageStyle, decode_image
from evfi_ros.ros.background import in_background
from evfi_ros.ros.options import NodeOptions
from evfi_ros.ros.overload import Coarsening, Governor
from evfi_ros.ros.pacer import Pacer, Rhythm
from evfi_ros.stream.interpolator import Interpolator
from evfi_ros.stream.schedule import LONGEST_INTERVAL

_log = logging.getLogger(__name__)
_LOG_EVERY = 5.0
_QUICK_BUILD = 2.0  # Seconds for which frames wait for an engine, before keyframes pass through alone.
_RETRY = 2.0  # Seconds before a backend that failed is opened again.
_PREDICT_TIMEOUT = 0.03
_MOST_QUEUED_BYTES = 256 << 20
_MOST_UNPUBLISHED = 64
_EVENTS_A_PIXEL_WHEN_OVERLOADED = 4

Publish = Callable[[Frame, Source, "Array | None"], None]


class Worker:
    """Takes raw messages from the topics' threads, and calls `publish` or `publish_synced` with each frame.

    Attributes:
        counts: `images`, `broken_messages`, `errors`, `dropped_packets`, `dropped_images`, `published` and
            `synced_frames` so far.
        latencies: Seconds from the arrival of the message that completed a frame, to its publication.
    """

    def __init__(self, stream: Interpolator, options: NodeOptions, publish: Publish, publish_synced: Publish) -> None:
        self.stream, self._options, self._publish = stream, options, publish
        self._publish_synced = publish_synced
        self.self_grade = SelfGrade(stream) if options.grade_every else None
        self._grading: Future[Any] | None = None
        self._predicts = stream.settings.mode == "predict"
        self._timeout = min(options.event_timeout, _PREDICT_TIMEOUT) if self._predicts else options.event_timeout
        self.rhythm = Rhythm()
        self.governor = Governor(options.max_latency / (5 if self._predicts else 1))
        self._coarsening = Coarsening(options.max_latency / (10 if self._predicts else 5))
        self._building_coarser: Future[Any] | None = None
        self.decoder = EventDecoder(EVENT_TYPES[0])
        self.counts: Counter[str] = Counter()
        self.latencies: deque[float] = deque(maxlen=500)
        self.last_error: tuple[float, str] | None = None
        self.last_events = 0.0
        self.draws_preview = False
        self.building: Future[Any] | None = None
        self._inbox: queue.SimpleQueue[tuple[float, Callable[[], None]]] = queue.SimpleQueue()
        self._image_bytes = self._event_bytes = self._bytes_out = 0  # Each is written by one thread.
        self._pacer = Pacer(self.rhythm, self.complain) if options.pace and not self._predicts else None
        self._unanswered: deque[tuple[int, float]] = deque()
        self._style = ImageStyle()
        self._logged: dict[str, float] = {}
        self._arrival = self._ready_since = self._retry_at = self._grade_at = 0.0
        self._stopping = False
        if stream.aligner:
            stream.aligner.run = in_background
        self._thread = threading.Thread(target=self._run, name="evfi worker", daemon=True)
        self._thread.start()

    def take(self, kind: str, data: bytes) -> None:
        """Queue a message. This is all that a callback does."""
        is_events = kind in EVENT_TYPES
        # Events go first, so that keyframes get through a storm.
        if self._image_bytes + self._event_bytes - self._bytes_out > _MOST_QUEUED_BYTES * (1 if is_events else 2):
            self.counts["dropped_packets" if is_events else "dropped_images"] += 1
            return
        if is_events:
            self._event_bytes += len(data)
        else:
            self._image_bytes += len(data)
        self.call(partial(self._take_events if is_events else self._take_image, kind, data))

    def take_stamp(self, _: str, data: bytes) -> None:
        """Queue the stamp of a message on the sync topic."""
        try:
            self.call(partial(self._sync, WireReader(data).stamp()))
        except BrokenMessageError as error:
            self.complain(error)

    def call(self, work: Callable[[], None]) -> None:
        """Run `work` on the worker's thread."""
        self._inbox.put((time.monotonic(), work))

    def stop(self) -> None:
        self._stopping = True
        self.call(lambda: None)
        self._thread.join()
        if self._pacer is not None:
            self._pacer.stop()

    def complain(self, error: Exception) -> None:
        kind = "broken_messages" if isinstance(error, BrokenMessageError) else "errors"
        now = time.monotonic()
        self.counts[kind] += 1
        self.last_error = now, one_line(error)
        if now - self._logged.get(kind, -_LOG_EVERY) >= _LOG_EVERY:
            self._logged[kind] = now
            _log.warning("%s (%d %s so far)", one_line(error), self.counts[kind], kind.replace("_", " "))

    def _run(self) -> None:
        while not self._stopping:
            try:
                self._arrival, work = self._inbox.get(timeout=self._timeout / 4)
            except queue.Empty:
                self._arrival, work = time.monotonic(), self._wait_no_longer
            started = time.monotonic()
            try:
                work()
                if self._arrival - self.last_events > self._timeout:
                    self._wait_no_longer()
            except Exception as error:
                self.complain(error)
            self._coarsening.note_work(time.monotonic() - started)

    def _take_events(self, kind: str, data: bytes) -> None:
        self._bytes_out += len(data)
        if kind != self.decoder.message_type:
            self.decoder = EventDecoder(kind)
        events = self.decoder.decode(data)
        if len(events):
            self.last_events = self._arrival
        self._send(self.stream.process(events))

    def _take_image(self, kind: str, data: bytes) -> None:
        self._bytes_out += len(data)
        frame, self._style = decode_image(data, kind)
        self.counts["images"] += 1
        self.rhythm.note(frame.t, self._arrival)
        self._unanswered.append((frame.t, self._arrival))
        self._send(self.stream.process(frame))
        self._prepare_engine()
        self._grade()

    def _sync(self, t: int) -> None:
        self.stream.sync(t)
        self._send([])

    def _grade(self) -> None:
        if self._grading and self._grading.done():
            finished, self._grading = self._grading, None
            finished.result()
        is_due = self._arrival >= self._grade_at and not (self._grading or self.building)
        if self.self_grade and is_due and (work := self.self_grade.sample()):
            self._grading, self._grade_at = in_background(work), self._arrival + self._options.grade_every

    def _prepare_engine(self) -> None:
        """Build the engine as soon as the picture's size is known, on another thread if that takes long."""
        stream, painter, now = self.stream, self.stream.painter, time.monotonic()
        if self._building_coarser and self._building_coarser.done():
            finished, self._building_coarser = self._building_coarser, None
            finished.result()
        if not (stream.schedule.keyframes and stream.makes_frames) or self.building or now < self._retry_at:
            return
        newest = stream.schedule.keyframes[-1].shown
        usual, coarser = (painter.reduction(newest, stream.pace.coarsening + steps) for steps in (0, 1))
        if not painter.is_prepared(newest, usual):
            stream.pace.coarsening = 0
            self.building = in_background(partial(painter.prepare, newest))
            wait([self.building], _QUICK_BUILD)
            self._ready_since = time.monotonic()
        elif not (painter.is_prepared(newest, coarser) or self._building_coarser) and (
            painter.route.backend == "numba" or self.governor.overloaded
        ):
            # Ahead of need where that is cheap: there is no time for it once the backlog grows.
            self._building_coarser = in_background(partial(painter.prepare, newest, coarser))

    def _choose_working_size(self, backlog: float, now: float) -> None:
        stream, steps = self.stream, self.stream.pace.coarsening
        wanted = self._coarsening.wanted(steps, backlog, now, sheds=self.governor.overloaded)
        if wanted == steps or not stream.schedule.keyframes:
            return
        newest = stream.schedule.keyframes[-1].shown
        present, reduction = (stream.painter.reduction(newest, each) for each in (steps, wanted))
        if reduction != present and stream.painter.is_prepared(newest, reduction):
            stream.pace.coarsening = wanted
            self._coarsening.note_change(wanted - steps, backlog, now)

    def _wait_no_longer(self) -> None:
        """Give up on events that have not come: a still scene sends none."""
        stream, now, newest = self.stream, self._arrival, self.rhythm.newest
        if newest is None or not stream.schedule.keyframes:
            return
        if now - newest[1] > LONGEST_INTERVAL / SECOND * max(self.rhythm.slowness, 1):
            self._send(stream.finished(ending=True))
        if now - self.last_events <= self._timeout:
            return
        while self._unanswered and now - self._unanswered[0][1] > self._timeout:
            t, _ = self._unanswered.popleft()
            if t <= stream.schedule.keyframes[-1].t:
                stream.expect_no_events_before(t)
        if self._predicts and newest[0] == stream.schedule.keyframes[-1].t:
            # No further than the next keyframe is due: if that fails to come, a bag has been paused.
            elapsed = min((now - newest[1] - self._timeout) / self.rhythm.slowness, 0.95 * self.rhythm.stamp_interval)
            stream.expect_no_events_before(newest[0] + round(elapsed * SECOND))
        self._send(stream.finished())

    def _govern(self) -> None:
        stream, now = self.stream, time.monotonic()
        if self.building and self.building.done():
            if error := self.building.exception():
                self._retry_at = now + _RETRY
                self.complain(error)  # type: ignore[arg-type]
            self.building = None
        steps = stream.pace.rate * self.rhythm.stamp_interval if stream.pace.rate else stream.pace.factor
        backlog = now - max(self._arrival, self._ready_since)
        self._choose_working_size(backlog, now)
        effort = self.governor.effort(backlog, self.rhythm.interval, max(steps, 1), now)
        stream.pace.effort = 0.0 if self.building or now < self._retry_at else effort
        pixels = stream.supply.view.size[0] * stream.supply.view.size[1] if stream.supply.view else 0
        stream.supply.most_events = _EVENTS_A_PIXEL_WHEN_OVERLOADED * pixels if self.governor.overloaded else None
        while self._unanswered and self._unanswered[0][1] < now - stream.settings.max_wait - self._timeout - backlog:
            self._unanswered.popleft()

    def _send(self, frames: Iterable[Frame]) -> None:
        self._govern()
        started = time.monotonic()
        try:
            for frame in frames:
                now = time.monotonic()
                if frame.synthesized:
                    self.governor.note_frame(now - started, now)
                self._hand_over(frame)
                if self._stopping:
                    return
                self._govern()
                started = time.monotonic()
            for frame in self.stream.synced():
                self._publish_synced(frame, Source(self._style, *self.stream.supply.framing), None)
                self.counts["synced_frames"] += 1
        except Exception:
            # Keyframes go on alone for a while. The frames already planned would each fail in turn.
            self._retry_at = time.monotonic() + _RETRY
            self.stream.abandon_jobs()
            raise

    def _hand_over(self, frame: Frame) -> None:
        source, picture = Source(self._style, *self.stream.supply.framing), self._preview(frame)
        publish = partial(self._deliver, frame, source, picture, self._arrival)
        if self._pacer is None:
            publish()
            return
        while len(self._pacer) > max(_MOST_UNPUBLISHED, 2 * self.stream.pace.factor) and not self._stopping:
            time.sleep(0.001)  # The subscribers are slow; waiting turns that into backlog, which is shed.
        self._pacer.submit(frame.t, publish)

    def _preview(self, frame: Frame) -> Array | None:
        if not self.draws_preview:
            return None
        earlier = [keyframe.shown for keyframe in self.stream.schedule.keyframes if keyframe.t <= frame.t]
        supply = self.stream.supply
        now = frame.t - supply.clock.offset - supply.total_offset
        return preview(earlier[-1].image if earlier else frame.image, supply.window(now - EVENTS_SHOWN, now), frame)

    def _deliver(self, frame: Frame, source: Source, picture: Array | None, arrival: float) -> None:
        self._publish(frame, source, picture)
        self.counts["published"] += 1
        self.latencies.append(time.monotonic() - arrival)
