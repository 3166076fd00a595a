"""ONNX Runtime on the CPU."""

from __future__ import annotations

import math

import onnx
import onnxruntime

from evfi_ros.engines.base import Engine, Feed, Probe, Shapes, on_cpu
from evfi_ros.engines.graphs import fix_shapes, split

_LARGE_INPUT = 12_000_000  # Values; more than any input of realtime at 1920x1080.


class Session:
    def __init__(self, part: onnx.ModelProto, shapes: Shapes, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Idle threads would otherwise spin between frames, on cores that the robot needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if max(map(math.prod, shapes.values())) > _LARGE_INPUT:
            # Its own planning keeps buffers for later, which costs the published networks gigabytes.
            options.enable_cpu_mem_arena = options.enable_mem_pattern = options.enable_mem_reuse = False
            options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        content = fix_shapes(part, shapes).SerializeToString()
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self._inputs = [value.name for value in part.graph.input]
        self._outputs = [value.name for value in part.graph.output]

    def __call__(self, feed: Feed) -> Feed:
        results = self._session.run(self._outputs, {name: feed[name] for name in self._inputs})
        return dict(zip(self._outputs, results, strict=True))


class OnnxRuntimeEngine(Engine):
    def __init__(self, graph: onnx.ModelProto, probe: Probe, threads: int) -> None:
        self.description = on_cpu(f"onnxruntime {onnxruntime.__version__}", threads)
        shared_part, frame_part = split(graph)
        self._share = Session(shared_part, probe.shapes, threads) if shared_part else None
        self.share(probe.shared)
        self._draw = Session(frame_part, probe.shapes | {name: x.shape for name, x in self._shared.items()}, threads)

    def share(self, feed: Feed) -> None:
        self._shared = feed | (self._share(feed) if self._share else {})

    def draw(self, feed: Feed) -> Feed:
        return self._draw(self._shared | feed)
