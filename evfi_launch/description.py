"""Turning programs into a launch description. Only this file needs `launch`."""

import inspect
import tempfile
from collections.abc import Callable, Mapping

from ament_index_python import get_package_share_path
from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription, OpaqueFunction, Shutdown
from launch.logging import launch_config
from launch.utilities import normalize_to_list_of_substitutions, perform_substitutions
from launch_ros.actions import Node

from evfi_launch import LaunchError
from evfi_launch.parameter_files import parameters_text
from evfi_launch.programs import Arguments, Program, Surroundings
from launch import LaunchContext, LaunchDescription

Declared = Mapping[str, tuple[str | None, str]]  # Each argument's default, or None if it is required, and its help.

_FOR_EVERY_FILE: Declared = {
    "namespace": ("", "Of everything that is started, and so of interpolated/image_raw."),
    "config": ("", "A ROS parameter file for the node. Arguments take precedence over it."),
}
_OF_ROS2_LAUNCH = ("launch-prefix", "launch-prefix-filter")


def describe(programs: Callable[[Arguments, Surroundings], list[Program]], declared: Declared) -> LaunchDescription:
    def start(context: LaunchContext) -> list[Node]:
        pushed = context.launch_configurations.get("ros_namespace", "")
        around = Surroundings(get_package_share_path("evfi_ros") / "config", context.environment, pushed)
        return [_action(program) for program in programs(_given(context), around)]

    arguments = [
        DeclareLaunchArgument(name, default_value=default, description=text)
        for name, (default, text) in {**declared, **_FOR_EVERY_FILE}.items()
    ]
    # In a group, our defaults do not become those of the parent's arguments.
    return LaunchDescription([GroupAction([*arguments, OpaqueFunction(function=start)])])


def _given(context: LaunchContext) -> Arguments:
    """Return the arguments passed to this very file, and `use_sim_time`, which means the same everywhere."""
    passed = _including_action().launch_arguments
    names = {perform_substitutions(context, normalize_to_list_of_substitutions(name)) for name, _ in passed}
    names = names.difference(_OF_ROS2_LAUNCH) | {"use_sim_time"}
    return {name: str(value) for name, value in context.launch_configurations.items() if name in names}


def _including_action() -> IncludeLaunchDescription:
    """The context mixes our arguments with all of the parents'. Only the action that is running us tells them apart."""
    for caller in inspect.stack(0):
        for value in caller.frame.f_locals.values():
            if isinstance(value, IncludeLaunchDescription):
                return value
    raise LaunchError("start the launch files of evfi_ros with ros2 launch, or with IncludeLaunchDescription")


def _action(program: Program) -> Node:
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", prefix=f"{program.executable}-", suffix=".yaml", dir=launch_config.log_dir, delete=False
    ) as file:
        file.write(parameters_text(program.parameters))
    return Node(
        package=program.package,
        executable=program.executable,
        name=program.name,
        namespace=program.namespace or None,
        parameters=[file.name],
        remappings=list(program.remappings.items()),
        arguments=list(program.arguments),
        additional_env=program.environment,
        output="screen",
        on_exit=Shutdown() if program.required else None,
    )
