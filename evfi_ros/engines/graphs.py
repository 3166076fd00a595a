"""Changes to an exported ONNX graph, which need no torch."""

from __future__ import annotations

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from evfi_ros.engines.base import Shapes
from evfi_ros.errors import EvfiError

SHARED_PREFIX = "shared."

_HEAVY = {"Conv", "ConvTranspose"}
_SAFE_IN_HALF = {"Relu", "LeakyRelu", "MaxPool", "Concat", "Add"}


def split(model: ModelProto) -> tuple[ModelProto | None, ModelProto]:
    """Return the part that runs once for a pair of keyframes, if there is one, and the part for each frame."""
    outputs = [output.name for output in model.graph.output]
    shared = [name for name in outputs if name.startswith(SHARED_PREFIX)]
    results = [name for name in outputs if name not in shared]
    return between(model, [], shared) if shared else None, between(model, shared, results)


def between(model: ModelProto, given: list[str], outputs: list[str]) -> ModelProto:
    """Return what computes `outputs` from the graph's inputs and the tensors `given`."""
    graph, needed, nodes = model.graph, set(outputs), []
    for node in reversed(graph.node):
        if needed.intersection(node.output).difference(given):
            needed.update(node.input)
            nodes.append(node)
    sources = [value for value in graph.input if value.name not in given]
    sources += [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 4) for name in given]
    part = helper.make_graph(
        nodes[::-1],
        graph.name,
        [value for value in sources if value.name in needed],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [tensor for tensor in graph.initializer if tensor.name in needed],
    )
    return helper.make_model(part, opset_imports=model.opset_import, ir_version=model.ir_version)


def fix_shapes(model: ModelProto, shapes: Shapes) -> ModelProto:
    """Give the inputs their sizes, in place, so that a runtime can fold all arithmetic on sizes."""
    for value in model.graph.input:
        dims, wanted = value.type.tensor_type.shape.dim, shapes[value.name]
        if any(dim.dim_value not in (0, size) for dim, size in zip(dims, wanted, strict=True)):
            exported = tuple(dim.dim_value for dim in dims)
            raise EvfiError(f"the ONNX file was exported for inputs of {exported}, not {wanted}; export it with --size")
        for dim, size in zip(dims, wanted, strict=True):
            dim.dim_value = size
    return model


def half_precision(model: ModelProto) -> ModelProto:
    """Return the graph with its convolutions, and what merely passes their results on, in FP16.

    All else stays in FP32: sampling grids, normalisations and sums over the picture. The precision is
    written as casts, because TensorRT 11 takes it from the graph alone.
    """
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    nodes: list[NodeProto] = []
    half_constants: list[TensorProto] = []
    in_half: dict[str, str] = {}
    only_in_half: set[str] = set()
    born_in_half: set[str] = set()

    def as_half(name: str) -> str:
        if name and name not in in_half:
            in_half[name] = f"{name}.fp16"
            if name in constants:
                values = numpy_helper.to_array(constants[name]).astype(np.float16)
                half_constants.append(numpy_helper.from_array(values, in_half[name]))
            else:
                nodes.append(helper.make_node("Cast", [name], [in_half[name]], to=TensorProto.FLOAT16))
        return in_half.get(name, name)

    def restore(name: str) -> None:
        if name in only_in_half:
            only_in_half.remove(name)
            nodes.append(helper.make_node("Cast", [in_half[name]], [name], to=TensorProto.FLOAT))

    for original in graph.node:
        node = NodeProto()
        node.CopyFrom(original)
        if node.op_type in _HEAVY or (node.op_type in _SAFE_IN_HALF and born_in_half.issuperset(node.input)):
            node.input[:] = [as_half(name) for name in node.input]
            result = node.output[0]
            node.output[0] = in_half[result] = f"{result}.fp16"
            only_in_half.add(result)
            born_in_half.add(result)
        else:
            for name in node.input:
                restore(name)
        nodes.append(node)
    for output in graph.output:
        restore(output.name)

    used = {name for node in nodes for name in node.input}
    tensors = [tensor for tensor in (*graph.initializer, *half_constants) if tensor.name in used]
    converted = helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors)
    return helper.make_model(converted, opset_imports=model.opset_import, ir_version=model.ir_version)
