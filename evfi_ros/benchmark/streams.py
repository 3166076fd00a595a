"""The whole path, from raw events to finished frames: through Python and through the command line."""

from __future__ import annotations

import resource
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from evfi_ros.benchmark.workload import RENDERED_INTERVALS, Case, Row, seconds_each
from evfi_ros.evaluation.baselines import Classical
from evfi_ros.items import Events, Frame, Item
from evfi_ros.recordings.formats import writing
from evfi_ros.stream.interpolator import Interpolator
from evfi_ros.stream.settings import Settings

_WORK = 4e7  # Pixels put out in one run, about.


def _intervals(case: Case) -> int:
    return int(np.clip(min(_WORK / (case.size[0] * case.size[1] * case.factor), 400 / case.event_rate), 6, 100))


def changed_settings(settings: Settings) -> dict[str, object]:
    return {name: getattr(settings, name) for name in settings.model_fields_set}


class StreamRun:
    """Pushes a case's items through a new stream at each call, with one engine."""

    def __init__(self, case: Case, settings: Settings, intervals: int | None = None) -> None:
        self.items = list(case.items(intervals or _intervals(case)))
        self._arguments = vars(settings) | {"factor": case.factor}
        self.renderer = Interpolator(**self._arguments).renderer
        self.latencies: list[float] = []  # One for each frame that the last call made.

    def stream(self) -> Interpolator:
        return Interpolator(self.renderer, **self._arguments)

    def __call__(self) -> None:
        stream, self.latencies = self.stream(), []
        for item in self.items:
            pushed = time.perf_counter()
            self.latencies += (time.perf_counter() - pushed for frame in stream.process(item) if frame.synthesized)
        pushed = time.perf_counter()
        self.latencies += (time.perf_counter() - pushed for frame in stream.flush() if frame.synthesized)


def _flow_frames(items: Iterable[Item], factor: int) -> Iterator[Frame]:
    for first, second in pairwise(item for item in items if isinstance(item, Frame)):
        classical = Classical(first, second, Events.none())
        for t in (first.t + (second.t - first.t) * step // factor for step in range(1, factor)):
            yield Frame(t, classical.flow(t), synthesized=True)


def _squared_error(frames: Iterable[Frame], case: Case) -> float:
    made = (frame for frame in frames if frame.synthesized)
    return float(np.mean([cv2.norm(frame.image, case.truth(frame.t).image, cv2.NORM_L2SQR) for frame in made]))


def python(case: Case, settings: Settings) -> list[Row]:
    ours, frames = StreamRun(case, settings), _intervals(case) * (case.factor - 1)
    own, peer = seconds_each(ours, lambda: deque(_flow_frames(ours.items, case.factor), 0), budget=6)
    middle, slowest = 1000 * np.percentile(ours.latencies, (50, 99))
    row = Row("Python", str(case), "frames", len(ours.latencies) / own, "optical flow", frames / peer, middle, slowest)
    row.details["backend"] = ours.renderer.engines.description
    if not (settings.crop or settings.resize or settings.scale < 1):
        start = list(case.items(RENDERED_INTERVALS))
        errors = [_squared_error(x, case) for x in (ours.stream().run(start), _flow_frames(start, case.factor))]
        row.details["squared error, as a share of the peer's"] = round(errors[0] / errors[1], 2)
    return [row]


def scaling(case: Case, settings: Settings) -> list[Row]:
    """Time ten times the length, the events and the pixels. A ratio of 1 means ten times the time."""
    usual, intervals = StreamRun(case, settings), _intervals(case)
    peaks = []
    for length in (intervals, 10 * intervals):
        deque(usual.stream().run(case.items(length)), 0)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    larger = replace(case, size=(round(case.size[0] * 10**0.5), round(case.size[1] * 10**0.5)))
    tenfold = {
        "length": (case, 10 * intervals),
        "events": (replace(case, event_rate=10 * case.event_rate), intervals),
        "pixels": (larger, intervals),
    }
    rows = []
    for name, (big, length) in tenfold.items():
        own, peer = seconds_each(StreamRun(big, settings, length), usual)
        rows.append(Row(f"10 times the {name}", str(case), "usual runs", 10 / own, "usual run", 1 / peer))
        rows[-1].details["times as long"] = round(own / peer, 1)
    rows[0].peak_megabytes, rows[0].details["peak MB of the usual run"] = peaks[1], round(peaks[0])
    return rows


def save(case: Case, intervals: int, folder: str) -> Path:
    with writing(path := Path(folder, f"{intervals}.npz"), "npz", force=True) as write:
        for item in case.items(intervals):
            write(item)
    return path


def command_line(case: Case, settings: Settings) -> list[Row]:
    """Time whole runs of `evfi interpolate`. The shortest recording gives the time to the first frame."""
    flags = [
        f"--{name.replace('_', '-')}={value}"
        for name, value in (changed_settings(settings) | {"factor": case.factor}).items()
    ]
    intervals = 2 * _intervals(case)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "evfi_ros", "interpolate", "-o", f"{folder}/out.npz", "--force", *flags]
        paths = [save(case, count, folder) for count in (1, intervals)]
        runs = (lambda path=path: subprocess.run([*command, path], check=True, capture_output=True) for path in paths)
        start, whole = seconds_each(*runs)
    rate = intervals * (case.factor - 1) / whole
    return [Row("command line", str(case), "frames", rate, details={"start to first frame, s": round(start, 2)})]
