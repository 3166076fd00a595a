"""Exports the graphs in models/ again, in a few minutes. Run it after any change to `realtime`'s layers."""

from evfi_ros.cli.export import export as write_with_weights
from evfi_ros.engines.export import export
from evfi_ros.engines.graphs import set_parameters
from evfi_ros.networks import checkpoints
from evfi_ros.networks.label import Label
from evfi_ros.networks.realtime.migration import options_from_format_1
from evfi_ros.shipped import MODELS
from evfi_ros.stream.models.realtime import RealtimeModel
from evfi_ros.stream.probe import make_probe
from evfi_ros.stream.settings import Settings

shipped = checkpoints.load(MODELS / "realtime.safetensors")[0].options
probe = make_probe(RealtimeModel(), (64, 48), colour=True)
# The second graph takes the tensors of earlier weights, so that those need no torch either.
for name, options in {"realtime.interpolate": shipped, "realtime_format_1": options_from_format_1({})}.items():
    graph = export(checkpoints.build("realtime", options).interpolate, Label("realtime", options), probe, any_size=True)
    set_parameters(graph, None)
    (MODELS / f"{name}.onnx").write_bytes(graph.SerializeToString())
for mode in ("interpolate", "predict"):
    write_with_weights(output=MODELS / f"realtime.{mode}.onnx", force=True, settings=Settings(mode=mode))
