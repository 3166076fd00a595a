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

shipped = {name: checkpoints.load(MODELS / f"{name}.safetensors")[0] for name in ("realtime", "deblur", "evfia")}
# Graphs without tensors take those of a weights file, which then needs no torch.
graphs = {
    "realtime.interpolate": shipped["realtime"],
    "realtime_format_1": Label("realtime", options_from_format_1({})),
    "deblur": shipped["deblur"],
    "evfia": shipped["evfia"],
}
for name in sys.argv[1:] or graphs:
    label = graphs[name]
    network = checkpoints.build(label.model, label.options).for_mode("interpolate")
    # The exporter would leave out a bias that starts at zero.
    for parameter in network.parameters():
        parameter.data.uniform_(0.01, 0.1)
    probe = make_probe(DESCRIPTORS[label.model](options=label.options), (64, 48), colour=True)
    graph = export(network, label, probe, any_size=True)
    set_parameters(graph, None)
    (MODELS / f"{name}.onnx").write_bytes(graph.SerializeToString())
for mode in ("interpolate", "predict"):
    write_with_weights(output=MODELS / f"realtime.{mode}.onnx", force=True, settings=Settings(mode=mode))
write_with_weights(output=MODELS / "evfia.onnx", force=True, settings=Settings(model="evfia"))
