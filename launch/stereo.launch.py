"""Two nodes, in the namespaces left and right, for drivers that you start yourself in those namespaces."""

from evfi_launch.description import describe
from evfi_launch.programs import stereo
from launch import LaunchDescription

ARGUMENTS = {
    "image_topic": ("event_camera/image_raw", "In each namespace."),
    "events_topic": ("event_camera/events", "In each namespace."),
    "calibration": ("", "For both sides."),
    "left_rig": ("", "The left side's own calibration."),
    "right_rig": ("", "The right side's own calibration."),
}


def generate_launch_description() -> LaunchDescription:
    return describe(stereo, ARGUMENTS)
