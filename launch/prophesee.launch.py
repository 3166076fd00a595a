"""A Prophesee sensor through metavision_driver, and the node, for a frame camera that you start yourself."""

from ament_index_python import get_package_share_path
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription, OpaqueFunction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchContext, LaunchDescription

SHARE = get_package_share_path("evfi_ros")
PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")


def driver(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    chosen = {
        "serial": ParameterValue(given["serial"], value_type=str),
        "trigger_in_mode": "external" if given["triggered"] == "true" else "disabled",
    }
    has_profile = (
        any(map(context.environment.get, PROFILE_VARIABLES)) or context.environment.get("ROS_LOCALHOST_ONLY") == "1"
    )
    profile = {} if has_profile else dict.fromkeys(PROFILE_VARIABLES, str(SHARE / "config/fastdds.xml"))
    return [
        Node(
            package="metavision_driver",
            executable="driver_node",
            name="event_camera",
            namespace=given["namespace"] or None,
            output="screen",
            parameters=[SHARE / "config/prophesee.yaml", chosen],
            additional_env=profile,
        )
    ]


def generate_launch_description() -> LaunchDescription:
    strobe = "The frame camera's strobe is wired to the sensor's trigger input."
    events = [("events_topic", "event_camera/events")]
    return LaunchDescription(
        [
            DeclareLaunchArgument("image_topic", description="The frame camera's Image or CompressedImage topic."),
            DeclareLaunchArgument("triggered", default_value="false", choices=["true", "false"], description=strobe),
            DeclareLaunchArgument("namespace", default_value="", description="Of the driver and the node."),
            DeclareLaunchArgument("serial", default_value="", description="Which sensor, if there are several."),
            OpaqueFunction(function=driver),
            IncludeLaunchDescription(str(SHARE / "launch/interpolate.launch.py"), launch_arguments=events),
        ]
    )
