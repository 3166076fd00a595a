"""What a weights file says about itself. Reading it needs no torch."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import safe_open

from evfi_ros.errors import EvfiError

FORMAT = 1
_KEY = "evfi_ros"


@dataclass(frozen=True)
class Label:
    """The network that the weights belong to. An ONNX file also records the one `mode` that it serves."""

    model: str
    options: Mapping[str, Any]
    mode: str | None = None

    def to_metadata(self) -> dict[str, str]:
        return {_KEY: json.dumps({"format": FORMAT, **vars(self)})}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Label | None:
        if _KEY not in metadata:
            return None
        fields = json.loads(metadata[_KEY])
        if fields.pop("format") > FORMAT:
            raise EvfiError("was written by a newer evfi_ros; upgrade to read it")
        return cls(**fields)


def is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def read_safetensors_label(path: Path) -> Label | None:
    if not is_safetensors(path):
        return None
    with safe_open(path, "numpy") as file:
        return Label.from_metadata(file.metadata() or {})
