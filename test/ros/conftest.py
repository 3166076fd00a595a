import importlib.util
import itertools
import os

import pytest

from evfi_ros.shipped import CONFIG

HAS_ROS = all(importlib.util.find_spec(name) for name in ("rclpy", "event_camera_msgs"))
collect_ignore_glob = [] if HAS_ROS else ["test_*"]
_domains = itertools.count(os.getpid())


@pytest.fixture
def peer(tmp_path, monkeypatch):
    from support.ros import Peer

    monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
    monkeypatch.setenv("ROS_DOMAIN_ID", str(20 + next(_domains) % 80))
    monkeypatch.setenv("ROS_LOG_DIR", str(tmp_path))
    if os.environ.get("ROS_DISTRO") == "humble":
        monkeypatch.setenv("ROS_LOCALHOST_ONLY", "1")
    else:
        monkeypatch.setenv("FASTRTPS_DEFAULT_PROFILES_FILE", str(CONFIG / "fastdds.xml"))
    running = Peer(tmp_path)
    yield running
    running.close()
