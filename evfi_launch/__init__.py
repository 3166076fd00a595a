"""What the launch files do. `ros2 launch` runs in the system's Python, so this imports nothing from `evfi_ros`."""


class LaunchError(ValueError):
    """A bad launch argument. The message names the cause, in one line."""
