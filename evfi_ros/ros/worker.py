"""The thread that decodes messages and runs the stream, which no other thread changes."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from evfi_ros.events.messages import EVENT_TYPES, EventDecoder
from evfi_ros.events.wire import WireReader
from evfi_ros.items import Frame
from evfi_ros.recordings.image_messages import decode_image
from evfi_ros.ros.event_timeout import EventTimeout
from evfi_ros.ros.inbox import Inbox, Message
from evfi_ros.ros.load_control import LoadControl
from evfi_ros.ros.outbox import Outbox, Publish
from evfi_ros.ros.overload import Deadlines
from evfi_ros.ros.pacer import KeyframeRate, Pacer
from evfi_ros.ros.pipeline import Pipeline
from evfi_ros.stream.synthesizer import Budget


class Worker:
    """Takes messages from its `inbox` through the stream to its `outbox`, a `step` at a time. `now` is its clock."""

    def __init__(
        self, pipeline: Pipeline, publish: Publish, publish_synced: Publish, now: Callable[[], float] = time.monotonic
    ) -> None:
        self.pipeline, self._stream, self.now = pipeline, pipeline.stream, now
        stream, options, mode = pipeline.stream, pipeline.options, pipeline.stream.settings.mode
        stream.discard()
        stream.budget = Budget()
        self._deadlines, self._predicts = Deadlines.of(options.max_latency, mode), mode == "predict"
        self.rate, self.inbox = KeyframeRate(), Inbox(self._deadlines)
        pacer = Pacer(self.rate, pipeline.faults.report) if options.pace and not self._predicts else None
        self.outbox = Outbox(stream.ordering, publish, publish_synced, pacer, now)
        self.load = LoadControl(stream, pipeline.builder, self.rate, self._deadlines)
        self._timeout = EventTimeout(options.event_timeout, self.rate, predicts=self._predicts)
        self._decoder = EventDecoder(EVENT_TYPES[0])
        self._lost_here, self._has_paused = 0, False  # Packets that the decoder missed only because of overload.
        self._arrival, self._is_overtaking, self._is_stopping = 0.0, False, False
        self._thread = threading.Thread(target=self._run, name="evfi worker", daemon=True)

    @property
    def decoder_counts(self) -> Counter[str]:
        counts = Counter(dict(self._decoder.counts))
        counts["lost_packets"] -= self._lost_here
        return counts

    @property
    def wants_events(self) -> bool:
        return not self.pipeline.builder.is_compiling and self.now() >= self.load.events_off_until

    def take_stamp(self, _kind: str, data: bytes, _arrival: float) -> None:
        """Queue the stamp of a message on the sync topic."""
        self.inbox.call(partial(self._sync, WireReader(data).stamp()))

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._is_stopping = True
        if self._thread.is_alive():
            self.inbox.call(lambda: None)
            self._thread.join()
        self.outbox.stop()

    def _run(self) -> None:
        while not self._is_stopping:
            if not self.step():
                self.inbox.wait(self._timeout.seconds / 4)

    def step(self) -> bool:
        """Deal with the next message and with any timeout, and return whether there was a message."""
        started = self.now()
        drops_events = started < self.load.events_off_until
        self._has_paused |= drops_events
        task = self.inbox.take(started, drops_events=drops_events)
        self._arrival, self._is_overtaking = task.arrival if isinstance(task, Message) else started, False
        try:
            if isinstance(task, Message):
                (self._take_events if task.kind in EVENT_TYPES else self._take_image)(task)
            elif task:
                task()
            elif self._stream.budget.is_busy:
                self._set_budget()
                self._grade()
            self._give_up_waiting(at_once=drops_events)
        except Exception as error:
            self.pipeline.faults.report(error)
        self.load.working_size.note_work(self.now() - started)
        return task is not None

    def _take_events(self, message: Message) -> None:
        if message.kind != self._decoder.message_type:
            self._decoder, self._lost_here = EventDecoder(message.kind), 0
        started, made, lost = self.now(), self._stream.counts["made"], self._decoder.counts["lost_packets"]
        events = self._decoder.decode(message.data)
        missed = self._decoder.counts["lost_packets"] - lost
        self._lost_here += missed if self._has_paused else min(missed, message.dropped)
        self._has_paused = False
        if len(events):
            self._timeout.note_events(message.arrival)
        self._send(self._stream.process(events))
        if made == self._stream.counts["made"]:
            now = self.now()
            self.load.event_shedder.note_packet(now - started, now, after_drops=message.dropped > 0)

    def _take_image(self, message: Message) -> None:
        stream, pipeline = self._stream, self.pipeline
        frame, self.outbox.style = decode_image(message.data, message.kind)
        self.rate.note(frame.t, message.arrival)
        self._is_overtaking = self.inbox.oldest < min(message.arrival, self.now() - self._deadlines.overtaking)
        self._send(stream.process(frame))
        if not stream.ordering.keyframes:
            return
        newest = stream.ordering.keyframes[-1]
        if newest.t == frame.t:
            self._timeout.note_keyframe(frame.t, message.arrival)
        if self._backlog() > self._deadlines.overtaking / 2:
            stream.judge.clock_watch.forget()  # It would take events that wait here for a slow clock.
        if stream.makes_frames:
            patience = max(self._deadlines.overtaking / 2 - self._backlog(), 0)
            overloaded = self.load.shedder.overloaded
            restoring = stream.renderer.for_restoring.engines if stream.settings.deblur else None
            pipeline.builder.provide(
                newest.shown, stream.budget.coarsening, overloaded=overloaded, patience=patience, restoring=restoring
            )
        self._grade()

    def _grade(self) -> None:
        if self.pipeline.grade and not self._stream.budget.is_busy and not self.pipeline.builder.is_compiling:
            self.pipeline.grade.step(self._arrival)

    def _sync(self, t: int) -> None:
        self._stream.sync(t)
        self._send([])

    def _give_up_waiting(self, *, at_once: bool) -> None:
        # Events that are still in the inbox have come.
        stream, now = self._stream, self._arrival
        if self._timeout.has_camera_stopped(now):
            stream.ordering.finish()
            self._send(stream.finished(ending=True))
        if (t := self._timeout.silent_until(now, at_once=at_once)) is not None and self.inbox.oldest > now:
            stream.ordering.stop_waiting(t)
            self._send(stream.finished())

    def _backlog(self) -> float:
        return self.now() - min(self._arrival, self.inbox.oldest) + self.outbox.backlog

    def _set_budget(self) -> float:
        now = self.now()
        self._stream.budget = self.load.budget(self._backlog(), now, is_overtaking=self._is_overtaking)
        return now

    def _send(self, frames: Iterable[Frame]) -> None:
        started = self._set_budget()
        for frame in frames:
            now = self.now()
            is_late = now - self._arrival > self._deadlines.made
            is_useless = is_late and frame.synthesized and self._predicts
            if frame.synthesized:
                self.load.shedder.note_frame(now - started, now, is_late=is_useless)
            elif is_late and self._predicts:
                self.load.shedder.note_miss(0, now)
            if is_useless:
                self._stream.counts["shed_frames"] += 1
            else:
                self.outbox.send(frame, self._arrival, is_urgent=is_late)
            if self._is_stopping:
                return
            started = self._set_budget()
        for frame in self._stream.synced():
            self.outbox.send_synced(frame)
