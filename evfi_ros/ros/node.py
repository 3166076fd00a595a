"""The lifecycle node. Its inputs only hand messages to the worker."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter

from evfi_ros.errors import EvfiError, blame, explained, one_line
from evfi_ros.events.messages import EVENT_TYPES
from evfi_ros.recordings.camera_info import CAMERA_INFO
from evfi_ros.recordings.image_messages import IMAGE_TYPES
from evfi_ros.ros import memory, parameters
from evfi_ros.ros.diagnostics import Report
from evfi_ros.ros.inputs import Input
from evfi_ros.ros.options import NodeOptions
from evfi_ros.ros.outputs import CameraPublisher
from evfi_ros.ros.pipeline import Pipeline
from evfi_ros.ros.worker import Worker
from evfi_ros.stream.interpolator import Interpolator
from evfi_ros.stream.requests import SYNC_HISTORY
from evfi_ros.stream.settings import LIVE, Settings

_log = logging.getLogger(__name__)
_LOOK_EVERY = 0.1  # Seconds between looks at publishers and subscribers.
_REPORTS_BEFORE_LOGGING = 3
_SUCCESS, _FAILURE = TransitionCallbackReturn.SUCCESS, TransitionCallbackReturn.FAILURE


class InterpolatorNode(LifecycleNode):
    """Subscribes to `image_raw`, `camera_info` and `events`, and publishes under `interpolated/`."""

    def __init__(self, **node_arguments: Any) -> None:
        super().__init__("evfi_node", **node_arguments)
        parameters.declare(self, Settings, LIVE, skip={"confidence"})
        parameters.declare(self, NodeOptions)
        parameters.warn_of_typos(self)
        with explained():
            self._options = NodeOptions(**parameters.values(self, NodeOptions))
        if self._options.sync_topic:
            with blame(f"sync_topic={self._options.sync_topic}"):
                self.resolve_topic_name(self._options.sync_topic)
        self._output = CameraPublisher(self, "interpolated/", extras=True)
        self._synced = CameraPublisher(self, "interpolated/synced/") if self._options.sync_topic else self._output
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._pipeline: Pipeline | None = None
        self._worker: Worker | None = None
        self._inputs: dict[str, Input] = {}
        self._steady_timers: list[Any] = []
        self._failure = ""
        self.add_on_set_parameters_callback(self._on_parameters)

    def start(self) -> None:
        if self._options.autostart and not (self.trigger_configure() == _SUCCESS == self.trigger_activate()):
            raise EvfiError(self._failure or "could not be started")

    def is_running(self) -> bool:
        return True

    def stop(self) -> None:
        for timer in self._steady_timers:
            self.destroy_timer(timer)
        for topic in self._inputs.values():
            topic.close()
        if self._worker:
            self._worker.stop()
        self._worker, self._inputs, self._steady_timers = None, {}, []

    def on_configure(self, state: LifecycleState) -> Any:
        return self._transition(self._configure)

    def on_activate(self, state: LifecycleState) -> Any:
        return self._transition(self._activate)

    def _transition(self, work: Callable[[], None]) -> Any:
        """rclpy would swallow an exception, and log nothing."""
        try:
            work()
        except Exception as error:
            self._failure = str(error) if isinstance(error, EvfiError) else f"{type(error).__name__}: {one_line(error)}"
            if not self._options.autostart:
                _log.error("%s", self._failure)
            self.stop()
            return _FAILURE
        return _SUCCESS

    def _configure(self) -> None:
        settings = parameters.values(self, Settings)
        with explained():
            settings["history"] = max(Settings(**settings).history, SYNC_HISTORY * bool(self._options.sync_topic))
        stream = Interpolator(**settings)
        self._pipeline = Pipeline(stream, self._options)
        if not stream.settings.rate:
            self.set_parameters([Parameter("factor", value=stream.factor)])

    def _activate(self) -> None:
        assert self._pipeline is not None
        self._worker = worker = Worker(self._pipeline, self._output.publish, self._synced.publish)
        self._report, self._reports_with_problem = Report(worker), 0
        worker.start()
        self._listen("images", "image_raw", IMAGE_TYPES, worker.inbox.put_image, depth=30, reliable=True)
        self._listen("info", "camera_info", [CAMERA_INFO], self._on_info, depth=1, reliable=True, latched=True)
        if topic := self._options.sync_topic:
            self._listen("sync", topic, None, worker.take_stamp, depth=200, reliable=True)
        self._look_around()
        # On a steady clock, so that they also run while simulated time stands still.
        steady = Clock(clock_type=ClockType.STEADY_TIME)
        self._steady_timers = [
            self.create_timer(_LOOK_EVERY, self._look_around, clock=steady),
            self.create_timer(1.0, self._diagnose, clock=steady),
            self.create_timer(1.0, memory.trim, clock=steady),
        ]
        _log.info("active: %s and %s in", self._inputs["images"].name, self.resolve_topic_name("events"))

    def _listen(self, name: str, topic: str, types: Any, take: Callable[[str, bytes, float], None], **qos: Any) -> None:
        assert self._pipeline is not None
        self._inputs[name] = Input(self, topic, types, take, self._pipeline.faults.report, **qos)

    def on_deactivate(self, state: LifecycleState) -> Any:
        self.stop()
        return _SUCCESS

    def on_cleanup(self, state: LifecycleState) -> Any:
        self.stop()
        self._pipeline = None
        return _SUCCESS

    on_shutdown = on_error = on_cleanup

    def _on_info(self, _kind: str, data: bytes, _arrival: float) -> None:
        self._output.take_info(data)
        self._synced.take_info(data)

    def _on_parameters(self, changed: list[Any]) -> Any:
        fields = Settings.model_fields
        changes = {p.name: parameters.as_setting(fields[p.name], p.value) for p in changed if p.name in fields}
        try:
            if self._pipeline:
                self._pipeline.stream.changed(**changes)
                self._update(changes)
            else:
                with explained():
                    Settings(**changes)
        except EvfiError as error:
            return SetParametersResult(successful=False, reason=str(error))
        if changes.get("factor") and "rate" not in changes and self.get_parameter("rate").value:
            self.set_parameters([Parameter("rate", value=0.0)])  # The stream has dropped it.
        return SetParametersResult(successful=True)

    def _update(self, changes: dict[str, Any]) -> None:
        assert self._pipeline is not None
        update = partial(self._pipeline.stream.update, **changes)
        if self._worker:
            self._worker.inbox.call(update)
        else:
            update()

    def _look_around(self) -> None:
        assert self._pipeline is not None
        assert self._worker is not None
        # Unwanted events would still cost both ends their transport, and a player would start too soon.
        if not self._worker.wants_events and "events" in self._inputs:
            self._inputs.pop("events").close()
        elif self._worker.wants_events and "events" not in self._inputs:
            self._listen("events", "events", EVENT_TYPES, self._worker.inbox.put_events, depth=1000, reliable=False)
        for topic in self._inputs.values():
            topic.follow()
        self._worker.outbox.draws_preview, stream = self._output.preview_is_wanted, self._pipeline.stream
        wanted = stream.renderer.model.has_confidence and self._output.confidence_is_wanted
        if wanted != stream.settings.confidence:
            self._update({"confidence": wanted})

    def _diagnose(self) -> None:
        problems, values = self._report.take({name: topic.problem for name, topic in self._inputs.items()})
        status = DiagnosticStatus(
            level=DiagnosticStatus.WARN if problems else DiagnosticStatus.OK,
            name=f"{self.get_fully_qualified_name()}: stream",
            message="; ".join(problems) or "ok",
            hardware_id=self.resolve_topic_name("events"),
            values=[KeyValue(key=key, value=value) for key, value in values.items()],
        )
        array = DiagnosticArray(status=[status])
        array.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(array)
        self._reports_with_problem = self._reports_with_problem + 1 if problems else 0
        if self._reports_with_problem % 30 == _REPORTS_BEFORE_LOGGING:
            _log.warning("%s", status.message)
