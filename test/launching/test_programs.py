import json
import subprocess
import sys

import pytest

from evfi_launch import LaunchError, programs
from evfi_launch.dds import profile_variables
from evfi_launch.programs import Surroundings
from evfi_ros.shipped import CONFIG

OLD, NEW = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
PROFILE = str(CONFIG / "fastdds.xml")


def started(file, pushed="", **given):
    return getattr(programs, file)(given, Surroundings(CONFIG, {}, pushed))


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "my #1.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(tmp_path / "my #1.yaml")

    return write


def section(key, **parameters):
    return f"{key}:\n  ros__parameters: {json.dumps(parameters)}\n"


def test_the_launch_logic_needs_only_what_ros_brings():
    code = "import sys, evfi_launch.programs; print({'evfi_ros', 'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("file", ["interpolate", "stereo", "davis", "prophesee", "replay", "demo"])
def test_every_file_gives_the_node_its_parameters_and_namespace(file, config):
    path = config(section("evfi_node", factor=2, mode="predict"))
    everything = started(file, factor="8", use_sim_time="True", namespace="robot", config=path)
    assert all(program.namespace.startswith("robot") for program in everything)
    own = {"deblur": True} if file == "demo" else {}
    assert everything[-1].parameters == own | {"factor": "8", "mode": "predict", "use_sim_time": True}


@pytest.mark.parametrize("file", ["interpolate", "stereo", "davis", "prophesee"])
def test_topics_that_are_given_are_used(file):
    node = started(file, image_topic="cam/rect/compressed", events_topic="/dvs")[-1]
    assert node.remappings == {"image_raw": "cam/rect/compressed", "events": "/dvs", "camera_info": "cam/camera_info"}


def test_the_drivers_get_their_own_arguments_and_the_profile():
    driver, node = started("davis", serial="00050189")
    assert (driver.package, driver.environment, node.parameters) == ("libcaer_driver", {OLD: PROFILE}, {})
    assert (driver.parameters["serial"], driver.parameters["aps_enabled"]) == ("00050189", True)
    assert node.remappings["image_raw"] == f"{driver.name}/image_raw"
    for triggered, mode in (("True", "external"), ("false", "disabled")):
        driver, node = started("prophesee", triggered=triggered)
        assert (driver.parameters["trigger_in_mode"], node.parameters) == (mode, {})


def test_the_player_gets_its_own_arguments():
    player, node = started("replay", bag="0089", speed="2", wait="false", image_topic="/in/the/bag", rate="90")
    assert player.parameters == {"recording": "0089", "speed": "2", "wait": "false", "image_topic": "/in/the/bag"}
    assert (node.parameters, node.remappings["image_raw"]) == ({"rate": "90"}, "image_raw")
    assert [program.executable for program in started("demo", rviz="true")] == ["rviz2", "evfi_player", "evfi_node"]
    assert started("demo", deblur="false")[-1].parameters == {"deblur": "false"}


def test_each_side_of_a_stereo_pair_takes_the_most_exact_calibration(config):
    def calibrations(**given):
        return [node.parameters["calibration"] for node in started("stereo", **given)]

    assert calibrations(calibration="both") == ["both", "both"]
    assert calibrations(calibration="both", right_rig="r") == ["both", "r"]
    path = config(section("/left/evfi_node", calibration="l") + section("/**", calibration="any"))
    assert calibrations(config=path) == ["l", "any"]


@pytest.mark.parametrize(
    "key",
    ["evfi_node", "/evfi_node", "/**", "/**/evfi_node", "/*/a/evfi_node", "/robot/a/evfi_node", "a/evfi_node"],
)
def test_a_config_file_finds_the_node_under_a_namespace(config, key):
    path = config(section(key, factor=8) + section("/robot/b/evfi_node", factor=2) + section("other", rate=5))
    assert started("interpolate", "/robot", namespace="a", config=path)[0].parameters == {"factor": 8}


def test_a_node_with_a_section_of_its_own_takes_nothing_from_its_namesake(config):
    path = config(section("/evfi_node", rate=100) + section("/rear/evfi_node", factor=2))
    assert started("interpolate", namespace="rear", config=path)[0].parameters == {"factor": 2}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffa:\r\n\tevfi_node:\r\n\t\tros__parameters:\r\n"
        "\t\t\tcrop: [0, 0, 8, 8]\r\n\t\t\tq:\r\n\t\t\t\tdepth:\xa05",
        section("/**", crop=[0, 0, 8, 8]) + section("/**", **{"q.depth": 5}),
        "b:\n  ros__parameters: &b {q: {depth: 5}}\n/**:\n  ros__parameters:\n    <<: *b\n    crop: [0, 0, 8, 8]",
    ],
)
def test_a_config_file_as_people_save_it(config, text):
    node = started("interpolate", namespace="a", config=config(text))[0]
    assert node.parameters == {"crop": [0, 0, 8, 8], "q.depth": 5}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no ros__parameters for /evfi_node"),
        (section("evfi", factor=8), r"for /evfi_node \(it has: /evfi\)"),
        ("factor: 8", "factor is not under a node's name"),
        ("evfi_node:\n  ros_parameters:\n    factor: 8", "evfi_node.ros_parameters.factor is not under"),
        ("evfi_node:\n  ros__parameters:\n    factor:=8", "not 'factor:=8'"),
        (section("/**", factor=8) + section("/**", factor=2), "gives factor twice"),
        ("a: [", "line 1"),
        (b"\xff\xfe", "utf-8"),
    ],
)
def test_a_wrong_config_file_is_named(config, text, cause):
    with pytest.raises(LaunchError, match=f"my #1.yaml: .*{cause}"):
        started("interpolate", config=config(text))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"config": "mistyped.yaml"}, "mistyped.yaml: No such file"),
        ({"triggered": "ture"}, "triggered:=ture: must be true or false"),
        ({"time-offset": "1"}, "time-offset is not a launch argument"),
    ],
)
def test_a_wrong_argument_is_named(given, cause):
    with pytest.raises(LaunchError, match=cause):
        started("prophesee", **given)


@pytest.mark.parametrize(
    ("distribution", "name"), [("humble", OLD), ("jazzy", OLD), ("kilted", NEW), ("lyrical", NEW), ("rolling", NEW)]
)
def test_only_the_profile_variable_of_this_distribution_is_set(distribution, name):
    assert profile_variables({"ROS_DISTRO": distribution}, CONFIG) == {name: PROFILE}
    for own in ({name: "mine.xml"}, {"ROS_LOCALHOST_ONLY": "1"}):
        assert profile_variables({"ROS_DISTRO": distribution} | own, CONFIG) == {}
