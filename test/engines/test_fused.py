import os
import platform
import subprocess
import sys
import threading

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from evfi_ros import EvfiError, Interpolator
from evfi_ros.engines import backends
from evfi_ros.engines.base import compare
from evfi_ros.engines.fused.turns import Turns
from evfi_ros.shipped import MODELS
from evfi_ros.stream.painter import Painter
from evfi_ros.stream.settings import Settings

from support.clips import assert_same_frames, simulated


def order(size, *, colour=False, **chosen):
    return Painter(Settings(**chosen)).order(size, colour=colour)


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
@pytest.mark.parametrize(
    ("size", "colour"), [((100, 70), False), ((33, 210), True), ((346, 40), False), ((3, 1), False)]
)
@pytest.mark.parametrize("still", [False, True])
def test_it_gives_what_the_graph_does(mode, size, colour, still):
    wanted = order(size, colour=colour, mode=mode)
    shared, frame = wanted.probe.shared, wanted.probe.frame
    frame["phase"] -= 0.17
    if still:
        shared["second"][..., :64, :] = shared["first"][..., :64, :]
        shared["counts"][..., :64, :] = frame["since"][..., :64, 1:] = 0
    engines = backends.fused(wanted), backends.onnxruntime_cpu(wanted)
    fused, plain = (engine.draw(frame) for engine in engines)
    np.testing.assert_allclose(fused["image"], plain["image"], atol=0.05 / 255)
    np.testing.assert_allclose(fused["error"], plain["error"], rtol=0.01)


@settings(max_examples=12)
@given(st.tuples(st.integers(1, 560), st.integers(1, 150)), st.booleans())
def test_any_size_matches_the_graph(size, colour):
    wanted = order(size, colour=colour)
    assert compare(backends.fused(wanted), backends.onnxruntime_cpu(wanted), wanted.probe) < 1e-5


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 features")
def test_narrower_vectors_match_too(tmp_path):
    features = {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "+avx2,+fma", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "evfi_ros", "export", "--size", "210x70", "--colour", "--backend=numba", "--check"]
    result = subprocess.run(command, env=os.environ | features, check=True, capture_output=True, text=True)
    assert "check passed: 0.000" in result.stdout


def test_other_widths_and_depths_run_and_other_layouts_go_to_onnx_runtime(tmp_path):
    torch = pytest.importorskip("torch")
    from evfi_ros.networks import checkpoints

    torch.manual_seed(0)
    plans = {
        "shared_steps": [[16, 1, 3, 0], [8, 2, 21, 1], [4, 2, 9, 2]],
        "frame_steps": [[s, 2, 13, 1] for s in (8, 4, 2)],
    }
    for depth in (1, 2):
        network = checkpoints.build("realtime", plans | {"fusion": [10, depth]})
        checkpoints.store(tmp_path / f"{depth}.safetensors", "realtime", network)
    wanted = order((100, 70), weights=tmp_path / "1.safetensors")
    assert compare(backends.fused(wanted), backends.torch_eager(wanted), wanted.probe) < 1e-5
    with pytest.raises(EvfiError, match="runs only realtime"):
        Interpolator(weights=tmp_path / "2.safetensors", backend="numba")


def test_an_exported_file_gives_the_same_frames():
    exported = Interpolator(weights=MODELS / "realtime.interpolate.onnx", backend="numba")
    assert_same_frames(list(exported.run(simulated())), list(Interpolator(backend="numba").run(simulated())))


@pytest.mark.parametrize("spoil", [lambda x: x[:-1], lambda x: x * np.nan])
def test_weights_that_do_not_fit_are_refused(tmp_path, spoil):
    tensors, name = safetensors.numpy.load_file(MODELS / "realtime.safetensors"), "interpolate.fusion.body.0.weight"
    label = Painter(Settings()).weights.label.to_metadata()
    safetensors.numpy.save_file(tensors | {name: spoil(tensors[name])}, tmp_path / "bad.safetensors", label)
    with pytest.raises(EvfiError, match=r"bad.safetensors: .*fusion.body.0.weight"):
        list(Interpolator(weights=tmp_path / "bad.safetensors", backend="numba").run(simulated()))


@pytest.mark.parametrize("factor", [2, 4, 9])
def test_the_number_of_threads_changes_no_pixel(factor):
    one, *more = (list(Interpolator(factor=factor, threads=n, backend="numba").run(simulated())) for n in (1, 2, 3))
    for frames in more:
        assert_same_frames(frames, one)


def test_an_error_on_a_helper_thread_reaches_the_caller():
    caller, both = threading.current_thread(), threading.Barrier(2, timeout=30)

    def task():
        both.wait()
        if threading.current_thread() is not caller:
            raise EvfiError("from the helper")
        yield

    with pytest.raises(EvfiError, match="from the helper"):
        Turns(2).finish([task(), task()])
