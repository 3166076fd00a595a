"""A slow frame camera and an event camera, turned into a fast frame camera."""

from evfi_ros.errors import EvfiError
from evfi_ros.items import Events, Frame
from evfi_ros.recordings.formats import read
from evfi_ros.stream.interpolator import Interpolator

__all__ = ["Events", "EvfiError", "Frame", "Interpolator", "read"]
