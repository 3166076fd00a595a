"""What a weights file says about itself. Reading it needs no torch."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from evfi_ros.errors import EvfiError
from evfi_ros.items import Array
from evfi_ros.networks.realtime import migration

FORMAT = 2
_KEY = "evfi_ros"


@dataclass(frozen=True)
class Label:
    """The network that the weights belong to. An ONNX file also records the one `mode` that it serves.

    `options` are today's, whatever the `format`. The tensors of an earlier one go through `migrated`.
    """

    model: str
    options: Mapping[str, Any]
    mode: str | None = None
    format: int = FORMAT

    @property
    def is_outdated(self) -> bool:
        return self.model == "realtime" and self.format < FORMAT

    def migrated(self, tensors: Mapping[str, Array]) -> Mapping[str, Array]:
        return migration.tensors_from_format_1(tensors) if self.is_outdated else tensors

    def to_metadata(self) -> dict[str, str]:
        return {_KEY: json.dumps(vars(self) | {"format": FORMAT})}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Label | None:
        if _KEY not in metadata:
            return None
        fields = json.loads(metadata[_KEY])
        if fields["format"] > FORMAT:
            raise EvfiError("was written by a newer evfi_ros; upgrade to read it")
        label = cls(**fields)
        return replace(label, options=migration.options_from_format_1(label.options)) if label.is_outdated else label


def is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def read_safetensors_label(path: Path) -> Label | None:
    if not is_safetensors(path):
        return None
    with safe_open(path, "numpy") as file:
        return Label.from_metadata(file.metadata() or {})


def check_fit(
    model: str, given: Mapping[str, Array], wanted: Mapping[str, tuple[int, ...]], names: Mapping[str, str]
) -> None:
    faults = {
        "missing": [key for key in wanted if key not in given],
        "unexpected": [key for key in given if key not in wanted],
        "of another shape": [key for key in wanted if key in given and given[key].shape != wanted[key]],
        "not finite": [key for key in given if not np.isfinite(given[key]).all()],
    }
    report = [
        f"{len(keys)} {fault} ({', '.join(names.get(key, key) for key in keys[:4])}{', ...' * (len(keys) > 4)})"
        for fault, keys in faults.items()
        if keys
    ]
    if report:
        raise EvfiError(f"does not fit {model}: {'; '.join(report)}")
