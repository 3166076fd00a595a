"""Bringing weights of format 1 into today's layers. This needs no torch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from evfi_ros.items import Array
from evfi_ros.networks.realtime.constants import SUMMARY

# Inputs that have been added since, by layer. They start with a weight of zero.
_NEW_INPUTS = {"from_pictures.weight": 1, "contrast.describe.0.weight": 3, "timing.0.weight": 3}
_NEW_WEIGHTS = [7, 7, 7, 7, 8]  # Where channels have been added among the head's outputs.
_AROUND = (0, 0), (0, 0), (1, 1), (1, 1)
_USUAL_OPTIONS = {
    "shared_steps": [[16, 1, 48, 2], [8, 2, 64, 3], [4, 2, 48, 3]],
    "frame_steps": [[8, 2, 48, 3], [4, 2, 32, 3], [2, 2, 16, 3]],
    "fusion": [16, 1],
}


def options_from_format_1(options: Mapping[str, Any]) -> dict[str, Any]:
    return _USUAL_OPTIONS | dict(options) | {"fusion_scale": 1, "from_flow": False, "every_frame": True}


def tensors_from_format_1(tensors: Mapping[str, Array]) -> dict[str, Array]:
    migrated = {}
    for name, x in tensors.items():
        added = sum(count for ending, count in _NEW_INPUTS.items() if name.endswith(ending))
        migrated[name] = np.pad(x, ((0, 0), (0, added), (0, 0), (0, 0))) if added else x
        if name.endswith("fusion.from_pictures.weight"):
            migrated[name][:, 1] *= -1  # It took the guide minus the mix, unlike the motion steps.
        elif ".body." in name and x.ndim == 4:
            migrated[name] = x + np.pad(np.eye(len(x), dtype=x.dtype)[..., None, None], _AROUND)  # Its skip connection.
        elif name.endswith("fusion.head.weight"):
            # It gave each of 2x2 pixels weights of their own.
            migrated[name] = np.insert(x.mean(axis=(2, 3), keepdims=True).swapaxes(0, 1), _NEW_WEIGHTS, 0, axis=0)
            migrated[name.replace("head", "from_summary")] = np.zeros((len(x), SUMMARY, 1, 1), x.dtype)
        elif name.endswith("fusion.head.bias"):
            migrated[name] = np.insert(x, _NEW_WEIGHTS, 0)
    return {name: np.ascontiguousarray(x) for name, x in migrated.items()}
