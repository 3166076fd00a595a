"""The stream on a GPU, and the host's share of that, which can be timed without one."""

from __future__ import annotations

import time
from collections import deque
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np

from evfi_ros.benchmark.streams import StreamRun
from evfi_ros.benchmark.workload import Case, Row, seconds_each
from evfi_ros.engines.backends import EngineSpec, Route
from evfi_ros.engines.base import ESTIMATED_PREFIX, RESULTS, Feed, Shared
from evfi_ros.engines.device import Device, Work
from evfi_ros.engines.device_engine import DeviceEngine
from evfi_ros.engines.pictures import MEAN, pixels_name
from evfi_ros.items import Array
from evfi_ros.stream.settings import Settings

_INTERVALS = 50
_VIOLENT = 100.0  # Working pixels of motion and of bend.


class _IdleDevice(Device):
    """Takes no time, and counts the bytes that it is asked to move."""

    def __init__(self) -> None:
        self.uploaded = self.downloaded = 0

    def active(self) -> AbstractContextManager[object]:
        return nullcontext()

    def allocate(self, size: int) -> range:
        return range(size)

    def pin(self, size: int) -> Array:
        return np.zeros(size, np.uint8)

    def upload(self, target: range, source: Array) -> None:
        self.uploaded += len(source)

    def download(self, target: Array, source: range) -> None:
        self.downloaded += len(target)

    def copy(self, target: range, source: range) -> None:
        """That is the device's work alone."""

    def record(self, work: Work) -> Work:
        return work

    def wait(self) -> None:
        """Nothing is ever left to do."""


class _IdleEngine(DeviceEngine):
    """The GPU path with no network behind it. Every estimate gives this `motion`, which decides how many are made."""

    description = "an idle device"

    def __init__(self, spec: EngineSpec, device: _IdleDevice, motion: float) -> None:
        super().__init__(device, probe := spec.probe, spec.cpu_threads)
        self._motion = motion
        self.place(pixels_name("image"), self.pictures.bytes_shape, 1)
        self.place(MEAN, (1, 1, 1, 1))
        for name in RESULTS["estimate"] if probe.instant else ():
            self.place(ESTIMATED_PREFIX + name, probe.frame[name].shape)
        self.record({stage: [lambda: None] for stage in ("share", *RESULTS)}, probe)

    def run(self, stage: str, shared: Shared, feed: Feed) -> Feed:
        results = super().run(stage, shared, feed)
        results["field"].fill(self._motion)
        return results


def _whole(run: StreamRun) -> None:
    """Go through it as a recording, in which intervals are made side by side."""
    deque(run.stream().run(run.items), 0)


def _on_gpu(case: Case, settings: Settings) -> Row:
    run = StreamRun(case, settings, _INTERVALS)
    row, engines = Row("on the GPU", str(case), "frames", None), run.renderer.engines
    if engines.route.needs_gpu:
        (seconds,) = seconds_each(partial(_whole, run), budget=3)
        run()
    if not engines.route.needs_gpu:  # Which is also so after a fallback.
        row.details["not measured"] = "no backend runs on a GPU here"
        return row
    row.throughput, row.details["backend"] = len(run.latencies) / seconds, engines.description
    row.latency_ms, row.latency_p99_ms = 1000 * np.percentile(run.latencies, (50, 99))
    return row


def _host_share(case: Case, settings: Settings, name: str, motion: float) -> Row:
    run, device = StreamRun(case, settings.model_copy(update={"confidence": False}), _INTERVALS), _IdleDevice()
    run.renderer.engines.use(Route("idle", "idle", lambda spec: _IdleEngine(spec, device, motion)))
    run()
    (seconds,) = seconds_each(partial(_whole, run), budget=3)
    device.uploaded, device.downloaded, started = 0, 0, time.process_time()
    _whole(run)
    totals = {
        "ms an interval": 1000 * seconds,
        "ms of CPU time": 1000 * (time.process_time() - started),
        "MB to the device": device.uploaded / 1e6,
        "MB back": device.downloaded / 1e6,
    }
    details: dict[str, float | str] = {key: round(total / _INTERVALS, 1) for key, total in totals.items()}
    return Row(f"host's share, {name}", str(case), "frames", len(run.latencies) / seconds, details=details)


def gpu(case: Case, settings: Settings) -> list[Row]:
    """From host memory to host memory. The host's share leaves out only the device and the calls to its driver."""
    shares = (_host_share(case, settings, *kind) for kind in (("steady motion", 0.0), ("violent motion", _VIOLENT)))
    return [_on_gpu(case, settings), *shares]
