"""The node, for a robot. Every parameter of the node is also an argument, such as factor:=8 or mode:=predict."""

from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchContext, LaunchDescription

ARGUMENTS = {
    "image_topic": ("image_raw", "The frame camera's Image or CompressedImage topic."),
    "events_topic": ("events", "The event camera's topic."),
    "camera_info_topic": ("", "Default: camera_info beside image_topic."),
    "namespace": ("", "The node's namespace, and so that of interpolated/image_raw."),
    "config": ("", "A YAML file of parameters. Arguments take precedence over it."),
}


def node(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    camera, slash, _ = given["image_topic"].removesuffix("/compressed").rpartition("/")
    # The node parses and checks the values, so they travel as text.
    parameters = {
        name: ParameterValue(value, value_type=str)
        for name, value in given.items()
        if name not in (*ARGUMENTS, "triggered") and name.isidentifier() and isinstance(value, str)
    }
    if parameters.pop("use_sim_time", None):
        parameters["use_sim_time"] = given["use_sim_time"].lower() in ("true", "1")
    return [
        Node(
            package="evfi_ros",
            executable="evfi_node",
            namespace=given["namespace"] or None,
            output="screen",
            parameters=[*filter(None, [given["config"]]), parameters],
            remappings=[
                ("image_raw", given["image_topic"]),
                ("events", given["events_topic"]),
                ("camera_info", given["camera_info_topic"] or f"{camera}{slash}camera_info"),
            ],
            on_exit=Shutdown() if given.get("required") == "true" else None,
        )
    ]


def generate_launch_description() -> LaunchDescription:
    declared = [
        DeclareLaunchArgument(name, default_value=value, description=text) for name, (value, text) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=node)])
