"""An engine's check, as lines for a bug report: versions, difference and speed."""

from __future__ import annotations

import importlib.util
import platform
from importlib import metadata

from evfi_ros.benchmark.workload import seconds_each
from evfi_ros.engines import backends
from evfi_ros.engines.base import Engine, compare
from evfi_ros.engines.cuda import driver_version, has_gpu
from evfi_ros.engines.onnxruntime_engine import OnnxRuntimeEngine

_PACKAGES = ("evfi_ros", "numpy", "numba", "onnx", "onnxruntime", "torch", "torch_tensorrt", "cuda-bindings")
_TENSORRT = tuple(f"tensorrt{kind}{cuda}" for kind in ("", "-rtx") for cuda in ("", "-cu12", "-cu13"))


def versions() -> dict[str, str]:
    installed = (f"{name} {found.version}" for name in _PACKAGES + _TENSORRT for found in _installed(name))
    return {
        "system": f"{platform.platform()}, Python {platform.python_version()}",
        "packages": ", ".join(installed),
        "GPU driver": f"CUDA {driver_version()}" if has_gpu() else "none",
    }


def _installed(name: str) -> list[metadata.Distribution]:
    return list(metadata.distributions(name=name))[:1]


def _reference(engine: Engine, spec: backends.EngineSpec) -> tuple[Engine, str]:
    """Return FP32 on the CPU, by another library than the engine's if there is one, and its name."""
    if not isinstance(engine, OnnxRuntimeEngine):
        reference = backends.onnxruntime_cpu(spec)
    elif importlib.util.find_spec("torch") and not spec.weights.is_onnx:
        reference = backends.torch_eager(spec)
    else:
        return OnnxRuntimeEngine(spec.graph, spec.probe, spec.cpu_threads, plain=True), "the graph, not optimised"
    return reference, reference.description


def findings(engine: Engine, spec: backends.EngineSpec) -> dict[str, str]:
    """Compare and time an engine, or refuse it."""
    (reference, name), probe = _reference(engine, spec), spec.probe
    difference = compare(engine, reference, probe)
    prepared = probe.prepare(engine)
    (further,) = seconds_each(lambda: engine.run("draw", *prepared), budget=0.2)
    (first,) = seconds_each(lambda: probe.run(engine), budget=0.2)
    return {
        "check passed": f"{255 * difference:.4f} grey levels from {name}, on average",
        "speed": f"{1000 * first:.1f} ms for an interval's first frame, and {1000 * further:.1f} ms for a further one",
    }
