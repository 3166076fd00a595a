"""Real nodes in processes of their own, and a peer that talks to them over DDS on loopback."""

import array
import os
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from pathlib import Path

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from event_camera_msgs.msg import EventPacket
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image

from evfi_ros import Frame
from evfi_ros.events.messages import EventEncoder
from evfi_ros.recordings.image_messages import decode_image

BEST_EFFORT = QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)
# Tests check what comes out, not how fast, so a busy machine must not shed frames or give up on events.
PATIENT = {"max_latency": 600.0, "event_timeout": 5.0}


def stamp_of(message):
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


def image_message(t, pixels, encoding="mono8", frame_id="optical"):
    message = Image(height=pixels.shape[0], width=pixels.shape[1], encoding=encoding, step=pixels[0].nbytes)
    message.header.frame_id = frame_id
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(t, 10**9)
    message.data = array.array("B", pixels.tobytes())
    return message


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


class Peer:
    def __init__(self, folder):
        self._folder, self._processes = folder, []
        self._context = rclpy.Context()
        rclpy.init(context=self._context)
        self.node = rclpy.create_node("peer", context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._running = True
        self._thread = threading.Thread(target=self._spin)
        self._thread.start()
        self._encoder = EventEncoder("events")
        self._reports = self.collect(DiagnosticArray, "/diagnostics")

    def _spin(self):
        while self._running:
            self._executor.spin_once(0.05)

    def close(self):
        for process in self._processes:
            if process.poll() is None:
                process.send_signal(signal.SIGINT)
        codes = [process.wait(30) for process in self._processes]
        self._running = False
        self._thread.join()
        self._executor.shutdown()
        self.node.destroy_node()
        self._context.shutdown()
        for process, code in zip(self._processes, codes, strict=True):
            assert "Traceback" not in process.log.read_text(), process.log.read_text()
            assert code == process.expected_code, process.log.read_text()

    def run(self, program, *arguments, code=0, **parameters):
        flags = [flag for name, value in parameters.items() for flag in ("-p", f"{name}:={value}")]
        command = [program] if isinstance(program, Path) else [Path(sysconfig.get_path("scripts"), program)]
        command = [sys.executable, *command] if command[0].suffix == ".py" else command
        log = self._folder / f"{len(self._processes)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                [*command, "--ros-args", *arguments, *flags], stdout=file, stderr=file, env=os.environ
            )
        process.log, process.expected_code = log, code
        self._processes.append(process)
        return process

    def collect(self, kind, topic, *, raw=False):
        received = []
        self.node.create_subscription(kind, topic, received.append, 2000, raw=raw)
        return received

    def collect_frames(self, topic="interpolated/image_raw"):
        frames, self.arrivals = [], []

        def take(data):
            self.arrivals.append(time.monotonic())
            frames.append(decode_image(data)[0])

        self.node.create_subscription(Image, topic, take, 2000, raw=True)
        return frames

    def camera(self, *, images=Image, events=EventPacket, image_qos=100, prefix=""):
        """Offer both topics, and wait until the node listens to them."""
        self.images = self.node.create_publisher(images, f"{prefix}image_raw", image_qos)
        self.events = self.node.create_publisher(events, f"{prefix}events", BEST_EFFORT)
        self.infos = self.node.create_publisher(CameraInfo, f"{prefix}camera_info", 10)
        until(lambda: self.images.get_subscription_count() and self.events.get_subscription_count())
        time.sleep(0.7)

    def send(self, items, size=(96, 64), encoding="mono8"):
        for item in items:
            if isinstance(item, Frame):
                self.images.publish(image_message(item.t, np.ascontiguousarray(item.image), encoding))
            else:
                for packet in self._encoder.encode(item, size):
                    self.events.publish(packet)
            time.sleep(0.005)

    def report(self):
        """Return the next diagnostics, as the summary and the values."""
        count = len(self._reports)
        until(lambda: len(self._reports) > count)
        status = self._reports[-1].status[0]
        return status.message, {entry.key: entry.value for entry in status.values}

    def call(self, kind, service, **fields):
        client = self.node.create_client(kind, f"/evfi_node/{service}")
        assert client.wait_for_service(60)
        # Until the server has found the client too, its answer would be lost.
        time.sleep(0.3)
        future = client.call_async(kind.Request(**fields))
        until(future.done)
        return future.result()

    def set(self, name, value):
        return self.call(
            SetParameters, "set_parameters", parameters=[Parameter(name, value=value).to_parameter_msg()]
        ).results[0]

    def state(self):
        return self.call(GetState, "get_state").current_state.label

    def transition(self, name):
        return self.call(ChangeState, "change_state", transition=Transition(label=name)).success
