"""A Prophesee sensor through metavision_driver, and the node, for a frame camera that you start yourself."""

from evfi_launch.description import describe
from evfi_launch.programs import prophesee
from launch import LaunchDescription

ARGUMENTS = {
    "image_topic": (None, "The frame camera's Image or CompressedImage topic."),
    "triggered": ("false", "The frame camera's strobe is wired to the sensor's trigger input."),
    "serial": ("", "Which sensor, if there are several."),
}


def generate_launch_description() -> LaunchDescription:
    return describe(prophesee, ARGUMENTS)
