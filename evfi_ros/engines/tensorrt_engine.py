"""TensorRT 10.3 to 11 and TensorRT-RTX, through the calls that they have in common."""

from __future__ import annotations

import logging
import platform
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import onnx
import safetensors.numpy

from evfi_ros.engines.base import RESULTS, DeviceEngine, Engine, Feed, Probe, compare
from evfi_ros.engines.cache import cache_key, cached
from evfi_ros.engines.cuda import DeviceTensors, describe_gpu, tensorrt_module
from evfi_ros.engines.graphs import ESTIMATED_PREFIX, fix_shapes, half_precision, keep_results, result_name, split
from evfi_ros.errors import EvfiError, require

_log = logging.getLogger(__name__)
_OPTIMIZATION_LEVEL = 3
_OLDEST = (10, 3)


@cache
def _library() -> tuple[Any, Any]:
    """Return the module, and the one logger that TensorRT wants for a whole process."""
    trt = require(tensorrt_module() or "tensorrt", "tensorrt", "the tensorrt backend")
    if trt.__name__ == "tensorrt" and tuple(map(int, trt.__version__.split(".")[:2])) < _OLDEST:
        raise EvfiError(f"TensorRT {trt.__version__} is too old: install 10.3 or later")
    return trt, trt.Logger(trt.Logger.ERROR)


def _check_capability(capability: int) -> None:
    advice = "for any other GPU, such as a Jetson Orin's 87, compile on the Jetson or that machine, without this flag"
    if tensorrt_module() != "tensorrt_rtx":
        raise EvfiError(f"--capability needs tensorrt-rtx-cu12 in place of TensorRT, and an RTX GPU; {advice}")
    known = [name[2:] for name in _library()[0].ComputeCapability.__members__ if name.startswith("SM")]
    if str(capability) not in known:
        raise EvfiError(f"--capability {capability}: TensorRT-RTX compiles for {', '.join(known)}; {advice}")


def compile_plans(graph: onnx.ModelProto, probe: Probe, capability: int | None = None) -> bytes:
    """Return a file with an FP16 plan for each part of the graph.

    TensorRT-RTX can compile with no GPU, for a compute `capability` such as 86.
    """
    if capability is not None:
        _check_capability(capability)
    trt, logger = _library()
    builder, shapes, plans = trt.Builder(logger), probe.shapes, {}
    for name, part in split(graph, shapes).items():
        if name == "estimate":
            # TensorRT-RTX 1.7 fails with an internal error when it fuses across these.
            keep_results(part, "GridSample")
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, logger)
        if not parser.parse(half_precision(fix_shapes(part, shapes)).SerializeToString()):
            raise EvfiError(f"TensorRT cannot read the network: {parser.get_error(0).desc()}")
        shapes |= {output.name: tuple(output.shape) for output in map(network.get_output, range(network.num_outputs))}
        config = builder.create_builder_config()
        config.builder_optimization_level = _OPTIMIZATION_LEVEL
        if hasattr(trt, "ComputeCapability"):
            target = getattr(trt.ComputeCapability, f"SM{capability}" if capability else "CURRENT")
            config.num_compute_capabilities = 1
            config.set_compute_capability(target, 0)
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise EvfiError("TensorRT could not compile the network; its own messages are above")
        plans[name] = np.frombuffer(bytes(plan), np.uint8)
    return safetensors.numpy.save(plans)


class TensorRtEngine(DeviceEngine):
    def __init__(self, plans: bytes, probe: Probe) -> None:
        trt, logger = _library()
        self.description = f"{trt.__name__} {trt.__version__} ({describe_gpu()[0]}, FP16)"
        self._tensors = DeviceTensors()
        self._runtime = trt.Runtime(logger)
        self._stages = {}
        for stage, plan in safetensors.numpy.load(plans).items():
            engine = self._runtime.deserialize_cuda_engine(plan.tobytes())
            context = None if engine is None else engine.create_execution_context()
            if context is None:
                raise EvfiError("TensorRT could not load the engine")
            for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
                shape = tuple(engine.get_tensor_shape(name))
                if probe.shapes.get(name, shape) != shape:
                    raise EvfiError(f"the engine was compiled for inputs of {shape}, not {probe.shapes[name]}")
                context.set_tensor_address(name, self._tensors.address(name, shape))
            self._stages[stage] = engine, context
        if probe.instant and "estimate" not in self._stages:
            raise EvfiError("the engine is from an earlier evfi_ros; make it again with evfi export")

    def _execute(self, stage: str, feed: Feed) -> Feed:
        self._tensors.upload(feed)
        if stage in self._stages and not self._stages[stage][1].execute_async_v3(int(self._tensors.stream)):
            raise EvfiError("TensorRT failed to run the engine")
        outputs = tuple(ESTIMATED_PREFIX * (stage == "estimate") + name for name in RESULTS.get(stage, ()))
        return {result_name(name): x for name, x in self._tensors.download(outputs).items()}


def open_cached(graph: onnx.ModelProto, probe: Probe, reference: Callable[[], Engine]) -> Engine:
    """Return the engine for this GPU and size. Only engines that match `reference` are cached."""

    def make() -> bytes:
        _log.warning("compiling a TensorRT engine for this picture size, once; it can take minutes")
        plans = compile_plans(graph, probe)
        compare(TensorRtEngine(plans, probe), reference(), probe)
        return plans

    trt, _ = _library()
    parts = graph.SerializeToString(), probe.shapes, "fp16", _OPTIMIZATION_LEVEL, trt.__name__, trt.__version__
    key = cache_key(*parts, describe_gpu(), platform.system(), platform.machine())
    return cached(f"{key}.engine", make, lambda plans: TensorRtEngine(plans, probe))
