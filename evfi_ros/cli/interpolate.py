"""`evfi interpolate`."""

import time
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from evfi_ros.cli.common import DEFAULTS, EVERYTHING, Output, SelectionFlags, SettingFlags, Switch, with_progress
from evfi_ros.errors import EvfiError
from evfi_ros.recordings.camera_info import Source, for_view
from evfi_ros.recordings.formats import Format, open_recording, output_format, writing
from evfi_ros.stream.interpolator import Interpolator


def interpolate(
    recording: Path,
    /,
    *,
    output: Output,
    kind: Annotated[Format | None, Parameter(name="--format")] = None,
    force: Switch = False,
    settings: SettingFlags = DEFAULTS,
    selection: SelectionFlags = EVERYTHING,
) -> None:
    """Turn a recording into one with more frames.

    Args:
        recording: A bag, an AEDAT4, npz or HDF5 file, or a dataset's sequence.
        output: An .mp4, .npz, .mcap, .db3 or .bag file, or a folder.
        kind: What a folder holds. Default: a ROS 2 bag if the input is a bag, or else PNG images.
        force: Replace the output if it exists.
    """
    started = time.perf_counter()
    source, stream = open_recording(recording, selection), Interpolator(**vars(settings))
    kind = output_format(output, source, kind)

    def adapt_info(info: Any) -> Any:
        return for_view(info, Source(source.style, *stream.supply.framing))

    with writing(output, kind, force=force, source=source, adapt_info=adapt_info) as write:
        for frame in stream.run(with_progress(source, recording.name, source)):
            if stream.supply.starved:
                raise EvfiError(f"{recording}: its events did not fit in memory; raise --buffer-megabytes")
            write(frame)
        if not stream.counts["keyframes"]:
            raise EvfiError(f"{recording}: has no frames to interpolate; evfi info shows what it holds")
    counts = stream.counts
    if not counts["events"]:
        source.note("has no events, so frames alone were used")
    if counts["late_keyframes"]:
        source.note(f"{counts['late_keyframes']} frames were left out, because their stamps did not increase")
    print(
        f"{output} ({kind}): {counts['keyframes'] + counts['made']} frames, {counts['made']} of them made, "
        f"in {time.perf_counter() - started:.1f} s"
    )
