"""The plain graph in ONNX Runtime on the CPU."""

from __future__ import annotations

import onnx
import onnxruntime

from evfi_ros.engines.base import Engine, Feed, Probe, Shared, as_floats, on_cpu
from evfi_ros.engines.graphs import fix_shapes, result_name, split
from evfi_ros.engines.session import Session


class OnnxRuntimeEngine(Engine):
    def __init__(self, graph: onnx.ModelProto, probe: Probe, threads: int, *, plain: bool = False) -> None:
        self.description = on_cpu(f"onnxruntime {onnxruntime.__version__}", threads)
        self._stages, feed = dict[str, Session](), as_floats(probe.inputs)
        for name, part in split(graph, probe.shapes).items():
            shapes = {value.name: feed[value.name].shape for value in part.graph.input}
            self._stages[name] = Session(fix_shapes(part, shapes).SerializeToString(), shapes, threads, plain=plain)
            if name == "share":
                feed |= self._stages[name](feed)

    def share(self, feed: Feed) -> Shared:
        feed = as_floats(feed)
        return feed | (self._stages["share"](feed) if "share" in self._stages else {})

    def run(self, stage: str, shared: Shared, feed: Feed) -> Feed:
        return {result_name(name): x for name, x in self._stages[stage]({**shared, **feed}).items()}
