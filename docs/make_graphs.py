"""Exports the graphs in models/ again, in a few minutes. Run it after any change to our own layers."""

import sys

from evfi_ros.cli.export import export as write_with_weights
from evfi_ros.engines.export import export
from evfi_ros.engines.graphs import set_parameters
from evfi_ros.networks import checkpoints
from evfi_ros.networks.label import Label
from evfi_ros.networks.realtime.migration import options_from_format_1
from evfi_ros.shipped import MODELS
from evfi_ros.stream.models import MODELS as DESCRIPTORS
from evfi_ros.stream.probe import make_probe
from evfi_ros.stream.settings import Settings

shipped = checkpoints.load(MODELS / "realtime.safetensors")[0].options
restoring = checkpoints.load(MODELS / "deblur.safetensors")[0].options
# Graphs without tensors take those of a weights file, which then needs no torch.
graphs = {
    "realtime.interpolate": Label("realtime", shipped),
    "realtime_format_1": Label("realtime", options_from_format_1({})),
    "deblur": Label("deblur", restoring),
}
for name in sys.argv[1:] or graphs:
    label = graphs[name]
    network = checkpoints.build(label.model, label.options).for_mode("interpolate")
    graph = export(network, label, make_probe(DESCRIPTORS[label.model](), (64, 48), colour=True), any_size=True)
    set_parameters(graph, None)
    (MODELS / f"{name}.onnx").write_bytes(graph.SerializeToString())
for mode in ("interpolate", "predict"):
    write_with_weights(output=MODELS / f"realtime.{mode}.onnx", force=True, settings=Settings(mode=mode))
