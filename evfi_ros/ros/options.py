"""The settings that only the nodes have. This file needs no ROS, so that the docs can be made from it."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict, Field

from evfi_ros.recordings.base import Selection


class NodeOptions(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    autostart: bool = Field(True, description="Configure and activate at once. Turn it off under a lifecycle manager.")
    pace: bool = Field(True, description="Space the output evenly. Off, each frame is published when it is made.")
    sync_topic: str | None = Field(None, description="Any stamped topic. A frame is published at each of its stamps.")
    grade_every: float = Field(1.0, ge=0, le=3600, description="Seconds between live PSNR samples; 0 for none.")
    event_timeout: float = Field(
        0.1, gt=0, le=10, description="Seconds without events after which the scene is taken to be still."
    )
    max_latency: float = Field(
        0.5,
        gt=0,
        le=3600,
        description="Most seconds from input to output; a tenth of it in `predict`. Work is shed to hold it.",
    )


class PlayerOptions(Selection):
    recording: str | None = Field(None, description="Any recording that `evfi info` reads. Default: a simulated scene.")
    speed: float = Field(1.0, gt=0, le=1000, description="1 is real time.")
    loop: bool = Field(False, description="Start again at the end. The simulated scene never ends.")
    wait: bool = Field(True, description="Start when both topics have a subscriber.")
