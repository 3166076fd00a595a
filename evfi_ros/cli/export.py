"""`evfi export`."""

from evfi_ros.cli.common import DEFAULTS, Colour, Output, SettingFlags, Switch
from evfi_ros.engines import backends, tensorrt_engine
from evfi_ros.engines.base import Engine, compare
from evfi_ros.engines.onnxruntime_engine import OnnxRuntimeEngine
from evfi_ros.errors import EvfiError, blame
from evfi_ros.files import atomic
from evfi_ros.stream.renderer import Renderer
from evfi_ros.stream.settings import parse_size


def export(
    *,
    output: Output | None = None,
    size: str = "346x260",
    colour: Colour = False,
    capability: int | None = None,
    check: Switch = False,
    force: Switch = False,
    settings: SettingFlags = DEFAULTS,
) -> None:
    """Write an ONNX file or a TensorRT engine ahead of time.

    Args:
        output: An .onnx file, for --weights, or an .engine file, for --engine. Without it, only the cache is filled.
        size: The pictures' size. An ONNX file of realtime serves every size.
        colour: The pictures are in colour.
        capability: Compile with TensorRT-RTX for another GPU, such as 86 for compute capability 8.6. Not for a Jetson.
        check: Compare the result with the reference, and fail if it differs.
        force: Replace the output if it exists.
    """
    if capability is not None and (output is None or output.suffix != ".engine"):
        raise EvfiError("--capability needs an output: -o FILE.engine")
    renderer = Renderer(settings if capability is None else settings.model_copy(update={"backend": "auto"}))
    spec = renderer.engines.spec(parse_size(size), colour=colour)
    if output is None:
        engine = backends.open_engine(backends.routes(settings.backend, spec.weights), spec)
        print(f"ready for {size} on {engine.description}")
        if check:
            _check(engine, spec)
        return
    if output.suffix not in (".onnx", ".engine"):
        raise EvfiError(f"{output}: the name must end in .onnx or .engine")
    with atomic(output, force=force) as draft:
        if output.suffix == ".onnx":
            content = spec.graph.SerializeToString()
            if check:
                _check(OnnxRuntimeEngine(spec.graph, spec.probe, 1), spec)
        else:
            if check or capability is None:
                backends.routes("tensorrt", spec.weights)
            content = tensorrt_engine.compile_plans(spec.graph, spec.probe, capability)
            if check:
                _check(tensorrt_engine.TensorRtEngine(content, spec.probe), spec)
        with blame(output):
            draft.write_bytes(content)
    print(f"{output}: {len(content) / 1e6:.1f} MB")


def _check(engine: Engine, spec: backends.EngineSpec) -> None:
    """The reference is FP32 on the CPU: torch, or ONNX Runtime where the engine is not that itself."""
    by_torch = isinstance(engine, OnnxRuntimeEngine)
    reference = backends.torch_eager(spec) if by_torch else backends.onnxruntime_cpu(spec)
    difference = compare(engine, reference, spec.probe)
    print(f"check passed: {255 * difference:.4f} grey levels from {reference.description}, on average")
