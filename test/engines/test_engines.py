import numpy as np
import onnx
import pytest
import safetensors.numpy

from evfi_ros import EvfiError, Interpolator
from evfi_ros.engines import backends, onnxruntime_engine, tensorrt_engine
from evfi_ros.engines.base import compare
from evfi_ros.engines.cuda import has_gpu
from evfi_ros.engines.graphs import fix_shapes, half_precision, split
from evfi_ros.engines.onnxruntime_engine import OnnxRuntimeEngine
from evfi_ros.engines.picture_graphs import packing, unpacking
from evfi_ros.engines.pictures import Pictures
from evfi_ros.shipped import MODELS
from evfi_ros.stream.models import MODELS as DESCRIPTORS
from evfi_ros.stream.probe import make_probe
from evfi_ros.stream.renderer import Renderer
from evfi_ros.stream.settings import Settings

SIZES = {"evfia": (56, 40), "cbmnet": (120, 56), "cbmnet_large": (84, 44)}  # The oracle's, whose export is cached.


def spec(size=(100, 70), *, colour=False, **settings):
    return Renderer(Settings(**settings)).engines.spec(size, colour=colour)


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
@pytest.mark.parametrize(("size", "colour"), [((100, 70), False), ((33, 210), True), ((3, 1), False)])
def test_the_shipped_graphs_are_the_shipped_weights(mode, size, colour):
    pytest.importorskip("torch")
    wanted = spec(size, colour=colour, mode=mode)
    assert compare(backends.onnxruntime_cpu(wanted), backends.torch_eager(wanted), wanted.probe) < 1e-5


@pytest.mark.parametrize(("size", "colour"), [((100, 70), False), ((33, 210), True)])
def test_every_cpu_backend_restores_alike(size, colour):
    wanted = spec(size, colour=colour, weights=MODELS / "deblur.safetensors")
    assert compare(backends.numba_cpu(wanted), graph := backends.onnxruntime_cpu(wanted), wanted.probe) < 1e-5
    pytest.importorskip("torch")
    assert compare(graph, backends.torch_eager(wanted), wanted.probe) < 1e-5


def test_the_check_catches_a_sampler_that_takes_the_nearest_pixel():
    wanted, nearest = spec(), spec().graph
    assert nearest.opset_import[0].version < 20
    for node in (node for node in nearest.graph.node if node.op_type == "GridSample"):
        next(attribute for attribute in node.attribute if attribute.name == "mode").s = b"nearest"
    with pytest.raises(EvfiError, match="differs from"):
        compare(OnnxRuntimeEngine(nearest, wanted.probe, 1), backends.onnxruntime_cpu(wanted), wanted.probe)


def test_half_precision_keeps_grids_in_fp32_and_passes_the_check(monkeypatch):
    wanted = spec((1280, 64))
    half = half_precision(wanted.graph)
    types = {
        value.name: value.type.tensor_type.elem_type
        for value in onnx.shape_inference.infer_shapes(half).graph.value_info
    }
    for kind, precision in (("Conv", onnx.TensorProto.FLOAT16), ("GridSample", onnx.TensorProto.FLOAT)):
        assert {types[node.output[0]] for node in half.graph.node if node.op_type == kind} == {precision}
    reference = backends.onnxruntime_cpu(wanted)
    monkeypatch.setattr(onnxruntime_engine, "fix_shapes", lambda *part: half_precision(fix_shapes(*part)))
    assert compare(backends.onnxruntime_cpu(wanted), reference, wanted.probe) < 5e-4


@pytest.mark.parametrize("name", ["interpolate", "deblur", "shipped evfia", *SIZES])
def test_tensorrt_compiles_every_model(request, name):
    pytest.importorskip("tensorrt_rtx")
    if name in SIZES:
        wanted = spec(SIZES[name], colour=True, weights=request.getfixturevalue("oracle")(name)["weights"])
    elif name == "shipped evfia":
        wanted = spec((346, 260), model="evfia")
    else:
        wanted = spec((346, 260), weights=MODELS / "deblur.safetensors" if name == "deblur" else None)
    plans = safetensors.numpy.load(tensorrt_engine.compile_plans(wanted.graph, wanted.probe, capability=86))
    assert set(plans) == ({"draw"} if "evfia" in name else {"share", "draw", *["estimate"] * (name == "interpolate")})
    assert all(plan.size > 100_000 for plan in plans.values())


@pytest.mark.parametrize(
    ("name", "colour", "dtype"), [("realtime", True, "uint8"), ("evfia", False, "uint8"), ("cbmnet", True, "uint16")]
)
def test_tensorrt_compiles_the_conversion_of_pictures(name, colour, dtype):
    pytest.importorskip("tensorrt_rtx")
    pictures = Pictures.of(make_probe(DESCRIPTORS[name](), (45, 37), colour=colour, dtype=np.dtype(dtype)))
    (_, planes), (_, pixels) = (tensorrt_engine._compile(graph(pictures), 86) for graph in (unpacking, packing))
    assert planes == dict.fromkeys(pictures.names, pictures.planes)
    assert pixels["image.pixels"] == (37, 45, 3 if colour else 1, np.dtype(dtype).itemsize)


def test_a_graph_of_one_size_refuses_another(oracle):
    wanted = spec(SIZES["evfia"], colour=True, weights=oracle("evfia")["weights"])
    with pytest.raises(EvfiError, match="export it with --size"):
        fix_shapes(split(wanted.graph, wanted.probe.shapes)["draw"], dict.fromkeys(wanted.probe.shapes, (1, 3, 8, 8)))


@pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")
def test_a_named_backend_that_cannot_run_says_what_it_needs():
    with pytest.raises(EvfiError, match=r"the tensorrt backend needs .*(pip install|GPU)"):
        Interpolator(backend="tensorrt")
