"""TensorRT 10.3 to 11 and TensorRT-RTX, through the calls that they have in common."""

from __future__ import annotations

import logging
import platform
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
import safetensors.numpy

from evfi_ros.engines.base import Engine, Probe, Shapes, compare
from evfi_ros.engines.cache import cache_key, cached, keep, kept
from evfi_ros.engines.cuda import CudaDevice, describe_gpu, shared_memory, tensorrt_module
from evfi_ros.engines.device_engine import DeviceEngine
from evfi_ros.engines.graphs import fix_shapes, half_precision, keep_results, split
from evfi_ros.engines.picture_graphs import packing, unpacking
from evfi_ros.errors import EvfiError, require

_log = logging.getLogger(__name__)
_OPTIMIZATION_LEVEL = 3
_OLDEST = (10, 3)
# Of a Jetson's memory. By default the builder tries tactics that take all of it, and the system kills the process.
_WORKSPACE_SHARE = 0.25
_EARLIER = "the engine is from an earlier evfi_ros, or for another model; make it again with evfi export"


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


def _compile(graph: onnx.ModelProto, capability: int | None = None) -> tuple[bytes, Shapes]:
    """Return a graph's plan, and the shapes of its outputs."""
    trt, logger = _library()
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(graph.SerializeToString()):
        raise EvfiError(f"TensorRT cannot read the network: {parser.get_error(0).desc()}")
    shapes = {output.name: tuple(output.shape) for output in map(network.get_output, range(network.num_outputs))}
    config = builder.create_builder_config()
    config.builder_optimization_level = _OPTIMIZATION_LEVEL
    if capability is None and (memory := shared_memory()):
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, int(_WORKSPACE_SHARE * memory))
    if hasattr(trt, "ComputeCapability"):
        target = getattr(trt.ComputeCapability, f"SM{capability}" if capability else "CURRENT")
        config.num_compute_capabilities = 1
        config.set_compute_capability(target, 0)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise EvfiError("TensorRT could not compile the network; its own messages are above")
    return bytes(plan), shapes


def compile_plans(graph: onnx.ModelProto, probe: Probe, capability: int | None = None) -> bytes:
    """Return a file with an FP16 plan for each stage of the graph.

    TensorRT-RTX can compile with no GPU, for a compute `capability` such as 86.
    """
    if capability is not None:
        _check_capability(capability)
    shapes, plans = probe.shapes, {}
    for name, part in split(graph, shapes).items():
        if name == "estimate":
            # TensorRT-RTX 1.7 fails with an internal error when it fuses across these.
            keep_results(part, "GridSample")
        plan, outputs = _compile(half_precision(fix_shapes(part, shapes)), capability)
        shapes |= outputs
        plans[name] = np.frombuffer(plan, np.uint8)
    return safetensors.numpy.save(plans)


def _key(*parts: object) -> str:
    """Return a key for what TensorRT makes of `parts` on this machine."""
    trt, _ = _library()
    machine = describe_gpu(), platform.system(), platform.machine()
    return cache_key(*parts, "fp16", _OPTIMIZATION_LEVEL, trt.__name__, trt.__version__, *machine)


class _Plan:
    """One loaded plan. TensorRT-RTX compiles its kernels only now, unless they are in its runtime cache."""

    def __init__(self, runtime: Any, plan: bytes) -> None:
        trt, _ = _library()
        self._runtime = runtime
        self._engine = engine = runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise EvfiError(
                "TensorRT could not load the engine: it serves only the GPU and version that it was made for"
            )
        if hasattr(trt, "IRuntimeCache"):
            self._config, self._file = engine.create_runtime_config(), f"{_key(plan)}.kernels"
            self._kernels, self._known = self._config.create_runtime_cache(), kept(self._file)
            if self._known:
                self._kernels.deserialize(self._known)  # It ignores a file that is damaged, or from another driver.
            self._config.set_runtime_cache(self._kernels)
            self._context = engine.create_execution_context(self._config)
        else:
            self._kernels, self._context = None, engine.create_execution_context()
        if self._context is None:
            raise EvfiError("TensorRT could not start the engine; its own messages are above")
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self.shapes = {name: tuple(engine.get_tensor_shape(name)) for name in names}
        self.inputs = {name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT}

    def __del__(self) -> None:
        """Each of TensorRT's objects must go before the one that it was made from."""
        while vars(self):
            vars(self).popitem()

    def bind(self, place: Callable[[str, tuple[int, ...], int], range]) -> None:
        for name, shape in self.shapes.items():
            memory = place(name, shape, self._engine.get_tensor_dtype(name).itemsize)
            if not self._context.set_tensor_address(name, memory.start):
                raise EvfiError(f"TensorRT refused the memory for {name}")

    def enqueue(self, stream: int) -> None:
        if not self._context.execute_async_v3(stream):
            raise EvfiError("TensorRT failed to run the engine")

    def keep_kernels(self) -> None:
        if self._kernels is not None and (content := bytes(self._kernels.serialize() or b"")) != self._known:
            keep(self._file, content)


