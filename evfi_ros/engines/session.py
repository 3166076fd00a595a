"""One graph in ONNX Runtime on the CPU. This needs no `onnx`, which takes a second to import."""

from __future__ import annotations

import math

import onnxruntime

from evfi_ros.engines.base import Feed, Shapes, axis_name

_LARGE_INPUT = 12_000_000  # Values; more than any input of realtime at 1920x1080.


class Session:
    """`plain` runs the graph node by node as it is written, which is slow, but quick to start."""

    def __init__(self, content: bytes, shapes: Shapes, threads: int, *, plain: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Idle threads would otherwise spin between frames, on cores that the robot needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        for name, shape in shapes.items():
            for axis, size in enumerate(shape):
                options.add_free_dimension_override_by_name(axis_name(name, axis), size)
        if plain:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if any(math.prod(shape) > _LARGE_INPUT for shape in shapes.values()):
            # Its own planning keeps buffers for later, which costs the published networks gigabytes.
            options.enable_cpu_mem_arena = options.enable_mem_pattern = options.enable_mem_reuse = False
            options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self._inputs = [value.name for value in self._session.get_inputs()]
        self._outputs = [value.name for value in self._session.get_outputs()]

    def __call__(self, feed: Feed) -> Feed:
        results = self._session.run(self._outputs, {name: feed[name] for name in self._inputs})
        return dict(zip(self._outputs, results, strict=True))
