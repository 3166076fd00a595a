"""`evfi simulate`."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from cyclopts import Parameter, validators

from evfi_ros.cli.common import Colour, Output, Switch, with_progress
from evfi_ros.errors import EvfiError, blame
from evfi_ros.files import protect_inputs
from evfi_ros.items import Frame
from evfi_ros.recordings.formats import output_format, writing
from evfi_ros.simulation.event_camera import EventSensor
from evfi_ros.simulation.footage import film, read_footage
from evfi_ros.simulation.frame_camera import FrameSensor
from evfi_ros.simulation.rig import Rig
from evfi_ros.simulation.showcase import showcase_scene
from evfi_ros.stream.settings import parse_size

_Positive = Parameter(validator=validators.Number(gt=0, lte=100_000))
_EVENT_SENSOR, _FRAME_SENSOR = EventSensor(), FrameSensor()


def simulate(
    footage: Path | None = None,
    /,
    *,
    output: Output,
    kind: Annotated[Literal["bag", "images"] | None, Parameter(name="--format")] = None,
    rate: Annotated[float | None, _Positive] = None,
    source_rate: Annotated[float | None, _Positive] = None,
    duration: Annotated[float, _Positive] = 2.0,
    size: str = "346x260",
    speed: Annotated[float, _Positive] = 1.0,
    colour: Colour = False,
    seed: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 0,
    force: Switch = False,
    event_sensor: Annotated[EventSensor, Parameter(name="*", group="Event camera")] = _EVENT_SENSOR,
    frame_sensor: Annotated[FrameSensor, Parameter(name="*", group="Frame camera")] = _FRAME_SENSOR,
) -> None:
    """Make frames and events from a fast video or a generated scene.

    Args:
        footage: A high-frame-rate video or a folder of pictures. Default: a generated scene.
        output: An .npz, .mcap, .db3 or .bag file, or a folder.
        kind: What a folder holds. Default: a dataset of images and event files.
        rate: Frames a second to keep. Default: all of the footage, or 25 for a generated scene.
        source_rate: The rate at which the footage was filmed, if it is a folder or in slow motion.
        duration: Seconds of a generated scene.
        size: Of a generated scene.
        speed: Of a generated scene's motion.
        colour: Give a generated scene colour.
        seed: Decides the scene and the noise.
        force: Replace the output if it exists.
    """
    if footage:
        protect_inputs(output, [footage])
        items = film(read_footage(footage, source_rate), event_sensor, frame_sensor, rate, seed)
    else:
        scene, rate = showcase_scene(parse_size(size), seed, speed=speed), rate or 25
        rig = Rig(scene, event_sensor, frame_sensor, np.random.default_rng(seed))
        items = rig.record(rate, round(duration * rate) + 1, colour=colour)
    frames = events = 0
    with writing(output, output_format(output, None, kind), force=force) as write:
        for item in with_progress(items, "simulating", None if footage or not rate else round(2 * duration * rate) + 1):
            frames, events = (frames + 1, events) if isinstance(item, Frame) else (frames, events + len(item))
            write(item)
        with blame(footage or output):
            if frames < 2:
                raise EvfiError("gives fewer than two frames")
    print(f"{output}: {frames} frames and {events} events")