def _check_fit(plans: Mapping[str, _Plan], probe: Probe) -> None:
    """Refuse an engine file whose stages do not take this model's inputs."""
    made = {name for plan in plans.values() for name in plan.shapes.keys() - plan.inputs}
    taken = {name for plan in plans.values() for name in plan.inputs}
    if "draw" not in plans or ("estimate" in plans) != bool(probe.instant) or taken - made - probe.shapes.keys():
        raise EvfiError(_EARLIER)
    for name, shape in (item for plan in plans.values() for item in plan.shapes.items()):
        if probe.shapes.get(name, shape) != shape:
            raise EvfiError(
                f"the engine was compiled for inputs of {shape}, not {probe.shapes[name]}; "
                "make it again with evfi export, and the camera's --size and --colour"
            )


def _open_graph(runtime: Any, graph: onnx.ModelProto) -> _Plan:
    return cached(f"{_key(graph.SerializeToString())}.pictures", lambda: _compile(graph)[0], partial(_Plan, runtime))


class TensorRtEngine(DeviceEngine):
    """The network's plans, between two small ones for this camera's pictures, which are compiled here."""

    def __init__(self, content: bytes, probe: Probe, threads: int = 1) -> None:
        trt, logger = _library()
        super().__init__(device := CudaDevice(), probe, threads)
        self.description = f"{trt.__name__} {trt.__version__} ({describe_gpu()[0]}, FP16)"
        with device.active():
            runtime = trt.Runtime(logger)
            plans = {stage: _Plan(runtime, plan.tobytes()) for stage, plan in safetensors.numpy.load(content).items()}
            _check_fit(plans, probe)
            stages = {stage: [plan] for stage, plan in plans.items()}
            stages["share"] = [_open_graph(runtime, unpacking(self.pictures)), *stages.get("share", [])]
            stages["draw"].append(_open_graph(runtime, packing(self.pictures)))
            self._plans = [plan for steps in stages.values() for plan in steps]
            for plan in self._plans:
                plan.bind(self.place)
            stream = int(device.stream)
            self.record({name: [partial(x.enqueue, stream) for x in steps] for name, steps in stages.items()}, probe)
            for plan in self._plans:
                plan.keep_kernels()


def open_cached(graph: onnx.ModelProto, probe: Probe, threads: int, reference: Callable[[], Engine]) -> Engine:
    """Return the engine for this GPU and size. It must match `reference` once for each kind of picture."""
    opened: dict[bytes, Engine] = {}

    def open_checked(plans: bytes) -> Engine:
        if plans not in opened:
            engine = TensorRtEngine(plans, probe, threads)
            if not kept(verdict := f"{_key(plans, engine.pictures)}.checked"):
                keep(verdict, str(compare(engine, reference(), probe)).encode())
            opened[plans] = engine
        return opened[plans]

    def make() -> bytes:
        _log.warning("compiling a TensorRT engine for this picture size, once; it can take minutes")
        open_checked(plans := compile_plans(graph, probe))  # So that a wrong engine is not cached.
        return plans

    return cached(f"{_key(graph.SerializeToString(), probe.shapes)}.engine", make, open_checked)
