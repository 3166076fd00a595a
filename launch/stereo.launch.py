"""Two nodes, in the namespaces left and right, for drivers that you start yourself in those namespaces."""

from pathlib import Path

from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription
from launch.substitutions import LaunchConfiguration

from launch import LaunchDescription

SIDES = ("left", "right")


def node(side: str) -> GroupAction:
    own = {"namespace": side, "calibration": LaunchConfiguration(f"{side}_rig")}
    return GroupAction(
        [IncludeLaunchDescription(str(Path(__file__).with_name("interpolate.launch.py")), launch_arguments=own.items())]
    )


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "image_topic", default_value="event_camera/image_raw", description="In each namespace."
            ),
            DeclareLaunchArgument(
                "events_topic", default_value="event_camera/events", description="In each namespace."
            ),
            *(
                DeclareLaunchArgument(f"{side}_rig", default_value="", description="That side's calibration.")
                for side in SIDES
            ),
            *map(node, SIDES),
        ]
    )
