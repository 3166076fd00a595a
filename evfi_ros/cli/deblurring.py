"""`evfi eval --task deblur`."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from evfi_ros.cli.common import print_table, with_one_white, with_progress
from evfi_ros.errors import EvfiError
from evfi_ros.evaluation import deblurring
from evfi_ros.output_folders import atomic_folder
from evfi_ros.recordings.base import Selection
from evfi_ros.recordings.formats import open_recording
from evfi_ros.stream.interpolator import Interpolator
from evfi_ros.stream.offset_search import prepare
from evfi_ros.stream.settings import Settings

_SIMULATED = {
    "keyframes_psnr": ("PSNR at keyframes", ".2f"),
    "between_psnr": ("between", ".2f"),
    "keyframes_tags": ("tags at keyframes", ".0%"),
    "between_tags": ("between", ".0%"),
}
_RECORDED = {"matches": ("ORB matches between keyframes", ".1f")}


def score_deblurring(
    paths: list[Path], settings: Settings, selection: Selection, pictures: Path | None, *, as_json: bool, force: bool
) -> None:
    if not paths and (settings.crop or settings.resize or settings.scale < 1):
        raise EvfiError("the simulated cameras are scored whole: leave out --crop, --scale and --resize")
    renderer = Interpolator(**vars(settings)).renderer

    def stream(given: Settings = settings, **changes: Any) -> Interpolator:
        return Interpolator(renderer, **vars(given) | changes)

    def score(number: int, name: str) -> deblurring.Scores:
        with ExitStack() as stack:
            place = pictures and pictures / f"{number:02}_{Path(name).stem.partition(',')[0]}"
            folder = place and stack.enter_context(atomic_folder(place, force=force))
            if not paths:
                return deblurring.score_camera(name, stream, folder)
            recording = open_recording(name, selection)
            prepare(own := stream(with_one_white(settings, recording), deblur=True, factor=1), recording)
            if not (scores := deblurring.score_recording(recording, own, folder)):
                raise EvfiError(f"{name}: nothing could be scored: it has too few frames")
            return scores

    names = list(map(str, paths or deblurring.CAMERAS))
    results = {name: score(number, name) for number, name in with_progress(enumerate(names), "scoring", len(names))}
    if as_json:
        sequences = {name: {"scores": scores} for name, scores in results.items()}
        print(json.dumps({"task": "deblur", "mode": settings.mode, "sequences": sequences}, indent=2))
        return
    columns = _RECORDED if paths else _SIMULATED

    def rows() -> Iterator[list[str]]:
        for name, scores in results.items():
            for index, (source, figures) in enumerate(scores.items()):
                shown = [format(figures[key], style) if key in figures else "-" for key, (_, style) in columns.items()]
                yield [Path(name).name * (index == 0), source, *shown]

    print_table(
        ["recording" if paths else "camera", "frames", *(x for x, _ in columns.values())], rows(), text_columns=2
    )
