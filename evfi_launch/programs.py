"""The programs that each launch file starts, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from posixpath import join

from evfi_launch import LaunchError
from evfi_launch.dds import profile_variables
from evfi_launch.parameter_files import Parameters, read_parameters

_PLAYER_ARGUMENTS = ("speed", "loop", "wait", "start", "duration", "image_topic", "events_topic")
_FILE_ARGUMENTS = ("events", "frame_times", "event_time_unit", "frame_time_unit", "subpixels")
_DRIVER_TOPICS = {"image_topic": "event_camera/image_raw", "events_topic": "event_camera/events"}
_SIDES = ("left", "right")
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}

Arguments = dict[str, str]  # Each function removes those that it uses. The rest are parameters of the node.


@dataclass(frozen=True)
class Surroundings:
    config_folder: Path
    environment: Mapping[str, str]
    namespace: str = ""  # What a parent launch file has pushed.


@dataclass(frozen=True)
class Program:
    package: str
    executable: str
    name: str | None = None
    namespace: str = ""
    parameters: Parameters = field(default_factory=dict)
    remappings: dict[str, str] = field(default_factory=dict)
    arguments: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    required: bool = False  # The launch ends when it does.


def interpolate(given: Arguments, around: Surroundings) -> list[Program]:
    return [_node(given, around)]


def stereo(given: Arguments, around: Surroundings) -> list[Program]:
    rigs = {side: given.pop(f"{side}_rig", "") for side in _SIDES}
    nodes = []
    for side, rig in rigs.items():
        own = {"namespace": join(given.get("namespace", ""), side)} | ({"calibration": rig} if rig else {})
        nodes.append(_node(_DRIVER_TOPICS | given | own, around))
    return nodes


def davis(given: Arguments, around: Surroundings) -> list[Program]:
    return _with_driver("libcaer_driver", "davis.yaml", {}, given, around)


def prophesee(given: Arguments, around: Surroundings) -> list[Program]:
    trigger = {"trigger_in_mode": "external" if _switch(given, "triggered") else "disabled"}
    return _with_driver("metavision_driver", "prophesee.yaml", trigger, given, around)


def replay(given: Arguments, around: Surroundings) -> list[Program]:
    parameters = {name: given.pop(name) for name in (*_PLAYER_ARGUMENTS, *_FILE_ARGUMENTS) if name in given}
    parameters["recording"] = given.pop("bag", "")
    node = replace(_node(given, around), required=True)
    return [Program("evfi_ros", "evfi_player", namespace=node.namespace, parameters=parameters, required=True), node]


def demo(given: Arguments, around: Surroundings) -> list[Program]:
    rviz = Program("rviz2", "rviz2", arguments=("-d", str(around.config_folder / "preview.rviz")))
    viewers = [rviz] if _switch(given, "rviz") else []
    *others, node = replay(given, around)
    return [*viewers, *others, replace(node, parameters={"deblur": True} | node.parameters)]


def _switch(given: Arguments, name: str) -> bool:
    text = given.pop(name, "false")
    if text.lower() not in _TRUTHS:
        raise LaunchError(f"{name}:={text}: must be true or false")
    return _TRUTHS[text.lower()]


def _with_driver(package: str, file: str, chosen: Parameters, given: Arguments, around: Surroundings) -> list[Program]:
    name = "event_camera"
    parameters = read_parameters(around.config_folder / file, f"/{name}") | chosen | {"serial": given.pop("serial", "")}
    profile = profile_variables(around.environment, around.config_folder)
    node = _node(_DRIVER_TOPICS | given, around)
    return [Program(package, "driver_node", name, node.namespace, parameters, environment=profile), node]


def _node(given: Arguments, around: Surroundings) -> Program:
    namespace, config = given.pop("namespace", ""), given.pop("config", "")
    images = given.pop("image_topic", "image_raw")
    camera, slash, _ = images.removesuffix("/compressed").rpartition("/")
    remappings = {
        "image_raw": images,
        "events": given.pop("events_topic", "events"),
        "camera_info": given.pop("camera_info_topic", "") or f"{camera}{slash}camera_info",
    }
    full_name = join("/", around.namespace, namespace, "evfi_node")
    parameters = read_parameters(Path(config).expanduser(), full_name) if config else {}
    if "use_sim_time" in given:
        parameters["use_sim_time"] = _switch(given, "use_sim_time")
    for name in given:
        if not name.isidentifier():
            raise LaunchError(f"{name} is not a launch argument; names have underscores, and QoS goes in config:=FILE")
    # The node parses and checks the values, so they travel as text.
    return Program("evfi_ros", "evfi_node", namespace=namespace, parameters=parameters | given, remappings=remappings)
