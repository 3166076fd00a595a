"""`evfi eval`."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

from evfi_ros.cli.common import (
    DEFAULTS,
    EVERYTHING,
    SelectionFlags,
    Switch,
    flags_without,
    print_table,
    with_one_white,
    with_progress,
)
from evfi_ros.cli.deblurring import score_deblurring
from evfi_ros.cli.track import track
from evfi_ros.errors import EvfiError, require
from evfi_ros.evaluation.skip_protocol import Scores
from evfi_ros.evaluation.skip_protocol import evaluate as evaluate_recording
from evfi_ros.output_folders import atomic_folder
from evfi_ros.recordings.formats import find_recordings, open_recording
from evfi_ros.stream.interpolator import Interpolator
from evfi_ros.stream.settings import Settings

Outcome = tuple[Scores, list[str]] | str  # Scores and notes, or why there are none.
_COLUMNS = {"psnr": "PSNR", "ssim": "SSIM", "middle_psnr": "middle PSNR", "middle_ssim": "middle SSIM"}


def evaluate(
    recordings: list[Path] | None = None,
    /,
    *,
    task: Literal["quality", "tracking", "deblur"] = "quality",
    skip: Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=127))] = None,
    as_json: Annotated[bool, Parameter(name="--json", negative=())] = False,
    pictures: Path | None = None,
    force: Switch = False,
    settings: Annotated[Settings, flags_without("factor", "rate", "confidence", "history", "deblur")] = DEFAULTS,
    selection: SelectionFlags = EVERYTHING,
) -> None:
    """Hide frames, rebuild them, and score them beside the classical methods.

    Under torchrun, the processes share the recordings out.

    Args:
        recordings: Recordings, or folders of them. Default for tracking and deblur: simulated scenes.
        task: quality scores the pictures; tracking runs a feature tracker on them, in both modes; deblur scores
            restored frames against a sharp truth, or on a recording by feature matches.
        skip: Frames hidden between keyframes. Default: 1; for tracking 3, or 9 of a simulated 200 Hz.
            With --mode predict, quality makes each frame from the two before it.
        as_json: Print only JSON.
        pictures: A folder for side-by-side pictures with error maps.
        force: Replace a recording's pictures if they exist.
    """
    paths = list(dict.fromkeys(found for given in recordings or () for found in find_recordings(given, selection)))
    if task == "deblur":
        if skip:
            raise EvfiError("--task deblur hides no frames: leave out --skip")
        score_deblurring(paths, settings, selection, pictures, as_json=as_json, force=force)
        return
    if task == "tracking":
        if pictures:
            raise EvfiError("--pictures is for --task quality or deblur")
        track(paths, skip, settings, selection, as_json=as_json)
        return
    if not paths:
        raise EvfiError("name a recording to score, or pass --task tracking for simulated scenes")
    skip = skip or 1
    rank, world = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if world > 1:
        _take_own_gpu(int(os.environ.get("LOCAL_RANK", 0)))
    settings = settings.model_copy(update={"factor": 1})
    first = Interpolator(**vars(settings))

    def score(path: Path) -> Outcome:
        try:
            with ExitStack() as stack:
                folder = pictures and stack.enter_context(
                    atomic_folder(pictures / f"{paths.index(path):02}_{path.stem}", force=force)
                )
                recording = open_recording(path, selection)
                stream = Interpolator(first.renderer, **vars(with_one_white(settings, recording)))
                scores = evaluate_recording(stream, recording, skip, folder)
                return scores, [*recording.notes, *stream.judge.problems()]
        except EvfiError as error:
            return str(error)

    own = paths[rank::world]
    outcomes = {path: score(path) for path in with_progress(own, "scoring", len(own))}
    outcomes = _gather(outcomes) if world > 1 else outcomes
    if rank == 0:
        header = {"model": first.renderer.weights.label.model, "mode": settings.mode, "skip": skip}
        report = header | _report({str(path): outcomes[path] for path in paths})
        if as_json:
            print(json.dumps(report, indent=2))
        else:
            _print(report)


def _take_own_gpu(local_rank: int) -> None:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    os.environ["CUDA_VISIBLE_DEVICES"] = (
        visible.split(",")[local_rank % (visible.count(",") + 1)] if visible else str(local_rank)
    )


def _gather(outcomes: dict[Path, Outcome]) -> dict[Path, Outcome]:
    distributed = require("torch.distributed", "torch", "torchrun")
    distributed.init_process_group("gloo")
    parts: list[dict[Path, Outcome]] = [{}] * distributed.get_world_size()
    distributed.all_gather_object(parts, outcomes)
    distributed.destroy_process_group()
    return {path: outcome for part in parts for path, outcome in part.items()}


def _report(outcomes: dict[str, Outcome]) -> dict[str, Any]:
    overall, sequences, failed = Scores(), {}, {}
    for name, outcome in outcomes.items():
        if isinstance(outcome, str):
            failed[name] = outcome
        else:
            overall.add(outcome[0])
            sequences[name] = outcome[0].report() | {"notes": outcome[1]}
    if not sequences:
        raise EvfiError(next(iter(failed.values())))
    return {"sequences": sequences, "overall": overall.report(), "failed": failed}


def _print(report: dict[str, Any]) -> None:
    sequences = report["sequences"]

    def rows() -> Iterator[list[str]]:
        for name, sequence in (sequences | ({"overall": report["overall"]} if len(sequences) > 1 else {})).items():
            for index, (method, scores) in enumerate(sequence["scores"].items()):
                figures = [f"{scores[key]:.{2 if 'psnr' in key else 4}f}" if key in scores else "-" for key in _COLUMNS]
                yield [f"{Path(name).name} ({sequence['frames']} frames)" if index == 0 else "", method, *figures]

    print_table(["recording", "method", *_COLUMNS.values()], rows(), text_columns=2)
    for name, sequence in sequences.items():
        for reason, count in sequence["skipped"].items():
            print(f"not scored: {count} frames of {name}: {reason}")
    for reason in report["failed"].values():
        print(f"not scored: {reason}")
