"""Plays a recording through the node, in real time. It takes the node's parameters as arguments too."""

from evfi_launch.description import describe
from evfi_launch.programs import replay
from launch import LaunchDescription

ARGUMENTS = {
    "bag": (None, "A ROS 1 or ROS 2 bag, or any other recording that evfi info reads."),
    "speed": ("1.0", "1 is real time."),
    "loop": ("false", "Start again at the end."),
    "start": ("0.0", "Seconds to skip at the beginning."),
    "duration": ("", "Seconds to play. Default: to the end."),
    "image_topic": ("", "The bag's image topic, if it has several."),
    "events_topic": ("", "The bag's event topic, if it has several."),
    "events": ("", "The file of events, if bag is a folder of pictures or a video."),
    "frame_times": ("", "A file with each frame's time."),
}


def generate_launch_description() -> LaunchDescription:
    return describe(replay, ARGUMENTS)
