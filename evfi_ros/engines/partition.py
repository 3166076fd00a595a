"""Cutting an exported graph around its pixel operators, so that kernels can take their place."""

from __future__ import annotations

from collections.abc import Collection, Set

from onnx import ModelProto, helper

from evfi_ros.engines.base import axis_name
from evfi_ros.engines.graphs import CALL_PREFIX, Wiring, result_name, stage_outputs
from evfi_ros.engines.plan import Call, Part, Stage


def _skip_copies(model: ModelProto) -> dict[str, str]:
    """Give each tensor one name, in place, and return the names that have gone with those that replace them."""
    originals: dict[str, str] = {}
    for node in model.graph.node:
        if not originals.keys().isdisjoint(node.input):
            node.input[:] = [originals.get(name, name) for name in node.input]
        if node.op_type == "Identity":
            originals[node.output[0]] = node.input[0]
    return originals


def _calls(model: ModelProto, originals: dict[str, str]) -> list[Call]:
    calls: dict[str, Call] = {}
    for name in (value.name for value in model.graph.output if value.name.startswith(CALL_PREFIX)):
        operator, number, side, _ = name.removeprefix(CALL_PREFIX).split(".")
        call = calls.setdefault(number, Call(operator=operator, inputs=[], outputs=[]))
        (call.inputs if side == "in" else call.outputs).append(originals.get(name, name))
    return list(calls.values())


def _constants_as_nodes(model: ModelProto, names: set[str]) -> None:
    """A piece can give a call only what a node makes."""
    for tensor in [tensor for tensor in model.graph.initializer if tensor.name in names]:
        model.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
        model.graph.initializer.remove(tensor)


def partition(graph: ModelProto, operators: Collection[str]) -> dict[str, Stage]:
    (model := ModelProto()).CopyFrom(graph)
    originals = _skip_copies(model)
    calls = [call for call in _calls(model, originals) if call.operator in operators]
    _constants_as_nodes(model, {name for call in calls for name in call.inputs})
    stages, shared, wiring = {}, list[str](), Wiring(model)
    for stage, names in stage_outputs(model).items():
        results = {result_name(name): originals.get(name, name) for name in names}
        pieces = _pieces(wiring, calls, shared, list(results.values()))
        if stage == "share":
            shared, results = list(results.values()), {name: name for name in results.values()}
        stages[stage] = Stage(pieces=pieces, results=results)
    return stages


def _part(model: ModelProto) -> Part:
    """Name each input's axes, so that a session can be told their sizes."""
    for value in model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            dim.dim_param = axis_name(value.name, axis)
    return Part(inputs=[value.name for value in model.graph.input], graph=model.SerializeToString().hex())


def _descendants(
    wiring: Wiring, names: Set[str], given: Set[str] = frozenset(), *, through_sizes: bool = True
) -> set[str]:
    """Return `names`, and all that is made from them apart from what is `given`."""
    found = set(names)
    for kind, inputs, products in zip(wiring.kinds, wiring.reads, wiring.makes, strict=True):
        if (through_sizes or kind != "Shape") and not found.isdisjoint(inputs):
            found.update(name for name in products if name not in given)
    return found


def _pieces(wiring: Wiring, calls: list[Call], given: list[str], results: list[str]) -> list[Part | Call]:
    known = {*given, *wiring.inputs, *(name for call in calls for name in call.outputs)}

    def reads_for(goal: list[str]) -> set[str]:
        return {*goal, *(name for node in wiring.nodes_for(known, goal) for name in wiring.reads[node])}

    needed, used = reads_for(results), list[Call]()
    for call in reversed(calls):
        if not needed.isdisjoint(set(call.outputs).difference(given)):
            used.insert(0, call)
            needed |= reads_for(call.inputs)

    # A call that lacks something is preceded by all that can be done by then, so that there are few pieces.
    # Each piece works out constants and sizes for itself.
    varying, goals = _descendants(wiring, known, through_sizes=False), [*(call.inputs for call in used), results]
    made, reads, sources = [], [], known.copy()
    for index, goal in enumerate(goals):
        waiting = _descendants(wiring, {name for call in used[index:] for name in call.outputs}, sources)
        work = goal if known.issuperset(goal) else [*goal, *(needed & varying) - waiting - known]
        names = (name for node in wiring.nodes_for(known, work) for name in wiring.makes[node])
        made.append({name for name in names if name in varying or name in goal})
        reads.append(reads_for(work))
        known |= made[-1]
    pieces: list[Part | Call] = []
    for index, goal in enumerate(goals):
        if outputs := sorted(made[index] & set(goal).union(*reads[index + 1 :])):
            pieces.append(_part(wiring.between(known.difference(*made[index:]), outputs)))
        pieces += used[index : index + 1]
    return pieces
