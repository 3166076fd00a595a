"""`evfi demo`."""

import itertools
import time
from pathlib import Path
from statistics import mean
from typing import Annotated

from evfi_ros.cli.common import DEFAULTS, Output, Switch, flags_without, with_progress
from evfi_ros.evaluation.metrics import psnr
from evfi_ros.evaluation.panels import EVENTS_SHOWN, preview
from evfi_ros.items import SECOND, Events, Frame
from evfi_ros.recordings.formats import output_format, writing
from evfi_ros.simulation.showcase import showcase
from evfi_ros.stream.interpolator import Interpolator
from evfi_ros.stream.settings import Settings

_RATE, _KEYFRAMES, _FACTOR = 25, 31, 8
_SLOW_MOTION = 8
_Flags = Annotated[Settings, flags_without("confidence", "history", "trigger_channel", "trigger_edge")]


def _free_name() -> Path:
    names = (Path(f"evfi_demo{f'_{number}' * (number > 1)}.mp4") for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def demo(*, output: Output | None = None, force: Switch = False, settings: _Flags = DEFAULTS) -> None:
    """Interpolate a simulated scene and write a video of it. Needs no camera, ROS or GPU.

    Args:
        output: Default: evfi_demo.mp4 in this folder, with a number if that exists.
        force: Replace the output if it exists.
    """
    output = output or _free_name()
    stream = Interpolator(**vars(settings) | {"factor": settings.factor or _FACTOR})
    with writing(output, output_format(output, None, None), force=force) as write:
        rig = showcase()
        items = list(rig.record(_RATE, _KEYFRAMES, colour=True))
        events = Events.join([item for item in items if isinstance(item, Events)])
        cameras = [item for item in items if isinstance(item, Frame)]
        stream.renderer.engines.build(stream.alignment.show(cameras[0]))
        started = time.perf_counter()
        frames = list(stream.run(with_progress(items, "interpolating", len(items))))
        speed = stream.counts["made"] / (time.perf_counter() - started)
        rate, view = (len(frames) - 1) * SECOND / frames[-1].t, stream.alignment.framing[1]
        ours, held = [], []
        for frame in with_progress(frames, "drawing", len(frames)):
            camera = view.apply(cameras[frame.t * _RATE // SECOND].image)
            if frame.synthesized:
                truth = stream.alignment.show(rig.frame(frame.t, colour=True))
                ours.append(psnr(frame.image, truth))
                held.append(psnr(camera, truth))
            slow_score, fast_score = (f", {mean(scores):.1f} dB" if scores else "" for scores in (held, ours))
            labels = (
                f"camera: {_RATE} Hz{slow_score}",
                f"events ({_SLOW_MOTION}x slow motion)",
                f"evfi_ros: {rate:.0f} Hz{fast_score}",
            )
            latest = stream.alignment.mapped(events.between(frame.t - EVENTS_SHOWN, frame.t))
            write(Frame(frame.t * _SLOW_MOTION, preview(camera, latest, frame, labels)))
    print(f"{output}: the camera ({_RATE} Hz{slow_score}) beside evfi_ros ({rate:.0f} Hz{fast_score})")
    print(f"made {speed:.0f} frames a second on {stream.renderer.engines.description}")
