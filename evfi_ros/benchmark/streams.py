"""The whole path, from raw events to finished frames: through Python and through the command line."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

from evfi_ros.benchmark.workload import Case, Row, seconds_each
from evfi_ros.evaluation.baselines import Classical
from evfi_ros.items import Events, Frame
from evfi_ros.recordings.formats import writing
from evfi_ros.stream.interpolator import Interpolator
from evfi_ros.stream.settings import Settings

_WORK = 8e6  # Pixels made in one run, about.


def _intervals(case: Case) -> int:
    return int(np.clip(min(_WORK / (case.size[0] * case.size[1] * case.factor), 400 / case.event_rate), 6, 50))


def changed_settings(settings: Settings) -> dict[str, object]:
    return {name: getattr(settings, name) for name in settings.model_fields_set}


def python(case: Case, settings: Settings) -> list[Row]:
    items = list(case.items(_intervals(case)))
    keyframes = [item for item in items if isinstance(item, Frame)]
    arguments = vars(settings) | {"factor": case.factor}
    painter, latencies = Interpolator(**arguments).painter, list[float]()
    made = (len(keyframes) - 1) * (case.factor - 1)

    def ours() -> None:
        nonlocal made
        stream = Interpolator(painter, **arguments)
        latencies.clear()
        for item in items:
            pushed = time.perf_counter()
            latencies.extend(time.perf_counter() - pushed for frame in stream.process(item) if frame.synthesized)
        stream.flush()
        made = stream.counts["made"]

    def flow() -> None:
        for first, second in pairwise(keyframes):
            classical = Classical(first, second, Events.none())
            for step in range(1, case.factor):
                classical.flow(first.t + (second.t - first.t) * step // case.factor)

    own, peer = seconds_each(ours, flow, budget=3)
    middle, slowest = 1000 * np.percentile(latencies, (50, 99))
    peer_rate = (len(keyframes) - 1) * (case.factor - 1) / peer
    return [
        Row(
            "Python",
            str(case),
            "frames",
            made / own,
            "optical flow",
            peer_rate,
            middle,
            slowest,
            details={"backend": painter.backend},
        )
    ]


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
    intervals = 4 * _intervals(case)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "evfi_ros", "interpolate", "-o", f"{folder}/out.npz", "--force", *flags]
        paths = [save(case, count, folder) for count in (1, intervals)]
        runs = (lambda path=path: subprocess.run([*command, path], check=True, capture_output=True) for path in paths)
        start, whole = seconds_each(*runs)
    rate = intervals * (case.factor - 1) / whole
    return [Row("command line", str(case), "frames", rate, details={"start to first frame, s": round(start, 2)})]
