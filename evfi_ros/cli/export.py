"""`evfi export`."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from evfi_ros.benchmark.check import findings, versions
from evfi_ros.cli.common import DEFAULTS, Colour, Output, SettingFlags, Switch
from evfi_ros.engines import backends, tensorrt_engine
from evfi_ros.engines.base import Engine
from evfi_ros.errors import EvfiError, blame
from evfi_ros.files import atomic
from evfi_ros.stream.renderer import Renderer
from evfi_ros.stream.settings import parse_size

_Report = dict[str, str]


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
        check: Compare with the reference, and fail if it differs. Prints versions, difference and speed for a report.
        force: Replace the output if it exists.
    """
    if capability is not None and (output is None or output.suffix != ".engine"):
        raise EvfiError("--capability needs an output: -o FILE.engine")
    if output is not None and output.suffix not in (".onnx", ".engine"):
        raise EvfiError(f"{output}: the name must end in .onnx or .engine")
    with _report() if check else nullcontext() as report:
        renderer = Renderer(settings if capability is None else settings.model_copy(update={"backend": "auto"}))
        spec = renderer.engines.spec(parse_size(size), colour=colour)
        if report:
            report["model"] = f"{spec.weights.label.model}, {spec.mode}, {size} {'colour' if colour else 'grey'}"
        if output is None:
            engine = backends.open_engine(remaining := backends.routes(settings.backend, spec.weights), spec)
            if report:
                failed = backends.routes(settings.backend, spec.weights)[: -len(remaining)]
                report |= {"failed first": ", ".join(route.name for route in failed)} if failed else {}
                _check(engine, spec, report)
            result = f"ready for {size} on {engine.description}"
        else:
            with atomic(output, force=force) as draft:
                content = _onnx(spec, report) if output.suffix == ".onnx" else _engine(spec, capability, report)
                with blame(output):
                    draft.write_bytes(content)
            result = f"{output}: {len(content) / 1e6:.1f} MB"
    print(result)


def _onnx(spec: backends.EngineSpec, report: _Report | None) -> bytes:
    if report:
        _check(backends.onnxruntime_cpu(spec), spec, report)
    return spec.graph.SerializeToString()


def _engine(spec: backends.EngineSpec, capability: int | None, report: _Report | None) -> bytes:
    if report or capability is None:
        backends.routes("tensorrt", spec.weights)
    content = tensorrt_engine.compile_plans(spec.graph, spec.probe, capability)
    if report:
        _check(tensorrt_engine.TensorRtEngine(content, spec.probe), spec, report)
    return content


def _check(engine: Engine, spec: backends.EngineSpec, report: _Report) -> None:
    report["backend"] = engine.description
    report |= findings(engine, spec)


@contextmanager
def _report() -> Iterator[_Report]:
    """Print what has been found out even if the check fails, which is when a report needs it."""
    report = versions()
    try:
        yield report
    except Exception as error:
        report["check failed"] = str(error)
        raise
    finally:
        print("\n".join(["```", *(f"{name + ':':14}{value}" for name, value in report.items()), "```"]))
