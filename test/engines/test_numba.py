"""The numba backend: each kernel against its torch definition, and the whole against the plain graph."""

import logging
import threading

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from evfi_ros import EvfiError, Interpolator
from evfi_ros.engines import backends, numba_engine
from evfi_ros.engines.base import compare
from evfi_ros.engines.kernels import mixing
from evfi_ros.engines.threads import Threads
from evfi_ros.evaluation.self_grade import SelfGrade
from evfi_ros.networks.realtime.constants import BINS, FIELD
from evfi_ros.shipped import MODELS
from evfi_ros.stream.renderer import Renderer
from evfi_ros.stream.settings import Settings
from evfi_ros.stream.warm_up import warm_up

from support.clips import assert_same_frames, simulated

KERNELS = numba_engine.kernels(Threads(2))


def spec(size, *, colour=False, reduction=None, **chosen):
    return Renderer(Settings(**chosen)).engines.spec(size, colour=colour, reduction=reduction)


def figures(*values):
    return np.float32(values).reshape(-1, 1, 1)


def arguments(name, rng, rows, columns):
    """Return random inputs of an operator, for a field of that many cells."""

    def maps(channels, scale=1, low=0.0, high=2.0):
        return rng.uniform(low, high, (channels, 4 * rows // scale, 4 * columns // scale)).astype(np.float32)

    field, stride = maps(FIELD, 4, -1, 1), int(rng.choice([1, 2]))
    field[:4] *= 9
    steps, phase = (-0.2, 0.3), rng.uniform(0, 2)
    return {
        "halve": [maps(3)],
        "squash": [maps(BINS, 2, -32, 32), figures(0.4)],
        "account": [maps(1, 1, -3, 3), maps(2, high=30), figures(*steps)],
        "integrate": [
            *(maps(2), maps(2), maps(2, high=20), maps(BINS, 2, -5, 5)),
            *(figures(*rng.normal(0, 0.05, BINS)), figures(*steps, phase, 3, phase > 1)),
        ],
        "compare": [
            *(maps(2), maps(1), maps(3), maps(4, int(rng.choice([1, 2, 4])), -9, 9)),
            *(figures(phase), figures(0.3)),
        ],
        "describe": [maps(3, 4 // stride), field[:4]],
        "out_of_view": [field[:4], figures(phase), figures(0.9, 0.8)],
        "carry": [
            field,
            figures(rng.uniform(-0.5, 0.5), 0.7, 0.6),
            maps(FIELD, 4),
            figures(0, 1, rng.choice([0, 0.4])),
        ],
        "normalise": [maps(2), figures(0.3)],
        "smoothed": [field[:4] / 9],
        "mix": [maps(2), maps(1), maps(2, 1, -1, 1), field, figures(phase, stride, 1, 255)],
    }[name]


def defined(name, inputs):
    torch = pytest.importorskip("torch")
    from evfi_ros.networks.realtime import operators

    return [x[0].numpy() for x in getattr(operators, name)(*(torch.from_numpy(np.float32(x))[None] for x in inputs))]


@pytest.mark.parametrize("name", sorted(KERNELS.keys() - {"render"}))
@settings(max_examples=10)
@given(st.integers(1, 30), st.integers(1, 9), st.integers(0, 999))
def test_a_kernel_gives_what_its_definition_does(name, rows, columns, seed):
    inputs = arguments(name, np.random.default_rng(seed), rows, columns)
    for got, wanted in zip(KERNELS[name](*inputs), defined(name, inputs), strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e-3, rtol=1e-3)


@settings(max_examples=20)
@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 4), st.sampled_from([1, 3]), st.sampled_from([255, 4095]))
def test_render_gives_what_its_definition_does(height, width, reduction, colours, white):
    rng, kind = np.random.default_rng(height), np.uint8 if white == 255 else np.uint16
    pair, guide, misfit, field, phase = arguments(
        "mix", rng, *(-(-side // (4 * reduction)) for side in (height, width))
    )
    keyframes = [rng.integers(white + 1, size=(height, width, colours), dtype=kind).transpose(2, 0, 1) for _ in pair]
    if colours == reduction == 1:
        room = (0, 0), (0, -height % 4), (0, -width % 4)
        pair = np.pad(np.concatenate(keyframes) / np.float32(white / 2), room, "edge")
    mixed = KERNELS["mix"](pair, guide, misfit, field, phase)
    inputs = [*keyframes, field, *mixed, figures(phase[0].item(), reduction, white / 2, white)]
    (got,), (wanted,) = KERNELS["render"](*inputs), defined("render", inputs)
    assert got.dtype == kind
    np.testing.assert_allclose(got, wanted.clip(0, white), atol=0.5 + white / 2000)


@pytest.mark.parametrize("wild", [np.nan, np.inf, -1e30])
def test_wild_motion_stays_inside_the_pictures(wild):
    pair, guide, misfit, field, phase = arguments("mix", np.random.default_rng(0), 4, 4)
    field[:4], keyframe = wild, np.full((32, 32, 3), 7, np.uint8).transpose(2, 0, 1)
    mixed = np.zeros((3, 1, 16, 16), np.float32)
    KERNELS["mix"](pair, guide, misfit, field, phase)
    assert (KERNELS["render"](keyframe, keyframe, field, *mixed, figures(0.5, 2, 1, 255))[0] == 7).all()


@pytest.mark.parametrize(
    ("size", "colour", "reduction", "mode"),
    [
        ((100, 70), False, 1, "interpolate"),
        ((33, 210), True, 1, "predict"),
        ((347, 101), True, 3, "interpolate"),
        ((200, 131), False, 2, "predict"),
        ((3, 1), False, 1, "interpolate"),
    ],
)
def test_it_gives_what_the_graph_does(size, colour, reduction, mode):
    wanted = spec(size, colour=colour, reduction=reduction, mode=mode)
    assert compare(backends.numba_cpu(wanted), backends.onnxruntime_cpu(wanted), wanted.probe) < 1e-5


def test_other_layers_reach_it_with_no_other_edit():
    torch = pytest.importorskip("torch")
    from evfi_ros.engines.export import export
    from evfi_ros.engines.torch_engine import EagerEngine
    from evfi_ros.networks import checkpoints
    from evfi_ros.networks.label import Label

    torch.manual_seed(0)
    options = {"shared_steps": [[16, 1, 5, 0]], "frame_steps": [[4, 2, 13, 1]], "fusion": [10, 2]}
    network, wanted = checkpoints.build("realtime", options).interpolate.eval(), spec((100, 70), colour=True)
    network.fusion.head = torch.nn.Sequential(torch.nn.GELU(), torch.nn.Conv2d(10, FIELD - 4, 5, padding=2))
    wanted.small_probe, wanted.weights.identity = lambda: wanted.probe, "other layers"
    wanted.made["graph"] = export(network, Label("realtime", options), wanted.probe, any_size=False)
    assert compare(backends.numba_cpu(wanted), EagerEngine(network, "cpu"), wanted.probe) < 1e-5


def test_a_wrong_kernel_is_found_at_the_start(monkeypatch, caplog):
    monkeypatch.setattr(mixing, "carry", lambda field, *_: (0 * field,))
    with pytest.raises(EvfiError, match="differs from"):
        list(Interpolator(backend="numba").run(simulated()))
    with caplog.at_level(logging.WARNING):
        assert len(list(Interpolator().run(simulated()))) == 17
    assert "FALLING BACK to ONNX Runtime" in caplog.text


@pytest.mark.parametrize("backend", ["auto", "onnxruntime"])
def test_kernels_that_fail_do_not_stop_a_node_that_needs_none(monkeypatch, backend):
    monkeypatch.setattr(numba_engine, "kernels", lambda _: 1 / 0)
    stream = Interpolator(backend=backend)
    warm_up(stream.renderer)
    grade = SelfGrade(stream)
    for item in simulated():
        stream.push(item)
    grade.sample()()
    assert stream.counts["made"] >= 9
    assert grade.values()["psnr_db"] > grade.values()["hold_psnr_db"]


def test_an_exported_file_gives_the_same_frames():
    exported = Interpolator(weights=MODELS / "realtime.interpolate.onnx", backend="numba")
    assert_same_frames(list(exported.run(simulated())), list(Interpolator(backend="numba").run(simulated())))


@pytest.mark.parametrize("spoil", [lambda x: x[:-1], lambda x: x * np.nan])
def test_weights_that_do_not_fit_are_refused(tmp_path, spoil):
    tensors, name = safetensors.numpy.load_file(MODELS / "realtime.safetensors"), "interpolate.fusion.body.0.weight"
    label = Renderer(Settings()).weights.label.to_metadata()
    safetensors.numpy.save_file(tensors | {name: spoil(tensors[name])}, tmp_path / "bad.safetensors", label)
    with pytest.raises(EvfiError, match=r"bad.safetensors: .*fusion.body.0.weight"):
        list(Interpolator(weights=tmp_path / "bad.safetensors", backend="numba").run(simulated()))


def test_the_number_of_threads_changes_no_pixel():
    items = simulated(3, (480, 300), colour=True)
    one, *more = (list(Interpolator(factor=5, threads=n, backend="numba").run(items)) for n in (1, 2, 3))
    for frames in more:
        assert_same_frames(frames, one)


def test_an_error_on_a_helper_thread_reaches_the_caller():
    caller, both = threading.current_thread(), threading.Barrier(2, timeout=30)

    def task(_):
        both.wait()
        if threading.current_thread() is not caller:
            raise EvfiError("from the helper")

    with pytest.raises(EvfiError, match="from the helper"):
        Threads(2).map(task, range(2))
