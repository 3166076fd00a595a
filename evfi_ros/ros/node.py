"""The lifecycle node. Its inputs only hand messages to the worker."""

from __future__ import annotations

import logging
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter

from evfi_ros.engines.backends import default_threads
from evfi_ros.errors import EvfiError, blame, explained
from evfi_ros.events.messages import EVENT_TYPES, compile_decoders
from evfi_ros.recordings.camera_info import CAMERA_INFO
from evfi_ros.recordings.image_messages import IMAGE_TYPES
from evfi_ros.ros import memory, parameters
from evfi_ros.ros.diagnostics import Report
from evfi_ros.ros.inputs import Input
from evfi_ros.ros.options import NodeOptions
from evfi_ros.ros.outputs import CameraPublisher
from evfi_ros.ros.worker import Worker
from evfi_ros.stream.history import SYNC_HISTORY
from evfi_ros.stream.interpolator import Interpolator
from evfi_ros.stream.settings import LIVE, Settings
from evfi_ros.stream.warm_up import warm_up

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
        self._stream: Interpolator | None = None
        self._worker: Worker | None = None
        self._inputs: dict[str, Input] = {}
        self._steady_timers: list[Any] = []
        self._failure = ""
        self.add_on_set_parameters_callback(self._on_parameters)

    def start(self) -> None:
        if self._options.autostart:
            if self.trigger_configure() != _SUCCESS:
                raise EvfiError(self._failure or "could not be configured")
            self.trigger_activate()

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
        try:
            settings = parameters.values(self, Settings)
            with explained():
                settings["history"] = max(Settings(**settings).history, SYNC_HISTORY * bool(self._options.sync_topic))
            # One core is left to DDS and the drivers: the network's threads would spin while they wait for it.
            self._stream = Interpolator(**settings | {"threads": settings["threads"] or default_threads(spare=1)})
        except EvfiError as error:
            self._failure = str(error)
            if not self._options.autostart:
                _log.error("%s", error)
            return _FAILURE
        compile_decoders()
        warm_up(self._stream.painter)
        if not self._stream.pace.rate:
            self.set_parameters([Parameter("factor", value=self._stream.pace.factor)])
        return _SUCCESS

    def on_activate(self, state: LifecycleState) -> Any:
        assert self._stream is not None
        self._stream.discard()
        self._worker = worker = Worker(self._stream, self._options, self._output.publish, self._synced.publish)
        self._report, self._reports_with_problem = Report(worker), 0
        self._inputs = {
            "images": Input(self, "image_raw", IMAGE_TYPES, worker.take, depth=30, reliable=True),
            "events": Input(self, "events", EVENT_TYPES, worker.take, depth=1000, reliable=False),
            "info": Input(self, "camera_info", [CAMERA_INFO], self._on_info, depth=1, reliable=True, latched=True),
        }
        if topic := self._options.sync_topic:
            self._inputs["sync"] = Input(self, topic, None, worker.take_stamp, depth=200, reliable=True)
        # On a steady clock, so that they also run while simulated time stands still.
        steady = Clock(clock_type=ClockType.STEADY_TIME)
        self._steady_timers = [
            self.create_timer(_LOOK_EVERY, self._look_around, clock=steady),
            self.create_timer(1.0, self._diagnose, clock=steady),
            self.create_timer(1.0, memory.trim, clock=steady),
        ]
        _log.info("active: %s and %s in", self._inputs["images"].name, self._inputs["events"].name)
        return _SUCCESS

    def on_deactivate(self, state: LifecycleState) -> Any:
        self.stop()
        return _SUCCESS

    def on_cleanup(self, state: LifecycleState) -> Any:
        self.stop()
        self._stream = None
        return _SUCCESS

    on_shutdown = on_error = on_cleanup

    def _on_info(self, _: str, data: bytes) -> None:
        try:
            self._output.take_info(data)
            self._synced.take_info(data)
        except EvfiError as error:
            if self._worker:
                self._worker.complain(error)

    def _on_parameters(self, changed: list[Any]) -> Any:
        fields = Settings.model_fields
        changes = {p.name: parameters.as_setting(fields[p.name], p.value) for p in changed if p.name in fields}
        try:
            if self._stream:
                self._stream.changed(**changes)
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
        assert self._stream is not None
        update = partial(self._stream.update, **changes)
        if self._worker:
            self._worker.call(update)
        else:
            update()

    def _look_around(self) -> None:
        assert self._stream is not None
        for topic in self._inputs.values():
            topic.follow()
        if self._worker:
            self._worker.draws_preview = self._output.preview_is_wanted
        wanted = self._stream.painter.model.has_confidence and self._output.confidence_is_wanted
        if wanted != self._stream.settings.confidence:
            self._update({"confidence": wanted})

    def _diagnose(self) -> None:
        problems, values = self._report.take({name: topic.problem for name, topic in self._inputs.items()})
        status = DiagnosticStatus(
            level=DiagnosticStatus.WARN if problems else DiagnosticStatus.OK,
            name=f"{self.get_fully_qualified_name()}: stream",
            message="; ".join(problems) or "ok",
            hardware_id=self._inputs["events"].name,
            values=[KeyValue(key=key, value=value) for key, value in values.items()],
        )
        array = DiagnosticArray(status=[status])
        array.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(array)
        self._reports_with_problem = self._reports_with_problem + 1 if problems else 0
        if self._reports_with_problem % 30 == _REPORTS_BEFORE_LOGGING:
            _log.warning("%s", status.message)
