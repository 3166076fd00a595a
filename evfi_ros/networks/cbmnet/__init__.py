"""CBMNet and CBMNet-Large (Kim, Chae, Jang and Yoon, CVPR 2023), in stock operators."""

from evfi_ros.networks.cbmnet.network import Cbmnet

__all__ = ["Cbmnet"]
