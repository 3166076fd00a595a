"""ONNX graphs between a camera's bytes and a network's planes. They are apart from it, so that it serves any camera."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from evfi_ros.engines.pictures import GAIN, MEAN, WHITE, Pictures, pixels_name

_FIGURE = (1, 1, 1, 1)


class _Graph:
    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []

    def take(self, name: str, shape: tuple[int, ...], kind: int = TensorProto.FLOAT) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def add(self, operator: str, *inputs: str | float | list[int], **attributes: Any) -> str:
        """Return the name of the node's result. An input is a name, a float or a list of integers."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self._nodes.append(helper.make_node(operator, names, [f"step{len(self._nodes)}"], **attributes))
        return self._nodes[-1].output[0]

    def give_last(self, name: str, shape: tuple[int, ...], kind: int = TensorProto.FLOAT) -> None:
        self._nodes[-1].output[0] = name
        self._outputs.append(helper.make_tensor_value_info(name, kind, shape))

    def _constant(self, value: float | list[int]) -> str:
        values = np.array(value, np.int64 if isinstance(value, list) else np.float32)
        self._constants.append(numpy_helper.from_array(values, f"constant{len(self._constants)}"))
        return self._constants[-1].name

    def model(self) -> ModelProto:
        graph = helper.make_graph(self._nodes, "pictures", self._inputs, self._outputs, self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def unpacking(pictures: Pictures) -> ModelProto:
    graph = _Graph()
    gain, (rows, columns) = graph.take(GAIN, _FIGURE), pictures.margins
    for name in pictures.names:
        # A cast is all that TensorRT does with bytes.
        pixels = graph.take(pixels_name(name), pictures.bytes_shape, TensorProto.UINT8)
        x = graph.add("Transpose", graph.add("Cast", pixels, to=TensorProto.FLOAT), perm=[3, 2, 0, 1])
        if pictures.dtype.itemsize == 2:
            low, high = (graph.add("Slice", x, [index], [index + 1], [0]) for index in (0, 1))
            x = graph.add("Add", low, graph.add("Mul", high, 256.0))
        x = graph.add("Div", x, gain)
        if rows or columns:
            x = graph.add("Pad", x, [0, 0, 0, 0, 0, 0, rows, columns], mode=pictures.padding)
        if pictures.planes[1] > pictures.shape[1]:
            graph.add("Concat", *[x] * pictures.planes[1], axis=1)
        graph.give_last(name, pictures.planes)
    return graph.model()


def packing(pictures: Pictures) -> ModelProto:
    graph = _Graph()
    x, gain, white = graph.take("image", pictures.planes), graph.take(GAIN, _FIGURE), graph.take(WHITE, _FIGURE)
    if any(pictures.margins):
        x = graph.add("Slice", x, [0, 0], list(pictures.shape[2:]), [2, 3])
    graph.add("ReduceMean", x, [0, 1, 2, 3])
    graph.give_last(MEAN, _FIGURE)
    if pictures.planes[1] > pictures.shape[1]:
        x = graph.add("ReduceMean", x, [1])
    x = graph.add("Floor", graph.add("Add", graph.add("Mul", x, gain), 0.5))
    x = graph.add("Min", graph.add("Max", x, 0.0), white)
    if pictures.dtype.itemsize == 2:
        high = graph.add("Floor", graph.add("Mul", x, 1 / 256))
        x = graph.add("Concat", graph.add("Sub", x, graph.add("Mul", high, 256.0)), high, axis=0)
    graph.add("Cast", graph.add("Transpose", x, perm=[2, 3, 1, 0]), to=TensorProto.UINT8)
    graph.give_last(pixels_name("image"), pictures.bytes_shape, TensorProto.UINT8)
    return graph.model()
