"""A simulated camera through the node. Look at /interpolated/preview, or pass rviz:=true."""

from pathlib import Path

from ament_index_python import get_package_share_path
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    view = str(get_package_share_path("evfi_ros") / "config/preview.rviz")
    return LaunchDescription(
        [
            DeclareLaunchArgument("rviz", default_value="false", description="Show the preview in RViz."),
            Node(
                package="rviz2",
                executable="rviz2",
                arguments=["-d", view],
                condition=IfCondition(LaunchConfiguration("rviz")),
            ),
            IncludeLaunchDescription(str(Path(__file__).with_name("replay.launch.py")), launch_arguments=[("bag", "")]),
        ]
    )
