"""Plays a recording through the node, in real time. It takes the node's parameters as arguments too."""

from pathlib import Path

from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription, Shutdown
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription

PLAYER = {
    "speed": ("1.0", "1 is real time."),
    "loop": ("false", "Start again at the end."),
    "start": ("0.0", "Seconds to skip at the beginning."),
    "duration": ("", "Seconds to play. Default: to the end."),
    "image_topic": ("", "The bag's image topic, if it has several."),
    "events_topic": ("", "The bag's event topic, if it has several."),
}


def generate_launch_description() -> LaunchDescription:
    arguments = {name: name for name in PLAYER} | {"recording": "bag"}
    parameters = {
        name: ParameterValue(LaunchConfiguration(source), value_type=str) for name, source in arguments.items()
    }
    topics = {"image_topic": "image_raw", "events_topic": "events", "required": "true"}
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "bag", description="A ROS 1 or ROS 2 bag, or any other recording that evfi info reads."
            ),
            *(
                DeclareLaunchArgument(name, default_value=value, description=text)
                for name, (value, text) in PLAYER.items()
            ),
            Node(
                package="evfi_ros",
                executable="evfi_player",
                namespace=LaunchConfiguration("namespace", default=""),
                output="screen",
                parameters=[parameters],
                on_exit=Shutdown(),
            ),
            IncludeLaunchDescription(
                str(Path(__file__).with_name("interpolate.launch.py")), launch_arguments=topics.items()
            ),
        ]
    )
