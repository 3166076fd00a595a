from dataclasses import replace

import numpy as np
import pytest

from evfi_ros import Frame, Interpolator
from evfi_ros.engines import backends
from evfi_ros.engines.base import compare
from evfi_ros.engines.cuda import CudaDevice, describe_gpu, tensorrt_module
from evfi_ros.stream.renderer import Renderer
from evfi_ros.stream.settings import Settings

from support.clips import simulated

pytestmark = pytest.mark.gpu
GPU_BACKENDS = [
    "torch",
    pytest.param("tensorrt", marks=pytest.mark.skipif(not tensorrt_module(), reason="no TensorRT")),
]


@pytest.mark.parametrize("backend", GPU_BACKENDS)
@pytest.mark.parametrize(
    ("mode", "colour", "gain"), [("interpolate", False, 1), ("interpolate", True, 1), ("predict", True, 251)]
)
def test_a_stream_on_the_gpu_gives_the_cpu_pictures(backend, mode, colour, gain, caplog):
    dtype = np.uint8 if gain == 1 else np.uint16
    items = [
        replace(x, image=x.image.astype(dtype) * gain, white=0) if isinstance(x, Frame) else x
        for x in simulated(colour=colour)
    ]
    on_gpu = Interpolator(backend=backend, mode=mode)
    pairs = list(zip(on_gpu.run(items), Interpolator(backend="onnxruntime", mode=mode).run(items), strict=True))
    assert "FP16" in on_gpu.renderer.engines.description
    assert max(np.abs(a.image.astype(int) - b.image).mean() for a, b in pairs) < 0.15 * gain
    assert "without a CUDA graph" not in caplog.text


@pytest.mark.parametrize("backend", GPU_BACKENDS)
@pytest.mark.parametrize("name", ["evfia", "cbmnet", "cbmnet_large"])
def test_the_published_networks_match_the_cpu(oracle, backend, name):
    spec = Renderer(Settings(weights=oracle(name)["weights"])).engines.spec((120, 56), colour=True)
    engine = backends.routes(backend, spec.weights)[0].open(spec)
    assert compare(engine, backends.torch_eager(spec), spec.probe) < 1e-3


def test_half_precision_does_not_overflow_at_1280x720(oracle):
    spec = Renderer(Settings(weights=oracle("cbmnet_large")["weights"])).engines.spec((1280, 720), colour=True)
    engine = backends.routes("torch", spec.weights)[0].open(spec)
    assert compare(engine, backends.torch_eager(spec, "cuda"), spec.probe) < 1e-3


def test_auto_takes_the_gpu():
    stream = Interpolator()
    list(stream.run(simulated()))
    assert describe_gpu()[0] in stream.renderer.engines.description


@pytest.mark.skipif(not tensorrt_module(), reason="no TensorRT")
def test_a_recorded_copy_is_repeated():
    device = CudaDevice()
    source, target, there, back = device.allocate(999), device.allocate(999), device.pin(999), device.pin(999)
    launch = device.record(lambda: device.copy(target, source))
    there[:] = np.arange(999) % 251
    device.upload(source, there)
    launch()
    device.download(back, target)
    device.wait()
    np.testing.assert_array_equal(back, there)
