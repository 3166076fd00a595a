"""Every setting, declared once. Keyword arguments, flags, ROS parameters and the docs table come from here."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.fields import FieldInfo

from evfi_ros.errors import EvfiError
from evfi_ros.items import MAX_SIDE, Size, check_size

DEFAULT_FACTOR = 4
# These may change while the stream runs.
LIVE = frozenset({"factor", "rate", "time_offset", "confidence", "deblur", "exposure"})
OF_THE_RENDERER = ("model", "weights", "backend", "engine", "threads", "working_size", "mode")
SIZE_PATTERN = r"^ *\d+ *[xX×,] *\d+ *$"


def parse_size(text: str) -> Size:
    if not re.match(SIZE_PATTERN, text):
        raise EvfiError(f"a size is WIDTHxHEIGHT, such as 640x480, not {text!r}")
    return check_size(*map(int, re.findall(r"\d+", text)))


def _as_text(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value) if isinstance(value, Path) else value


Text = Annotated[str | None, BeforeValidator(_as_text)]  # Also takes a path, or a list that commas would join.


class Settings(BaseModel):
    """How to make frames."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: Literal["realtime", "evfia", "cbmnet", "cbmnet_large"] | None = Field(
        None, description="The network. Default: the one that `weights` holds, or else `realtime`."
    )
    weights: Path | None = Field(
        None, description="Our `.safetensors` or `.onnx` file, or the authors' checkpoint. Default: the shipped one."
    )
    backend: Literal["auto", "tensorrt", "torch", "numba", "onnxruntime"] = Field(
        "auto", description="What runs the network. `auto` takes the fastest that works."
    )
    engine: Path | None = Field(
        None, description="A TensorRT engine from `evfi export`, checked at each start. Default: compile and cache one."
    )
    threads: int | None = Field(None, ge=1, le=256, description="CPU threads for the network. Default: up to 8 cores.")
    working_size: Text = Field(
        None,
        pattern=SIZE_PATTERN,
        description="`realtime` sees the picture shrunk by a whole factor, to no more pixels than `WIDTHxHEIGHT`; "
        "the output stays at full size. Default: 180,000 pixels.",
    )
    mode: Literal["interpolate", "predict"] = Field(
        "interpolate", description="`interpolate` waits for the next keyframe; `predict` uses only what has happened."
    )
    factor: int | None = Field(
        None, ge=1, le=128, description="Output frames per keyframe interval. Default: 4, or 2 for the authors' E-VFIA."
    )
    rate: float | None = Field(None, gt=0, le=5000, description="Output frames per second, in place of `factor`.")
    deblur: bool = Field(
        False, description="Take motion blur and rolling-shutter skew out of all frames, keyframes too."
    )
    confidence: bool = Field(False, description="Give each frame its expected error. The node does so on demand.")
    crop: Text = Field(
        None,
        pattern=r"^(events|[\[( ]*(\d+[, ]+){3}\d+[\]) ]*)$",
        description="Output only `x,y,width,height` of the frame, or `events` for what the event sensor sees.",
    )
    scale: float = Field(1.0, ge=0.01, le=1, description="Shrink the output by this factor, after `crop`.")
    resize: Text = Field(None, pattern=SIZE_PATTERN, description="Output at `WIDTHxHEIGHT`, in place of `scale`.")
    white: int | None = Field(
        None,
        ge=1,
        le=65535,
        description="The value of full brightness, such as 4095. Default: found from the pictures.",
    )
    time_offset: float = Field(0.0, ge=-4e9, le=4e9, description="Seconds added to event times.")
    auto_align: bool = Field(True, description="Measure the remaining time offset and registration, and apply them.")
    calibration: Text = Field(
        None, description="Ours, a homography, Kalibr's, Basalt's, DSEC's, or camera_info files as `events,frames`."
    )
    event_camera: Text = Field(
        None, description="Which camera of the calibration, such as `cam1`. Default: told by its size or its topic."
    )
    frame_camera: Text = Field(None, description="Likewise for the frames.")
    scene_distance: float | None = Field(
        None, gt=0, description="Metres to the scene: with a baseline, where the search for depth starts."
    )
    clock: Literal["auto", "shared", "fitted", "trigger"] = Field(
        "auto", description="How event times are put on the frames' clock."
    )
    trigger_channel: int | None = Field(
        None, ge=0, le=15, description="The trigger input that marks frames. Default: the one that fires at their rate."
    )
    trigger_edge: Literal["both", "rising", "falling"] = Field(
        "both", description="The edge that marks a frame. `both` takes the middle of the pulse."
    )
    frame_stamp: Literal["start", "middle", "end"] = Field(
        "middle", description="The instant of the exposure that a frame's stamp marks."
    )
    exposure: float = Field(
        0.0,
        ge=0,
        le=1,
        description="Seconds, for frames that do not say. Default: measured, but `frame_stamp` needs it.",
    )
    readout: float | None = Field(
        None,
        ge=-1,
        le=1,
        description="Seconds from the top row to the bottom one; negative if upside down. Default: measured.",
    )
    max_wait: float = Field(
        1.0, gt=0, le=60, description="Seconds by which keyframes may run ahead before missing events are given up."
    )
    history: float = Field(
        0.0, ge=0, le=10, description="Seconds by which `sync` may come late. With `sync_topic` it is at least 0.5."
    )
    buffer_megabytes: float = Field(512.0, ge=1, le=65536, description="Most memory for events, at 13 bytes each.")

    @model_validator(mode="after")
    def _consistent(self) -> Settings:
        if self.frame_stamp != "middle" and not self.exposure:
            raise ValueError(f"frame_stamp={self.frame_stamp} needs exposure, in seconds")
        if self.crop_box and not (all(self.crop_box[2:]) and max(self.crop_box) <= MAX_SIDE):
            raise ValueError(f"crop={self.crop}: the width and height must be from 1 to {MAX_SIDE}")
        for size in filter(None, (self.resize, self.working_size)):
            parse_size(size)
        return self

    @property
    def crop_box(self) -> tuple[int, ...] | None:
        return tuple(map(int, re.findall(r"\d+", self.crop))) if self.crop and self.crop != "events" else None


def limits(field: FieldInfo) -> tuple[float | None, float | None]:
    bounds = {
        name: getattr(rule, name) for rule in field.metadata for name in ("ge", "gt", "le") if hasattr(rule, name)
    }
    return bounds.get("ge", bounds.get("gt")), bounds.get("le")


def allowed_values(field: FieldInfo) -> str:
    """Return a setting's choices or range in words, or nothing if it has neither."""
    kinds = [field.annotation, *get_args(field.annotation)]
    choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    low, high = limits(field)
    if choices or low is None:
        return ", ".join(choices)
    above = any(hasattr(rule, "gt") for rule in field.metadata)
    return f"{'above' if above else 'from'} {low:g}" + ("" if high is None else f"{', up' * above} to {high:g}")
