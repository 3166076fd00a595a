"""Giving Fast DDS the profile for large messages."""

from collections.abc import Mapping
from pathlib import Path

_VERSION_2, _VERSION_3 = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
_FIRST_WITH_VERSION_3 = "kilted"  # The names of distributions are in alphabetical order, and "rolling" is later.


def profile_variables(environment: Mapping[str, str], config_folder: Path) -> dict[str, str]:
    """Return what to add to a node's environment."""
    # Humble keeps to the loopback interface through its own transports, which a profile would add to.
    if environment.get(_VERSION_2) or environment.get(_VERSION_3) or environment.get("ROS_LOCALHOST_ONLY") == "1":
        return {}
    # Never both: Kilted would load the file twice, and report each of its names as taken.
    name = _VERSION_3 if environment.get("ROS_DISTRO", "") >= _FIRST_WITH_VERSION_3 else _VERSION_2
    return {name: str(config_folder / "fastdds.xml")}
