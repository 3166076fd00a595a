import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def checkout(tmp_path):
    leftovers = shutil.ignore_patterns(".*", "__pycache__", "build", "install", "log", "runs", "*.egg-info")
    return shutil.copytree(ROOT, tmp_path / "src/evfi_ros", symlinks=True, ignore=leftovers)


def test_the_wheel_holds_the_weights_and_needs_neither_torch_nor_ros(checkout, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation", "-w", tmp_path, checkout],
        check=True,
    )
    with ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        shipped = {name.removeprefix("evfi_ros/shipped/"): wheel.getinfo(name).file_size for name in wheel.namelist()}
        metadata = wheel.read(next(name for name in wheel.namelist() if name.endswith("METADATA"))).decode()
    assert {
        "models/realtime.interpolate.onnx",
        "models/realtime.predict.onnx",
        "config/fastdds.xml",
        "config/recipes/evfia.yaml",
        "evfi_ros/simulation/photographs/pagoda.jpg",
        "evfi_ros/simulation/photographs/CREDITS.md",
    } < set(shipped)
    assert shipped["models/realtime.safetensors"] < 5e6
    assert shipped["models/evfia.safetensors"] + shipped["models/evfia.onnx"] < 5e6
    assert not re.search(r"Requires-Dist: (torch|ros-|rclpy)[^;\n]*\n", metadata)


def test_colcon_installs_the_programs_where_ros_looks(checkout, tmp_path):
    pytest.importorskip("colcon_ros")
    subprocess.run([sys.executable, "-m", "colcon", "build"], cwd=tmp_path, check=True, capture_output=True)
    assert [path.name for path in (tmp_path / "install").iterdir() if path.is_dir()] == ["evfi_ros"]
    prefix = tmp_path / "install/evfi_ros"
    assert (prefix / "share/evfi_ros/launch/replay.launch.py").exists()
    environment = os.environ | {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_DOMAIN_ID": "19"}
    result = subprocess.run(
        [prefix / "lib/evfi_ros/evfi_node", "--ros-args", "-p", "model:=cbmnet"],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert re.search("evfi_node: (cbmnet needs weights|needs ROS 2)", result.stderr)


def test_the_parameters_page_is_up_to_date():
    made = subprocess.run(
        [sys.executable, ROOT / "docs/make_parameters.py"], check=True, capture_output=True, text=True
    )
    assert made.stdout == (ROOT / "docs/parameters.md").read_text()
