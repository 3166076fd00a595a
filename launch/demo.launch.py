"""A simulated, blurred camera through the node, with deblur. Look at /interpolated/preview, or pass rviz:=true."""

from evfi_launch.description import describe
from evfi_launch.programs import demo
from launch import LaunchDescription

ARGUMENTS = {
    "rviz": ("false", "Show the preview in RViz."),
}


def generate_launch_description() -> LaunchDescription:
    return describe(demo, ARGUMENTS)
