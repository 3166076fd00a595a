"""From a torch network to one ONNX graph."""

from __future__ import annotations

import copy
import logging
import warnings

import onnx
import torch
from torch import nn

from evfi_ros.engines.base import ESTIMATED_PREFIX, RESULTS, Probe, as_floats
from evfi_ros.engines.graphs import CALL_PREFIX, SHARED_PREFIX
from evfi_ros.networks.base import Network, Tensors
from evfi_ros.networks.label import Label
from evfi_ros.networks.operators import recorded_calls

# From opset 20 on, TensorRT does not know GridSample's name for bilinear, and silently samples the nearest pixel.
OPSET = 18
_CELL, _FULL_SIZE_CELL = 16, 8
_KEYFRAMES = ("earlier", "first", "second", "later")


class _Flat(nn.Module):
    """Shows the results of each stage and the calls of pixel operators as outputs, where an engine can cut."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensors) -> Tensors:
        with recorded_calls() as calls:
            shared = self.network.share(inputs)
            estimated, drawn = self.network.estimate(inputs | shared), self.network.draw(inputs | shared)
        results = {name: drawn[name] for name in RESULTS["draw"] if name in drawn}
        for prefix, tensors in ((SHARED_PREFIX, shared), (ESTIMATED_PREFIX, estimated), (CALL_PREFIX, calls)):
            results |= {prefix + name: x for name, x in tensors.items()}
        return results


def _of_any_size(inputs: Tensors) -> tuple[Tensors, dict[str, dict[int, object]]]:
    """Return inputs to trace with, and their free axes. Only keyframes beside a working size have their own size.

    The exporter would take a size of 1, or two equal sizes, for a fixed fact.
    """
    rows, columns = (torch.export.Dim(name, min=2, max=1024) for name in ("rows", "columns"))
    colours, height, width = map(torch.export.Dim, ("colours", "height", "width"))
    working = inputs.get("grey")
    examples, axes = {}, dict[str, dict[int, object]]()
    for name, x in inputs.items():
        step = _FULL_SIZE_CELL if working is None else _CELL * x.shape[2] // working.shape[2]
        if x.shape[2] == 1:
            examples[name], axes[name] = x, {}
        elif name in _KEYFRAMES and working is not None:
            examples[name], axes[name] = torch.rand(1, 3, 331, 523), {1: colours, 2: height, 3: width}
        else:
            examples[name] = torch.rand(1, x.shape[1], 7 * step, 11 * step)
            axes[name] = {1: colours} if name in _KEYFRAMES else {}
            axes[name] |= {2: step * rows, 3: step * columns}
    return examples, axes


def _output_names(flat: _Flat, inputs: Tensors) -> list[str]:
    """Run on tensors that have shapes but no values, which takes no time at any size."""
    return list(copy.deepcopy(flat).to("meta")({name: x.to("meta") for name, x in inputs.items()}))


def export(network: Network, label: Label, probe: Probe, *, any_size: bool) -> onnx.ModelProto:
    inputs = {name: torch.from_numpy(x) for name, x in as_floats(probe.inputs).items()}
    inputs, free_axes = _of_any_size(inputs) if any_size else (inputs, None)
    flat = _Flat(network).eval()
    for talkative in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(talkative).setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            flat,
            (),
            kwargs={"inputs": inputs},
            input_names=list(inputs),
            output_names=(names := _output_names(flat, inputs)),
            dynamic_shapes=free_axes and {"inputs": free_axes},
            opset_version=OPSET,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
        assert program is not None
        # Shown as inputs, parameters are not folded into other constants, so other weights can take their place.
        graph, given = program.model.graph, len(inputs)
        graph.inputs.extend(x for name, x in graph.initializers.items() if any_size and name.startswith("network."))
        program.optimize()
        del graph.inputs[given:]
        for value, name in zip(graph.outputs, names, strict=True):
            value.name = name  # The optimiser may have put another value in an output's place.
    model: onnx.ModelProto = program.model_proto
    # The exporter's notes hold stack traces, with the paths of this machine.
    del model.graph.value_info[:]
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.initializer):
        part.ClearField("metadata_props")
    onnx.helper.set_model_props(model, label.to_metadata())
    model.ir_version = 8  # The oldest with this opset, so that old runtimes read it.
    return model
