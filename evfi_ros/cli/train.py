"""`evfi train`."""

import math
import os
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from evfi_ros.cli.common import EVERYTHING, Output, SelectionFlags
from evfi_ros.errors import EvfiError, blame, explained, require
from evfi_ros.files import parse_yaml
from evfi_ros.recordings.folders import FrameFolder
from evfi_ros.shipped import MODELS as SHIPPED
from evfi_ros.stream.models import MODELS
from evfi_ros.stream.settings import Settings
from evfi_ros.training.recipe import load_recipe

_SHIPPED = ("realtime", "evfia")


def train(
    recordings: list[Path] | None = None,
    /,
    *,
    recipe: str | None = None,
    start: Annotated[str | None, Parameter(name="--from")] = None,
    output: Output | None = None,
    validate: list[Path] | None = None,
    changes: Annotated[list[str] | None, Parameter(name="--set")] = None,
    minutes: float = math.inf,
    workers: int | None = None,
    calibration: str | None = None,
    event_camera: str | None = None,
    frame_camera: str | None = None,
    selection: SelectionFlags = EVERYTHING,
) -> None:
    """Train or fine-tune a network. Run the same command again to resume; run it under torchrun to scale.

    Args:
        recordings: Recordings, or folders of them. Default: generated scenes.
        recipe: A shipped recipe's name, or a YAML file. Default: realtime, or finetune with --from.
        start: Weights to start from: a file, or realtime or evfia for the shipped ones.
        output: The run's folder. Default: runs/RECIPE.
        validate: Recordings to validate on. Default: the last fifth of each, which is then not trained on.
        changes: A recipe's value to change, as name=value. May be repeated.
        minutes: Save and stop after this long.
        workers: Processes that make examples. Default: none on two cores, else all but two of them.
        calibration: For recordings whose sensors are not aligned.
        event_camera: Which camera of the calibration, such as cam1.
        frame_camera: Likewise for the frames.
    """
    require("torch", "train", "training")
    from evfi_ros.training import loop, recorded
    from evfi_ros.training.batches import Source
    from evfi_ros.training.generated import GeneratedScenes

    name = recipe or ("finetune" if start else "realtime")
    plan = load_recipe(name, dict(map(_change, changes or [])))
    if plan.model == "deblur" and (recordings or validate):
        raise EvfiError("deblur learns from a sharp truth, which only generated scenes have: name no recordings")
    folder = output or Path("runs", Path(name).stem)
    weights = None if start is None else SHIPPED / f"{start}.safetensors" if start in _SHIPPED else Path(start)
    network, context = loop.first_weights(plan, weights), MODELS[plan.model].context
    with explained():
        settings = Settings(calibration=calibration, event_camera=event_camera, frame_camera=frame_camera)

    def sequences(paths: list[Path]) -> list[FrameFolder]:
        return recorded.open_sequences(paths, selection, settings, folder / "unpacked" / os.environ.get("RANK", "0"))

    sources: list[Source] = [GeneratedScenes(plan), GeneratedScenes(plan, split=1)]
    if recordings:
        parts = (
            [recorded.whole(sequences(recordings))]
            if validate
            else recorded.hold_out(sequences(recordings), plan, context)
        )
        sources[: len(parts)] = (recorded.RecordedClips(part, plan, context) for part in parts)
    if validate:
        sources[1] = recorded.RecordedClips(recorded.whole(sequences(validate)), plan, context)
    if workers is None:
        workers = max(len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 2, 0)
    result = loop.train(plan, network, (sources[0], sources[1]), folder, workers=workers, minutes=minutes)
    for line in result:
        print(line)


def _change(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    with blame(f"--set {text}"):
        if not equals:
            raise EvfiError("must be name=value")
        return name.strip(), parse_yaml(value)
