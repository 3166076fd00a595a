"""A DAVIS through libcaer_driver, and the node. It takes the node's parameters as arguments too."""

from evfi_launch.description import describe
from evfi_launch.programs import davis
from launch import LaunchDescription

ARGUMENTS = {
    "serial": ("", "Which camera, if there are several."),
}


def generate_launch_description() -> LaunchDescription:
    return describe(davis, ARGUMENTS)
