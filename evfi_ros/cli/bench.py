"""`evfi bench`."""

import importlib
import importlib.util
import json
import multiprocessing
import os
import platform
import resource
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

from evfi_ros.benchmark.workload import Case, Row
from evfi_ros.cli.common import DEFAULTS, Colour, Switch, flags_without, messages, print_table, with_progress
from evfi_ros.errors import EvfiError, blame
from evfi_ros.files import atomic, protect_inputs
from evfi_ros.recordings.bag_storage import bag_files
from evfi_ros.stream.settings import Settings, parse_size

Stage = Literal["decoding", "voxels", "python", "cli", "node", "scaling", "gpu", "evfia", "cbmnet", "cbmnet_large"]
_Job = tuple[str, tuple[Any, ...]]
_FUNCTIONS = {
    "voxels": "benchmark.stages:voxels",
    "python": "benchmark.streams:python",
    "cli": "benchmark.streams:command_line",
    "scaling": "benchmark.streams:scaling",
    "gpu": "benchmark.gpu:gpu",
    "node": "ros.benchmark:over_dds",
}
_SIZES = ((240, 180), (346, 260), (640, 480), (1280, 720))


def bench(
    *stages: Stage,
    size: str = "346x260",
    colour: Colour = False,
    event_rate: Annotated[float, Parameter(validator=validators.Number(gte=0.01, lte=200))] = 1.0,
    sweep: Switch = False,
    bag: Path | None = None,
    json_file: Annotated[Path | None, Parameter(name="--json")] = None,
    force: Switch = False,
    settings: Annotated[Settings, flags_without("rate", "history")] = DEFAULTS,
) -> None:
    """Measure what this machine can hold, each path beside its best peer.

    Args:
        stages: Default: voxels, python, cli and, where ROS 2 is sourced, node; with --bag, also decoding.
            gpu times the stream on a GPU, and the host's share of that, which needs none.
        size: Of the pictures.
        colour: Colour pictures.
        event_rate: Millions of events a second.
        sweep: Also vary the size, the colour, the event rate and the factor, one at a time.
        bag: A bag of EVT3 packets to decode.
        json_file: Also write the rows to this file.
        force: Replace that file if it exists.
    """
    usual: list[Stage] = ["voxels", "python", "cli"]
    chosen = stages or ["decoding"] * bool(bag) + usual + ["node"] * bool(importlib.util.find_spec("rclpy"))
    case = Case(parse_size(size), colour, event_rate, max(settings.factor or 4, 2))
    jobs = list(_jobs(list(chosen), list(dict.fromkeys(_swept(case) if sweep else [case])), bag, settings))
    if json_file and bag:
        protect_inputs(json_file, bag_files(bag))
    with atomic(json_file, force=force) if json_file else nullcontext() as draft:
        rows = [row for job in with_progress(jobs, "timing", len(jobs)) for row in _in_own_process(job)]
        _print(rows)
        if draft:
            machine = {"platform": platform.platform(), "cores": len(os.sched_getaffinity(0))}
            with blame(json_file):
                draft.write_text(
                    json.dumps(machine | {"rows": [asdict(row) | {"ratio": row.ratio} for row in rows]}, indent=2)
                )


def _swept(case: Case) -> Iterator[Case]:
    yield from (replace(case, size=size, colour=colour) for size in _SIZES for colour in (False, True))
    yield from (replace(case, event_rate=rate) for rate in (0.1, 10, 100))
    yield from (replace(case, factor=factor) for factor in (2, 8, 16))


def _jobs(stages: list[str], cases: list[Case], bag: Path | None, settings: Settings) -> Iterator[_Job]:
    for stage in stages:
        if stage == "decoding":
            if bag is None:
                raise EvfiError("timing the decoder needs real packets: pass --bag")
            yield "benchmark.stages:decoding", (bag,)
        elif stage in _FUNCTIONS:
            yield from ((_FUNCTIONS[stage], (case,) if stage == "voxels" else (case, settings)) for case in cases)
        else:
            sizes = dict.fromkeys(case.size for case in cases)
            yield from (("benchmark.stages:network", (stage, Case(size), settings)) for size in sizes)


def _run(job: _Job) -> list[Row]:
    module, _, function = job[0].partition(":")
    with blame(function):
        rows: list[Row] = getattr(importlib.import_module(f"evfi_ros.{module}"), function)(*job[1])
    peak = (
        resource.getrusage(resource.RUSAGE_CHILDREN if function == "command_line" else resource.RUSAGE_SELF).ru_maxrss
        / 1024
    )
    return [replace(row, peak_megabytes=row.peak_megabytes or peak) for row in rows]


def _in_own_process(job: _Job) -> list[Row]:
    """So that the peak memory is this job's, and no thread of another is still spinning."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_run, job).result()
        except EvfiError as error:
            messages.print(f"not measured: {error}")
            return []


def _print(rows: list[Row]) -> None:
    def figure(value: float | None) -> str:
        return "" if value is None else f"{value:.3g}" if value < 100 else f"{value:.0f}"

    def cells(row: Row) -> list[str]:
        figures = row.peer_throughput, row.ratio, row.latency_ms, row.latency_p99_ms, row.peak_megabytes
        ours = figure(row.throughput) or "not measured"
        return [row.path, row.case, f"{row.unit}/s", row.peer or "", ours, *map(figure, figures)]

    if not rows:
        raise EvfiError("nothing could be measured")
    print_table(
        ["path", "case", "unit", "peer", "ours", "peer's", "ratio", "ms", "p99 ms", "peak MB"],
        map(cells, rows),
        text_columns=4,
    )
    for row in rows:
        if row.details:
            print(f"{row.path}, {row.case}: " + "; ".join(f"{name}: {value}" for name, value in row.details.items()))
