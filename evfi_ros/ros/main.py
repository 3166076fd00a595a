"""Starting a node as a program."""

from __future__ import annotations

import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module, util
from typing import Any

from evfi_launch.dds import profile_variables
from evfi_ros.errors import EvfiError, blame
from evfi_ros.ros import background, memory
from evfi_ros.shipped import CONFIG


def node() -> None:
    _run("evfi_node", lambda: import_module("evfi_ros.ros.node").InterpolatorNode())


def player() -> None:
    _run("evfi_player", lambda: import_module("evfi_ros.ros.player").Player())


class _ToRos(logging.Handler):
    def __init__(self, logger: Any) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy ties each line of code to one severity.
        if record.levelno >= logging.ERROR:
            self._logger.error(self.format(record))
        elif record.levelno >= logging.WARNING:
            self._logger.warning(self.format(record))
        else:
            self._logger.info(self.format(record))


def _run(name: str, create: Callable[[], Any]) -> None:
    if not util.find_spec("rclpy"):
        sys.exit(f"{name}: needs ROS 2; source /opt/ros/<distro>/setup.bash first")
    os.environ.update(profile_variables(os.environ, CONFIG))
    memory.use_one_heap()
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions

    running = None
    try:
        with blame("ROS cannot start"):
            # rclpy's own handlers would shut the context down under the threads that still publish.
            rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        running = create()
        log = logging.getLogger("evfi_ros")
        log.setLevel(logging.INFO)
        log.addHandler(_ToRos(running.get_logger()))
        log.propagate = False
        executor = SingleThreadedExecutor()
        executor.add_node(running)
        running.start()
        # Until here, where kernels may be compiling, Ctrl-C interrupts. From here it ends the loop.
        stop: list[int] = []
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: stop.append(number))
        while not stop and running.is_running():
            _spin_once(executor)
    except EvfiError as error:
        sys.exit(f"{name}: {error}")
    except KeyboardInterrupt:
        pass
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # ros2 launch sends a second one.
        if running is not None:
            running.stop()
        with suppress(Exception):
            rclpy.shutdown()
    background.finish_or_exit()


def _spin_once(executor: Any) -> None:
    try:
        executor.spin_once(timeout_sec=0.1)
    except Exception as error:
        # rclpy raises when a service asks for a lifecycle transition that the present state does not have.
        if type(error).__name__ != "RCLError":
            raise
        logging.getLogger(__name__).warning("%s", error)
