"""Changes to an exported ONNX graph, which need no torch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from evfi_ros.engines.base import ESTIMATED_PREFIX, RESULTS, Shapes
from evfi_ros.errors import EvfiError
from evfi_ros.items import Array

# An exported graph shows more than its results as outputs, to mark where it can be cut.
SHARED_PREFIX, CALL_PREFIX = "shared.", "call."
_PARAMETER_PREFIX = "network."

_HEAVY = {"Conv", "ConvTranspose"}
_SAFE_IN_HALF = {"Relu", "LeakyRelu", "MaxPool", "Concat", "Add"}


def result_name(output: str) -> str:
    return output.removeprefix(ESTIMATED_PREFIX)


def stage_outputs(model: ModelProto) -> dict[str, list[str]]:
    """Return the outputs of each stage that the graph has, in the order in which they run."""
    outputs = [output.name for output in model.graph.output]
    stages = {
        "share": [name for name in outputs if name.startswith(SHARED_PREFIX)],
        "estimate": [name for name in outputs if name.startswith(ESTIMATED_PREFIX)],
        "draw": [name for name in outputs if name in RESULTS["draw"]],
    }
    return {stage: names for stage, names in stages.items() if names}


def split(model: ModelProto, shapes: Shapes) -> dict[str, ModelProto]:
    """Return a graph for each stage."""
    wiring, stages = Wiring(with_known_shapes(model, shapes)), stage_outputs(model)
    shared = set(stages.get("share", []))
    return {stage: wiring.between(set() if stage == "share" else shared, outputs) for stage, outputs in stages.items()}


class Wiring:
    """What each node of a graph reads and makes, in plain lists, which are far quicker to walk than its messages."""

    def __init__(self, model: ModelProto) -> None:
        self._model = model
        self.inputs = {value.name: value for value in model.graph.input}
        self.kinds = [node.op_type for node in model.graph.node]
        self.reads = [list(node.input) for node in model.graph.node]
        self.makes = [list(node.output) for node in model.graph.node]
        self._makers = {name: index for index, names in enumerate(self.makes) for name in names}
        self._constants = {tensor.name: tensor for tensor in model.graph.initializer}

    def nodes_for(self, given: Set[str], outputs: Iterable[str]) -> list[int]:
        """Return, in order, the nodes that lead from the graph's inputs and the tensors `given` to `outputs`."""
        nodes, wanted = set(), list(outputs)
        while wanted:
            if (name := wanted.pop()) not in given and name in self._makers and self._makers[name] not in nodes:
                nodes.add(self._makers[name])
                wanted += self.reads[self._makers[name]]
        return sorted(nodes)

    def between(self, given: Set[str], outputs: list[str]) -> ModelProto:
        """Return those nodes as a graph."""
        model, nodes = self._model, self.nodes_for(given, outputs)
        needed = sorted({name for index in nodes for name in self.reads[index]})
        sources = [
            self.inputs.get(name) or helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 4)
            for name in needed
            if name in given or name in self.inputs
        ]
        part = helper.make_graph(
            [model.graph.node[index] for index in nodes],
            model.graph.name,
            sources,
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            [self._constants[name] for name in needed if name in self._constants],
        )
        return helper.make_model(part, opset_imports=model.opset_import, ir_version=model.ir_version)


def with_known_shapes(model: ModelProto, shapes: Shapes) -> ModelProto:
    """Return a copy that does not ask for an input's size, so that no stage needs an input for that alone."""
    known = ModelProto()
    known.CopyFrom(model)
    for node in known.graph.node:
        if node.op_type == "Shape" and node.input[0] in shapes:
            axes = {attribute.name: attribute.i for attribute in node.attribute}
            sizes = np.array(shapes[node.input[0]][axes.get("start") : axes.get("end")], np.int64)
            node.CopyFrom(helper.make_node("Constant", [], node.output, value=numpy_helper.from_array(sizes)))
    return known


def parameters(model: ModelProto) -> dict[str, Array]:
    """Return the network's tensors, by their names in torch."""
    tensors = (x for x in model.graph.initializer if x.name.startswith(_PARAMETER_PREFIX))
    return {x.name.removeprefix(_PARAMETER_PREFIX): numpy_helper.to_array(x) for x in tensors}


def parameter_shapes(model: ModelProto) -> dict[str, tuple[int, ...]]:
    tensors = (x for x in model.graph.initializer if x.name.startswith(_PARAMETER_PREFIX))
    return {x.name.removeprefix(_PARAMETER_PREFIX): tuple(x.dims) for x in tensors}


def set_parameters(model: ModelProto, tensors: Mapping[str, Array] | None) -> None:
    """Replace the network's tensors in place. None leaves only their shapes."""
    for x in model.graph.initializer:
        if x.name.startswith(_PARAMETER_PREFIX):
            x.raw_data = tensors[x.name.removeprefix(_PARAMETER_PREFIX)].astype("<f4").tobytes() if tensors else b""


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


def keep_results(model: ModelProto, kind: str) -> None:
    """Make what the nodes of that `kind` give outputs too, in place, so that a compiler must hold it whole."""
    names = (node.output[0] for node in model.graph.node if node.op_type == kind)
    model.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names)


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
