"""The table of backends, fastest first, and the choice between them."""

from __future__ import annotations

import importlib.util
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evfi_ros.engines.base import Engine, Probe, compare
from evfi_ros.engines.cuda import has_gpu, tensorrt_module
from evfi_ros.engines.threads import Threads
from evfi_ros.engines.weights import Weights
from evfi_ros.errors import EvfiError, blame, install_hint

# Each backend imports its library when it is opened: onnx alone takes a third of the time to the first frame.
if TYPE_CHECKING:
    import onnx

_log = logging.getLogger(__name__)
_MOST_THREADS = 8


def default_threads() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_THREADS)


@dataclass
class EngineSpec:
    """Everything that an engine is built from.

    Attributes:
        small_probe: Makes a probe that is quick to run.
        made: The `graph`, the `plan` and the `threads`, once they are. Specs share them if the graph serves `any_size`.
    """

    weights: Weights
    mode: str
    any_size: bool
    probe: Probe
    small_probe: Callable[[], Probe]
    threads: int | None
    engine_file: Path | None
    made: dict[str, Any]

    @property
    def cpu_threads(self) -> int:
        return self.threads or default_threads()

    @property
    def graph(self) -> onnx.ModelProto:
        if "graph" not in self.made:
            self.made["graph"] = self.weights.graph(self.mode, self.probe, any_size=self.any_size)
        return self.made["graph"]


def onnxruntime_cpu(spec: EngineSpec) -> Engine:
    """The whole graph in FP32, which is also the reference for TensorRT."""
    from evfi_ros.engines.onnxruntime_engine import OnnxRuntimeEngine

    return OnnxRuntimeEngine(spec.graph, spec.probe, spec.cpu_threads)


def numba_cpu(spec: EngineSpec) -> Engine:
    """The kernels serve every size, so one check on a small picture holds for all."""
    from evfi_ros.engines.numba_engine import NumbaEngine, checked_plan

    if "plan" not in spec.made:
        identity = f"{spec.weights.identity} {spec.mode}"
        spec.made["plan"] = checked_plan(lambda: spec.graph, identity, spec.small_probe())
    return NumbaEngine(spec.made["plan"], spec.probe, spec.made.setdefault("threads", Threads(spec.cpu_threads)))


def torch_eager(spec: EngineSpec, device: str = "cpu") -> Engine:
    network = spec.weights.network.for_mode(spec.mode)
    import torch

    from evfi_ros.engines.torch_engine import EagerEngine

    if device == "cuda" and not torch.cuda.is_available():
        raise EvfiError("this torch was built without CUDA; install a CUDA build to use the GPU")
    return EagerEngine(network, device)


def torch_half(spec: EngineSpec, device: str = "cuda", *, tensorrt: bool = False) -> Engine:
    reference = torch_eager(spec, device)
    from evfi_ros.engines.torch_device import TorchDevice
    from evfi_ros.engines.torch_engine import TorchEngine

    network = spec.weights.network.for_mode(spec.mode)
    engine = TorchEngine(network, spec.probe, TorchDevice(device), spec.cpu_threads, tensorrt=tensorrt)
    compare(engine, reference, spec.probe)
    return engine


def _tensorrt(spec: EngineSpec) -> Engine:
    from evfi_ros.engines import tensorrt_engine

    if spec.engine_file:
        with blame(spec.engine_file):
            engine = tensorrt_engine.TensorRtEngine(spec.engine_file.read_bytes(), spec.probe, spec.cpu_threads)
            compare(engine, onnxruntime_cpu(spec), spec.probe)
        return engine
    return tensorrt_engine.open_cached(spec.graph, spec.probe, spec.cpu_threads, lambda: onnxruntime_cpu(spec))


@dataclass(frozen=True)
class Route:
    """One way to run a network. `modules` must be installed, from the pip extra named like the backend."""

    backend: str
    name: str
    open: Callable[[EngineSpec], Engine]
    modules: tuple[str, ...] = ()
    needs_gpu: bool = False

    def obstacle(self) -> str | None:
        for module in self.modules:
            if not importlib.util.find_spec(module):
                return f"needs {module}: {install_hint(self.backend)}"
        return "needs an NVIDIA GPU and its driver, and found none" if self.needs_gpu and not has_gpu() else None


def routes(backend: str, weights: Weights) -> list[Route]:
    """Return the ways to run `weights` on `backend` that this machine has, fastest first."""
    trt = tensorrt_module() or "tensorrt"
    table = [
        Route("tensorrt", "TensorRT", _tensorrt, (trt, "cuda"), True),
        Route("torch", "Torch-TensorRT", partial(torch_half, tensorrt=True), ("torch", "torch_tensorrt"), True),
        Route("torch", "torch on CUDA", torch_half, ("torch",), True),
        Route("torch", "torch on CUDA in FP32", partial(torch_eager, device="cuda"), ("torch",), True),
        Route("numba", "Numba", numba_cpu),
        Route("onnxruntime", "ONNX Runtime", onnxruntime_cpu),
        Route("torch", "torch on the CPU", torch_eager, ("torch",)),
    ]
    wanted = [route for route in table if backend in ("auto", route.backend)]
    if weights.label.model not in ("realtime", "deblur"):
        wanted = [route for route in wanted if route.backend != "numba"]
        if not wanted:
            raise EvfiError("the numba backend runs only realtime; use backend=auto")
    if weights.is_onnx and backend == "auto":
        wanted = [route for route in wanted if route.backend != "torch"]
    usable = [route for route in wanted if route.obstacle() is None]
    if not usable:
        raise EvfiError(f"the {backend} backend {wanted[-1].obstacle()}")
    return usable


def open_engine(remaining: list[Route], spec: EngineSpec) -> Engine:
    """Open the first route that works. Those that fail are reported, and taken off `remaining`."""
    while True:
        route = remaining[0]
        try:
            with blame(route.name):
                return route.open(spec)
        except EvfiError as error:
            give_up(remaining, error)


def give_up(remaining: list[Route], error: EvfiError) -> None:
    """Drop the route in use, loudly, or raise `error` if it is the last."""
    if len(remaining) == 1:
        raise error
    del remaining[0]
    _log.warning("%s; FALLING BACK to %s", error, remaining[0].name)
