"""The node, for a robot. Every parameter of the node is also an argument, such as factor:=8 or mode:=predict."""

from evfi_launch.description import describe
from evfi_launch.programs import interpolate
from launch import LaunchDescription

ARGUMENTS = {
    "image_topic": ("image_raw", "The frame camera's Image or CompressedImage topic."),
    "events_topic": ("events", "The event camera's topic."),
    "camera_info_topic": ("", "Default: camera_info beside image_topic."),
}


def generate_launch_description() -> LaunchDescription:
    return describe(interpolate, ARGUMENTS)
