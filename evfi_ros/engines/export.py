"""From a torch network to one ONNX graph."""

from __future__ import annotations

import copy
import logging
import warnings

import onnx
import torch
from torch import Tensor, nn

from evfi_ros.engines.base import RESULTS, Probe
from evfi_ros.engines.graphs import SHARED_PREFIX
from evfi_ros.networks.base import Network, Tensors
from evfi_ros.networks.label import Label

# From opset 20 on, TensorRT does not know GridSample's name for bilinear, and silently samples the nearest pixel.
OPSET = 18
_CELL = 16


class _Flat(nn.Module):
    """Shows the results of `share` as outputs too, so that an engine can cut the graph there."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensors) -> Tensors:
        shared = self.network.share(inputs)
        drawn = self.network.draw(inputs | shared)
        results = {name: drawn[name] for name in RESULTS if name in drawn}
        return results | {SHARED_PREFIX + name: x for name, x in shared.items()}


def _free_sizes(inputs: Tensors) -> dict[str, dict[int, object]]:
    """Free the height, width and colours, keeping each input's size in proportion to the keyframes'."""
    rows, columns = (torch.export.Dim(name, min=2, max=1024) for name in ("rows", "columns"))
    colours = torch.export.Dim("colours")
    cells = inputs["first"].shape[2] // _CELL

    def axes(name: str, x: Tensor) -> dict[int, object]:
        if x.shape[2] == 1:
            return {}
        step = x.shape[2] // cells
        return {2: step * rows, 3: step * columns} | ({1: colours} if name in ("first", "second") else {})

    return {name: axes(name, x) for name, x in inputs.items()}


def _output_names(flat: _Flat, inputs: Tensors) -> list[str]:
    """Run on tensors that have shapes but no values, which takes no time at any size."""
    return list(copy.deepcopy(flat).to("meta")({name: x.to("meta") for name, x in inputs.items()}))


def export(network: Network, label: Label, probe: Probe, *, any_size: bool) -> onnx.ModelProto:
    inputs = {name: torch.from_numpy(x) for name, x in (probe.shared | probe.frame).items()}
    if any_size:
        # The exporter would take a size of 1, or two equal sizes, for a fixed fact.
        height, width = inputs["first"].shape[2:]
        inputs = {
            name: x
            if x.shape[2] == 1
            else torch.rand(
                1,
                3 if name in ("first", "second") else x.shape[1],
                112 * x.shape[2] // height,
                176 * x.shape[3] // width,
            )
            for name, x in inputs.items()
        }
    flat = _Flat(network).eval()
    for talkative in ("torch.onnx", "onnxscript"):
        logging.getLogger(talkative).setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            flat,
            (),
            kwargs={"inputs": inputs},
            input_names=list(inputs),
            output_names=_output_names(flat, inputs),
            dynamic_shapes={"inputs": _free_sizes(inputs)} if any_size else None,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    # The exporter's notes hold stack traces, with the paths of this machine.
    del model.graph.value_info[:]
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.initializer):
        part.ClearField("metadata_props")
    onnx.helper.set_model_props(model, label.to_metadata())
    model.ir_version = 8  # The oldest with this opset, so that old runtimes read it.
    return model
