"""`evfi eval --task tracking`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evfi_ros.cli.common import print_table, with_one_white, with_progress
from evfi_ros.errors import EvfiError
from evfi_ros.evaluation import tracking
from evfi_ros.recordings.base import Selection
from evfi_ros.recordings.formats import open_recording
from evfi_ros.stream.interpolator import Interpolator
from evfi_ros.stream.settings import Settings

_SIMULATED_SKIP, _RECORDED_SKIP = 9, 3
_COLUMNS = {"survival_s": "survival, s", "error_px": "error, px", "controller_error_px": "controller's error, px"}


def track(paths: list[Path], skip: int | None, settings: Settings, selection: Selection, *, as_json: bool) -> None:
    skip = skip or (_RECORDED_SKIP if paths else _SIMULATED_SKIP)
    if not paths and (settings.crop or settings.resize or settings.scale < 1):
        raise EvfiError("the simulated scenes are tracked whole: leave out --crop, --scale and --resize")

    def streams(settings: Settings) -> dict[str, Interpolator]:
        arguments = vars(settings) | {"factor": 1}
        first = Interpolator(**arguments)
        if not first.renderer.model.can_predict or first.renderer.weights.is_onnx:
            return {settings.mode: first}
        return {mode: Interpolator(**arguments | {"mode": mode}) for mode in ("interpolate", "predict")}

    def score(name: str) -> dict[str, Any]:
        if paths:
            recording = open_recording(name, selection)
            scores = tracking.score_recording(recording, skip + 1, streams(with_one_white(settings, recording)))
        else:
            scores = tracking.score_scene(name, skip + 1, streams(settings))
        return {"tracks": scores.tracks, "scores": scores.report()}

    names = list(map(str, paths or tracking.SCENES))
    results = {name: score(name) for name in with_progress(names, "tracking", len(names))}
    sequences = {name: result for name, result in results.items() if result["tracks"]}
    cause = f"nothing could be tracked: that takes {2 * skip + 3} frames, and corners to follow"
    failed = {name: f"{name}: {cause}" for name in names if name not in sequences}
    if not sequences:
        raise EvfiError(next(iter(failed.values())))
    if as_json:
        print(json.dumps({"task": "tracking", "skip": skip, "sequences": sequences, "failed": failed}, indent=2))
        return
    print_table(["recording" if paths else "scene", "frames", *_COLUMNS.values()], _rows(sequences), text_columns=2)
    for reason in failed.values():
        print(f"not scored: {reason}")


def _rows(sequences: dict[str, Any]) -> Iterator[list[str]]:
    for name, sequence in sequences.items():
        for index, (source, scores) in enumerate(sequence["scores"].items()):
            figures = ["-" if scores[key] is None else f"{scores[key]:.2f}" for key in _COLUMNS]
            yield [f"{Path(name).name} ({sequence['tracks']} tracks)" if index == 0 else "", source, *figures]
