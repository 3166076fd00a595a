"""The node over DDS: a player publishes a case in real time, and this process listens."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import Image

from evfi_ros.benchmark.streams import StreamRun, changed_settings, save
from evfi_ros.benchmark.workload import KEYFRAME_RATE, Case, Row
from evfi_ros.errors import EvfiError
from evfi_ros.stream.settings import Settings

_SECONDS = 8
_PATIENCE = 120


def _start(program: str, **parameters: object) -> subprocess.Popen[bytes]:
    flags = [flag for name, value in parameters.items() for flag in ("-p", f"{name}:='{value}'")]
    code = f"from evfi_ros.ros.main import {program}; {program}()"
    return subprocess.Popen([sys.executable, "-c", code, "--ros-args", "--log-level", "error", *flags])


def _cpu_seconds(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)  # Linux's clock of a process's CPU time.


def _peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def _cpu_through_python(case: Case, settings: Settings) -> float:
    """Return the CPU seconds for each output frame of the same stream."""
    intervals = _SECONDS * KEYFRAME_RATE
    run = StreamRun(case, settings, intervals)
    run()
    started = time.process_time()
    run()
    return (time.process_time() - started) / (intervals * case.factor)


def over_dds(case: Case, settings: Settings) -> list[Row]:
    os.environ.update(ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_DOMAIN_ID=str(100 + os.getpid() % 2))
    rclpy.init()
    listener, arrivals, reports, cpu = (
        rclpy.create_node("evfi_bench"),
        list[float](),
        list[dict[str, str]](),
        list[float](),
    )

    def take_frame(_: bytes) -> None:
        arrivals.append(time.monotonic())
        cpu.append(_cpu_seconds(node.pid))

    listener.create_subscription(Image, "interpolated/image_raw", take_frame, 1000, raw=True)
    listener.create_subscription(
        DiagnosticArray, "/diagnostics", lambda m: reports.append({x.key: x.value for x in m.status[0].values}), 10
    )
    with tempfile.TemporaryDirectory() as folder:
        recording = save(case, _SECONDS * KEYFRAME_RATE, folder)
        node = _start("node", **changed_settings(settings) | {"factor": case.factor})
        processes, deadline = [node], time.monotonic() + _PATIENCE
        try:
            while all(process.poll() is None for process in processes) and time.monotonic() < deadline:
                rclpy.spin_once(listener, timeout_sec=0.1)
                if reports and len(processes) == 1:  # Only now is it certain that this process hears the node.
                    processes.append(_start("player", recording=recording))
        finally:
            running = [process for process in processes if process.poll() is None]
            peak = max((_peak_megabytes(process.pid) for process in running if process is node), default=None)
            for process in running:
                process.send_signal(signal.SIGINT)
                process.wait()
    busy = [report for report in reports if report["latency_ms"] != "nan"][1:]
    if not busy:
        raise EvfiError("the node published nothing; its own messages are above")
    steady = slice(len(arrivals) // 4, -2 * case.factor)
    gaps, cpu_each = np.diff(arrivals[steady]), float(np.diff(cpu[steady]).mean())
    details: dict[str, float | str] = {
        "frames out": len(arrivals),
        "shed": int(reports[-1]["shed_frames"]),
        "CPU ms a frame": round(1000 * cpu_each, 2),
        "of which added to Python's": round(1000 * (cpu_each - _cpu_through_python(case, settings)), 2),
        "longest gap, ms": round(1000 * float(gaps.max()), 1),
        "latency p95, ms": round(float(np.median([float(report["latency_p95_ms"]) for report in busy])), 1),
    }
    middle, slowest = (
        float(np.median([float(report[key]) for report in busy])) for key in ("latency_ms", "latency_p99_ms")
    )
    return [
        Row(
            "node",
            str(case),
            "frames",
            1 / gaps.mean(),
            "real time",
            KEYFRAME_RATE * case.factor,
            middle,
            slowest,
            peak,
            details,
        )
    ]
