"""`evfi calibrate`."""

from pathlib import Path
from typing import Annotated

import numpy as np

from evfi_ros.align.calibration_files import to_text
from evfi_ros.align.geometry import Parallax
from evfi_ros.cli.common import DEFAULTS, EVERYTHING, Output, SelectionFlags, Switch, flags, with_progress
from evfi_ros.errors import EvfiError, blame
from evfi_ros.evaluation import calibration
from evfi_ros.files import atomic, protect_inputs
from evfi_ros.recordings.formats import open_recording
from evfi_ros.recordings.pictures import encode_png
from evfi_ros.stream.settings import Settings

_CLOCKS = ("time_offset", "clock", "trigger_channel", "trigger_edge", "frame_stamp", "exposure", "readout")
_KNOWN = ("calibration", "event_camera", "frame_camera", "scene_distance")
_Flags = Annotated[Settings, flags(*_CLOCKS, *_KNOWN, "white", "max_wait", "buffer_megabytes")]


def calibrate(
    recording: Path,
    /,
    *,
    output: Output,
    force: Switch = False,
    settings: _Flags = DEFAULTS,
    selection: SelectionFlags = EVERYTHING,
) -> None:
    """Find how the two cameras line up, and the frame camera's shutter, from ordinary motion.

    Args:
        recording: A few seconds of the rig turning to and fro in front of a textured scene.
        output: The YAML file to write. A before-and-after picture goes beside it, as a PNG.
        force: Replace both if they exist.
    """
    source, overlay = open_recording(recording, selection), output.with_suffix(".png")
    if overlay == output:
        raise EvfiError(f"{output}: name a .yaml file")
    for path in (output, overlay):
        protect_inputs(path, source.files())
    settings = source.with_own_settings(settings)
    with atomic(output, force=force) as draft, atomic(overlay, force=force) as overlay_draft:
        with blame(recording):
            result = calibration.calibrate(with_progress(source, recording.name, source), settings, source.lenses)
        with blame(output):
            draft.write_text(to_text(result.calibration))
            encode_png(result.overlay).tofile(overlay_draft)
    found, area = result.calibration, np.linalg.det(result.calibration.homography[:2, :2])
    geometry = f"scale {abs(area) ** 0.5:.3f}, {'mirrored' if area < 0 else 'not mirrored'}"
    print(f"time offset  {1000 * found.time_offset:+.1f} ms")
    print(f"geometry     {geometry if result.registered else 'too little motion to measure; left as it was'}")
    print(f"polarity     {'inverted' if found.inverted else 'normal'}")
    print(f"lenses       {result.lenses}")
    print(f"baseline     {_direction(found.parallax)}")
    if found.exposure is not None and found.readout is not None:
        print(f"shutter      exposure {1000 * found.exposure:.1f} ms, readout {1000 * found.readout:.1f} ms")
    print(f"match        {result.match:.2f}")
    print(f"gain         {result.gain:+.1f} dB over no events, on frames that it was not fitted to")
    print(f"wrote {output} and {overlay}; use them with --calibration {output}")


def _direction(parallax: Parallax | None) -> str:
    if parallax is None:
        return "none seen; to find one, have something near in view"
    return f"{round(np.degrees(np.arctan2(*parallax.baseline[1::-1]))) % 180} degrees from the frames' rows"
