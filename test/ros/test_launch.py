"""The launch files under real ROS. Most of these need `ros2 launch`; test/launching has those that need no ROS."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from evfi_launch.parameter_files import parameters_text

from support.clips import save, simulated

ROOT = Path(__file__).parents[2]
PRINTER = [sys.executable, str(ROOT / "test/support/print_parameters.py")]
DEFAULTS = {"use_sim_time": False, "images": "/image_raw"}
PARENT = """<launch>
  <arg name="model" default="burger"/> <arg name="rate" default="50"/> <arg name="autostart" default="false"/>
  <arg name="config" default="nav.yaml"/> <arg name="namespace" default="robot"/> <arg name="factor" default="3"/>
  <push-ros-namespace namespace="$(var namespace)"/>
  <include file="$(find-pkg-share evfi_ros)/launch/interpolate.launch.py">
    <arg name="factor" value="$(var factor)"/> <arg name="namespace" value="front"/> <arg name="mode" value="predict"/>
  </include>
  <include file="$(find-pkg-share evfi_ros)/launch/interpolate.launch.py"/>
  <arg name="image_topic" default="the_parents_own"/> <log message="$(var image_topic)"/>
</launch>"""


def printed(output):
    return dict(map(json.loads, re.findall(r"GOT (.*)", output)))


@pytest.fixture
def prefix(peer, tmp_path, monkeypatch):
    """An install prefix in which the node and the drivers only print what they were given."""
    pytest.importorskip("launch_ros")
    prefix = tmp_path / "install"
    index = prefix / "share/ament_index/resource_index/packages"
    index.mkdir(parents=True)
    for folder in ("launch", "config"):
        shutil.copytree(ROOT / folder, prefix / "share/evfi_ros" / folder)
    for package, name in {"evfi_ros": "evfi", "libcaer_driver": "driver", "metavision_driver": "driver"}.items():
        (index / package).touch()
        program = prefix / "lib" / package / f"{name}_node"
        program.parent.mkdir(parents=True)
        program.write_text(f'#!/bin/sh\nexec {shlex.join(PRINTER)} "$@"')
        program.chmod(0o755)
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(prefix), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    return prefix


def launch(*arguments, code=0):
    result = subprocess.run(["ros2", "launch", *arguments], capture_output=True, text=True, timeout=300)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.usefixtures("peer")
def test_ros_reads_our_parameter_files_as_they_were_meant(tmp_path):
    texts = ["00050189", "1e5", "0x1F", "y", "off", "nan", "", "[1, 2]", "a: b #c", 'it\'s "é" \\ $(var x)']
    parameters = {f"text{i}": text for i, text in enumerate(texts)} | {"a": 8, "b": 1e-5, "c": True, "d.e": [1, 2]}
    for given in (parameters, {}):
        (tmp_path / "p.yaml").write_text(parameters_text(given), encoding="utf-8")
        output = subprocess.check_output([*PRINTER, "--ros-args", "--params-file", tmp_path / "p.yaml"], text=True)
        assert printed(output) == {"/evfi_node": DEFAULTS | given}


def test_a_missing_parameter_file_stops_the_node_with_one_line(peer):
    node = peer.run("evfi_node", "--params-file", "mistyped.yaml", code=1)
    node.wait(60)
    assert re.search("evfi_node: ROS cannot start: .*mistyped.yaml", node.log.read_text())


@pytest.mark.usefixtures("prefix")
@pytest.mark.parametrize("file", ["davis.launch.py", "prophesee.launch.py"])
def test_a_serial_number_reaches_the_driver_as_text(file):
    nodes = printed(launch("evfi_ros", file, "serial:=00050189", "image_topic:=/cam", "factor:=8", "namespace:=a"))
    assert nodes["/a/event_camera"]["serial"] == "00050189"
    assert nodes["/a/event_camera"]["event_message_time_threshold"] == 0.004
    assert nodes["/a/evfi_node"] == DEFAULTS | {"factor": "8", "images": "/cam"}


@pytest.mark.usefixtures("prefix")
def test_only_what_a_parent_passes_reaches_the_node():
    Path("parent.launch.xml").write_text(PARENT)
    output = launch("parent.launch.xml", "rate:=20", "use_sim_time:=true")
    nodes = printed(output)
    assert nodes == {
        "/robot/front/evfi_node": {
            "factor": "3",
            "mode": "predict",
            "use_sim_time": True,
            "images": "/robot/front/image_raw",
        },
        "/robot/evfi_node": {"use_sim_time": True, "images": "/robot/image_raw"},
    }
    assert "the_parents_own" in output


@pytest.mark.usefixtures("prefix")
def test_a_stereo_pair_takes_calibration_and_config():
    Path("my.yaml").write_text("evfi_node:\n  ros__parameters:\n    factor: 2\n    scale: 0.5")
    nodes = printed(launch("evfi_ros", "stereo.launch.py", "calibration:=rig.yaml", "config:=my.yaml", "factor:=8"))
    both = DEFAULTS | {"calibration": "rig.yaml", "factor": "8", "scale": 0.5}
    assert nodes == {
        f"/{side}/evfi_node": both | {"images": f"/{side}/event_camera/image_raw"} for side in ("left", "right")
    }


@pytest.mark.usefixtures("prefix")
def test_a_mistyped_config_starts_nothing():
    output = launch("evfi_ros", "davis.launch.py", "config:=mistyped.yaml", code=1)
    assert "mistyped.yaml: No such file" in output
    assert "process started" not in output


@pytest.mark.usefixtures("prefix")
@pytest.mark.parametrize("file", sorted(path.name for path in (ROOT / "launch").glob("*.launch.py")))
def test_every_file_lists_its_arguments(file):
    assert "'config':" in launch("evfi_ros", file, "--show-args")


def test_a_recording_plays_through_the_real_node(prefix, peer):
    for name in ("evfi_node", "evfi_player"):
        shutil.copy(Path(sysconfig.get_path("scripts"), name), prefix / "lib/evfi_ros")
    save(Path("take #1.npz"), simulated())
    frames = peer.collect_frames("/a/interpolated/image_raw")
    # The clip is shorter than an engine's build on a busy machine.
    patient = "speed:=0.05", "max_latency:=60", "event_timeout:=1", "pace:=false"
    output = launch("evfi_ros", "replay.launch.py", "bag:=take #1.npz", "factor:=3", "namespace:=a", *patient)
    assert len(frames) == 3 * 4 + 1, output
