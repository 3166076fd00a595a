"""A module's parameters. The kernels check no bounds, so every shape is checked as it is read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from evfi_ros.errors import EvfiError
from evfi_ros.items import Array


@dataclass(frozen=True)
class Layers:
    tensors: Mapping[str, Array]
    prefix: str = ""

    def __truediv__(self, module: object) -> Layers:
        return Layers(self.tensors, f"{self.prefix}{module}.")

    def weight(self, *shape: int) -> Array:
        return self._read("weight", shape)

    def matrix(self, outputs: int, inputs: int) -> Array:
        return self.weight(outputs, inputs, 1, 1)[..., 0, 0]

    def bias(self, outputs: int) -> Array:
        return self._read("bias", (outputs,))

    def _read(self, name: str, shape: tuple[int, ...]) -> Array:
        values = self.tensors.get(self.prefix + name)
        if values is None or values.shape != shape or not np.isfinite(values).all():
            raise EvfiError(f"the weights do not fit realtime: {self.prefix}{name} must be {shape} finite numbers")
        return values.astype(np.float32)


class Perceptron:
    """1x1 convolutions of a single pixel, through layers of these `sizes`."""

    def __init__(self, layers: Layers, *sizes: int) -> None:
        modules = [layers] if len(sizes) == 2 else [layers / 0, layers / 2]
        self._layers = [(x.matrix(sizes[i + 1], sizes[i]), x.bias(sizes[i + 1])) for i, x in enumerate(modules)]

    def __call__(self, values: Array) -> Array:
        for index, (matrix, bias) in enumerate(self._layers):
            values = matrix @ (np.maximum(values, 0.1 * values) if index else values) + bias
        return values
