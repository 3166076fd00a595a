"""A DAVIS through libcaer_driver, and the node. It takes the node's parameters as arguments too."""

from ament_index_python import get_package_share_path
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    share = get_package_share_path("evfi_ros")
    topics = {"image_topic": "event_camera/image_raw", "events_topic": "event_camera/events"}
    return LaunchDescription(
        [
            DeclareLaunchArgument("namespace", default_value="", description="Of the driver and the node."),
            DeclareLaunchArgument("serial", default_value="", description="Which camera, if there are several."),
            Node(
                package="libcaer_driver",
                executable="driver_node",
                name="event_camera",
                namespace=LaunchConfiguration("namespace"),
                output="screen",
                parameters=[
                    share / "config/davis.yaml",
                    {"serial": ParameterValue(LaunchConfiguration("serial"), value_type=str)},
                ],
            ),
            IncludeLaunchDescription(str(share / "launch/interpolate.launch.py"), launch_arguments=topics.items()),
        ]
    )
