"""Our own small network: closed-form event integration and Lucas-Kanade, steered by a few convolutions."""

from evfi_ros.networks.realtime.network import Realtime

__all__ = ["Realtime"]
