"""`evfi demo`."""

import itertools
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from statistics import mean
from typing import Annotated

from evfi_ros.cli.common import (
    DEFAULTS,
    EVERYTHING,
    Output,
    SelectionFlags,
    Switch,
    flags_without,
    messages,
    print_table,
    with_one_white,
    with_progress,
)
from evfi_ros.errors import EvfiError
from evfi_ros.evaluation.comparison import Scoreboard, compared
from evfi_ros.items import SECOND, Frame, Item
from evfi_ros.recordings.base import Selection, cut
from evfi_ros.recordings.formats import open_recording, output_format, writing
from evfi_ros.simulation.gallery import EXPOSURE, PERIOD, RATE, gallery
from evfi_ros.stream.interpolator import Interpolator
from evfi_ros.stream.offset_search import prepare
from evfi_ros.stream.settings import Settings

_SLOW_MOTION = 4
_Flags = Annotated[Settings, flags_without("confidence", "history", "deblur")]


def _free_name() -> Path:
    names = (Path(f"evfi_demo{f'_{number}' * (number > 1)}.mp4") for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def demo(
    recording: Path | None = None,
    /,
    *,
    output: Output | None = None,
    deblur: bool = True,
    force: Switch = False,
    settings: _Flags = DEFAULTS,
    selection: SelectionFlags = EVERYTHING,
) -> None:
    """Write a video of the camera, optical flow and evfi_ros, with the AprilTags that are found in each.

    It shows 2 seconds, unless --duration says otherwise, at a quarter of the speed. It needs no ROS or GPU.

    Args:
        recording: Default: a simulated camera, shown beside the truth.
        output: Default: evfi_demo.mp4 in this folder, with a number if that exists.
        deblur: Take motion blur and rolling-shutter skew out of evfi_ros's frames.
        force: Replace the output if it exists.
    """
    output, part = output or _free_name(), selection.model_copy(update={"duration": selection.duration or PERIOD})
    source = open_recording(recording, part) if recording else None
    # Flow's deconvolution needs the exact exposure, so the simulated camera states it to both.
    told = {} if source else {"exposure": settings.exposure or EXPOSURE}
    stream = Interpolator(**vars(with_one_white(settings, source) if source else settings) | told | {"deblur": deblur})
    with writing(output, output_format(output, None, None), force=force, source=source) as write:
        if source:
            prepare(stream, source)
        items, board = (
            (with_progress(source, source.path.name, source), Scoreboard()) if source else _film(stream, part)
        )
        start = None
        for frames in compared(stream, items):
            t = frames["evfi_ros"].t
            start = t if start is None else start
            write(Frame((t - start) * _SLOW_MOTION, board.add(frames)))
        if start is None:
            raise EvfiError(f"{recording or 'the scene'}: has no frames in that part; choose --start and --duration")
    _report(board)
    print(f"wrote {output}: {(t - start) / SECOND:.1f} s, slowed down {_SLOW_MOTION} times")
    if source and not selection.duration:
        messages.print("--start and --duration choose another part")


def _film(stream: Interpolator, part: Selection) -> tuple[Iterator[Item], Scoreboard]:
    if given := part.model_dump(exclude={"start", "duration"}, exclude_none=True):
        raise EvfiError(f"--{min(given).replace('_', '-')} needs a recording")
    rig, part = gallery(), part.model_copy(update={"start": part.start % PERIOD})

    @lru_cache(maxsize=2)
    def truth(t: int) -> Frame:
        return stream.alignment.show(rig.frame(t, colour=True, sharp=True))

    count = -(-part.span(0)[1] * RATE // SECOND)
    return with_progress(cut(rig.record(RATE, count, colour=True), part), "demo", 2 * count), Scoreboard(truth)


def _report(board: Scoreboard) -> None:
    rows = [
        [name, str(len(tally.tags)), f"{mean(tally.tags):.2f}", f"{mean(tally.scores):.1f}" if tally.scores else ""]
        for name, tally in board.tallies.items()
    ]
    columns = 4 if rows[0][3] else 3
    print_table(["", "frames", "tags a frame", "PSNR"][:columns], (row[:columns] for row in rows))
    if not board.has_tags:
        print("no AprilTags of the family 36h11 were found")
