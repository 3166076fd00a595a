"""The GPU path with no GPU: torch on the CPU device, and TensorRT through stand-ins."""

import gc
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

from evfi_ros import EvfiError, Frame, Interpolator
from evfi_ros.benchmark import check
from evfi_ros.benchmark import gpu as benchmark
from evfi_ros.benchmark.workload import Case
from evfi_ros.engines import backends, device_engine, tensorrt_engine
from evfi_ros.engines.picture_graphs import packing
from evfi_ros.engines.pictures import Pictures
from evfi_ros.shipped import MODELS as SHIPPED
from evfi_ros.stream.interval import Interval
from evfi_ros.stream.models import MODELS
from evfi_ros.stream.models.realtime import RealtimeModel
from evfi_ros.stream.probe import make_probe
from evfi_ros.stream.renderer import Renderer
from evfi_ros.stream.settings import Settings

from support import gpu
from support.clips import MS, assert_same_frames, events_of, frames_of, simulated

SIZE = (96, 64)
ON_THE_CPU = backends.Route("torch", "torch", partial(backends.torch_half, device="cpu"))


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    (folder := tmp_path / "cache").mkdir()
    monkeypatch.setenv("EVFI_CACHE", str(folder))
    return folder


@pytest.fixture
def trt(monkeypatch, cache_folder):
    gc.freeze()  # So that collecting is quick.
    yield gpu.install(monkeypatch)
    gc.collect()  # Engines go while their driver is still there.
    gc.unfreeze()


def renderer_on(backend, **settings):
    renderer = Renderer(Settings(backend="auto" if backend == "torch" else backend, threads=2, **settings))
    if backend == "torch":
        pytest.importorskip("torch")
        renderer.engines.use(ON_THE_CPU)
    return renderer


def run(renderer, items, **settings):
    return list(Interpolator(renderer, auto_align=False, **settings).run(items))


@cache
def twelve_bits():
    clip = simulated(3, colour=True)
    return tuple(Frame(x.t, x.image.astype(np.uint16) * 16) if isinstance(x, Frame) else x for x in clip)


def assert_alike(got, wanted):
    """They may differ by what half precision does."""
    assert [frame.t for frame in got] == [frame.t for frame in wanted]
    assert any(frame.synthesized for frame in got)
    for a, b in zip(got, wanted, strict=True):
        assert (a.image.shape, a.image.dtype, a.white) == (b.image.shape, b.image.dtype, b.white)
        assert np.abs(a.image.astype(int) - b.image).mean() < 4e-4 * b.white
        assert a.image.max() <= b.white
        if b.confidence is not None:
            np.testing.assert_allclose(a.confidence, b.confidence, rtol=0.1)


def render(renderer, count=7, *, confidence=False):
    interval, events = Interval(frames_of(simulated())[1:3]), events_of(simulated())
    return renderer.render_all(interval, events, [(45 + 5 * i) * MS for i in range(count)], confidence=confidence)


@pytest.mark.parametrize("backend", ["tensorrt", "torch"])
class TestBothBackends:
    @pytest.mark.parametrize(
        ("clip", "own", "settings"),
        [
            # Slow keyframes need several estimates, between which frames are made.
            (partial(simulated, 3, rate=8), {}, {"factor": 6, "confidence": True}),
            (partial(simulated, 2, (45, 37)), {"model": "evfia"}, {"factor": 3}),
            (twelve_bits, {"mode": "predict", "working_size": "48x32"}, {"white": 4095}),
        ],
    )
    def test_a_stream_gives_the_cpu_pictures(self, trt, backend, clip, own, settings):
        got, wanted = (run(renderer_on(name, **own), clip(), **settings) for name in (backend, "onnxruntime"))
        assert_alike(got, wanted)

    def test_it_restores_as_the_cpu_does(self, trt, backend):
        renderers = (renderer_on(name, weights=SHIPPED / "deblur.safetensors") for name in (backend, "onnxruntime"))
        assert_alike(*(render(renderer, 1, confidence=True) for renderer in renderers))

    def test_an_earlier_interval_comes_back_for_a_synced_frame(self, trt, backend):
        stream = Interpolator(renderer_on(backend), history=0.5, auto_align=False)
        frames = {frame.t: frame for item in simulated() for frame in stream.push(item)}
        stream.sync(50 * MS)
        assert_same_frames(stream.synced(), [frames[50 * MS]])

    @pytest.mark.parametrize(("name", "colour", "dtype"), [("cbmnet", False, np.uint16), ("evfia", True, np.uint8)])
    def test_pictures_are_padded_and_cropped_as_on_the_host(self, trt, backend, name, colour, dtype):
        """This network mirrors a keyframe, which brings the padding into view, and overshoots black and white."""
        torch = pytest.importorskip("torch")
        from evfi_ros.engines.torch_device import TorchDevice
        from evfi_ros.engines.torch_engine import TorchEngine
        from evfi_ros.networks.base import Network

        class Mirror(Network):
            def draw(self, inputs):
                return {"image": 1.25 * torch.flip(inputs["second"], (2, 3)) - 0.125}

        probe = make_probe(MODELS[name](), (45, 37), colour=colour, dtype=dtype)
        if backend == "torch":
            engine = TorchEngine(Mirror(), probe, TorchDevice("cpu"), 1, tensorrt=False)
        else:
            mirror = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 18]>
                mirror (float[N, C, H, W] second) => (float[N, C, H, W] image)
                <int64[2] back = {-1, -1}, int64[2] far = {-999, -999}, int64[2] axes = {2, 3},
                 float gain = {1.25}, float offset = {0.125}>
                { x = Slice(second, back, far, axes, back) y = Mul(x, gain) image = Sub(y, offset) }""")
            engine = tensorrt_engine.TensorRtEngine(tensorrt_engine.compile_plans(mirror, probe), probe)
        wanted = probe.picture(1.25 * probe.shared["second"][..., ::-1, ::-1] - 0.125, probe.keyframe)
        got = probe.picture(probe.run(engine), probe.keyframe)
        assert (got.dtype, got.min(), got.max()) == (dtype, 0, np.iinfo(dtype).max)
        np.testing.assert_allclose(got.astype(int), wanted, atol=1)
        assert abs((got.astype(int) - wanted).mean()) < 0.2


class TestTraffic:
    @pytest.fixture
    def renderer(self, trt):
        render(renderer := renderer_on("tensorrt"))
        trt.driver.calls.clear()
        return renderer

    def test_an_interval_is_one_batch_of_graph_launches(self, trt, renderer):
        made = [frame for frame in run(renderer, simulated(2), factor=8) if frame.synthesized]
        names = [name for name, _ in trt.driver.calls if name != "cuCtxSetCurrent" and "Alloc" not in name]
        up, down, across = (f"cuMemcpy{way}Async" for way in ("HtoD", "DtoH", "DtoD"))
        launch, wait = "cuGraphLaunch", "cuStreamSynchronize"
        estimate, draw = [up, launch, down, across, down, wait], [up, across, across, launch, down, down]
        assert len(made) == 7
        assert names in [[up, launch, *estimate * count, *draw * 7, wait] for count in (1, 3)]

    def test_intervals_side_by_side_take_turns_and_give_the_same_frames(self, trt, renderer):
        stream = Interpolator(renderer, auto_align=False)
        wanted = [frame for item in simulated() for frame in stream.push(item)] + stream.flush()
        launches = trt.driver.counts()["cuGraphLaunch"]
        assert_same_frames(run(renderer, simulated()), wanted)
        assert trt.driver.counts()["cuGraphLaunch"] == 2 * launches

    def test_an_interval_makes_its_sums_while_it_waits_for_the_device(self, renderer, monkeypatch):
        wanted, made, frame_inputs = render(renderer), threading.Semaphore(0), RealtimeModel.frame_inputs
        monkeypatch.setattr(RealtimeModel, "frame_inputs", lambda *given: made.release() or frame_inputs(*given))
        with ThreadPoolExecutor() as other, renderer.engines.build(simulated()[0]).turn:
            frames = other.submit(render, renderer)
            assert all(made.acquire(timeout=60) for _ in wanted)
        assert_same_frames(frames.result(), wanted)

    def test_only_pixels_and_sums_are_moved(self, trt, renderer):
        probe, frames = renderer.engines.spec(SIZE, colour=False).probe, render(renderer)
        estimates, field = trt.driver.counts()["cuGraphLaunch"] - 8, probe.frame["field"]
        sums = {name: x for name, x in probe.frame.items() if "field" not in name}
        feeds = [probe.shared, *[probe.instant] * estimates, *[sums] * 7]
        sizes = [x.nbytes for feed in feeds for x in feed.values()]
        assert probe.shared["first"].dtype == np.uint8
        assert 0 <= trt.driver.moved("cuMemcpyHtoDAsync") - sum(sizes) < 256 * len(sizes)
        pixels, motion = sum(frame.image.nbytes for frame in frames), estimates * field[0, :4].nbytes
        assert 0 < (plain := trt.driver.moved("cuMemcpyDtoHAsync")) - pixels - motion < 200
        render(renderer, confidence=True)
        assert trt.driver.moved("cuMemcpyDtoHAsync") == 2 * plain + 7 * field[0, 0].nbytes

    def test_a_running_stream_allocates_nothing(self, trt, renderer):
        for _ in range(3):
            render(renderer)
        assert not [name for name in trt.driver.counts() if "Alloc" in name]

    def test_frames_outlast_their_engine_and_then_everything_is_released(self, trt):
        frames = render(renderer_on("tensorrt"), 2)
        copies = [replace(frame, image=frame.image.copy()) for frame in frames]
        gc.collect()
        assert trt.driver.resources == len(trt.driver.pinned) == 2
        assert_same_frames(frames, copies)
        del frames
        assert trt.driver.resources == 0

    def test_hoarded_frames_pin_only_so_much(self, trt, renderer, monkeypatch):
        monkeypatch.setattr(device_engine, "_MOST_PINNED", 10 * SIZE[0] * SIZE[1])
        hoard = [render(renderer) for _ in range(3)]
        trt.driver.calls.clear()
        hoard += [render(renderer) for _ in range(2)]
        assert not trt.driver.counts()["cuMemAllocHost"]
        for frames in hoard[1:]:
            assert_same_frames(frames, hoard[0])

    def test_a_picture_of_another_type_is_refused(self, renderer):
        first, second = frames_of(simulated())[:2]
        with pytest.raises(EvfiError, match="takes second as uint8"):
            renderer.render([first, Frame(second.t, second.image.astype(np.uint16))], events_of(simulated()), 20 * MS)


def test_a_stage_that_cannot_be_captured_runs_without_a_graph(trt, caplog):
    wanted = render(renderer_on("tensorrt"), 2)
    trt.driver.can_capture = False
    assert_same_frames(render(renderer_on("tensorrt"), 2), wanted)
    assert "without a CUDA graph" in caplog.text


class TestBuilding:
    def open(self, size=SIZE, dtype=np.uint8, weights=SHIPPED / "deblur.safetensors", **settings):
        """The smallest network has two plans, and the pictures two more."""
        spec = Renderer(Settings(weights=weights, **settings)).engines.spec(size, colour=False, dtype=dtype)
        return backends.open_engine(backends.routes("tensorrt", spec.weights), spec)

    def test_the_network_is_compiled_once_for_each_size_and_gpu(self, trt, caplog):
        self.open(), self.open(), self.open(dtype=np.uint16), self.open((32, 16))
        trt.driver.attributes["COMPUTE_CAPABILITY_MINOR"] = 9
        self.open()
        assert caplog.text.count("compiling a TensorRT engine") == 3
        assert len(trt.built) == 3 * 2 + 4 * 2

    def test_the_workspace_is_limited_only_where_memory_is_shared(self, trt):
        self.open()
        trt.driver.attributes |= {"INTEGRATED": 1, "COMPUTE_CAPABILITY_MINOR": 7}
        self.open()
        assert [config.limits for config in trt.built] == [{}] * 4 + [{"workspace": 2 << 30}] * 4

    def test_the_runtime_cache_is_kept_and_may_be_damaged(self, trt, cache_folder):
        trt.become_rtx()
        self.open(), self.open()
        assert trt.kernels_compiled == 4
        next(cache_folder.glob("*.kernels")).write_bytes(b"damaged")
        self.open(), self.open()
        assert trt.kernels_compiled == 5

    def test_a_corrupt_file_is_compiled_again(self, trt, cache_folder):
        self.open()
        for file in (*cache_folder.glob("*.engine"), *cache_folder.glob("*.pictures")):
            file.write_bytes(file.read_bytes()[:99])
        self.open(), self.open()
        assert len(trt.built) == 8

    def test_a_cache_that_cannot_be_written_costs_only_time(self, trt, cache_folder, monkeypatch, caplog):
        (cache_folder / "file").touch()
        monkeypatch.setenv("EVFI_CACHE", str(cache_folder / "file/cache"))
        self.open()
        assert "not cached" in caplog.text

    def test_an_engine_file_serves_both_depths_and_says_what_else_it_does_not(self, trt, evfi, tmp_path):
        evfi("export", "-o", file := tmp_path / "rig.engine", "--size", "96x64")
        given = partial(self.open, weights=None, engine=file)
        given(dtype=np.uint16)
        with pytest.raises(EvfiError, match=r"rig\.engine: the engine was compiled for inputs of .*--size"):
            given((32, 16))
        # Release 0.1.0 had no estimates.
        plans = safetensors.numpy.load_file(file)
        safetensors.numpy.save_file({stage: plans[stage] for stage in ("share", "draw")}, file)
        with pytest.raises(EvfiError, match="from an earlier evfi_ros"):
            given((32, 16))
        safetensors.numpy.save_file({"draw": np.zeros(9, np.uint8)}, file)
        with pytest.raises(EvfiError, match="only the GPU and version"):
            given()

    def test_a_wrong_engine_is_not_kept_and_auto_falls_back_loudly(self, trt, cache_folder, caplog):
        trt.fault = np.nan
        with pytest.raises(EvfiError, match="differs from"):
            self.open()
        trt.fault = 2.5
        with caplog.at_level(logging.WARNING):
            frames = render(renderer_on("auto"))
        assert "FALLING BACK to Numba" in caplog.text
        assert_same_frames(frames, render(renderer_on("numba")))
        assert not list(cache_folder.glob("*.engine"))

    @pytest.mark.parametrize(("fault", "cause"), [(np.inf, "not finite"), (0, "LAUNCH_FAILED")])
    def test_auto_also_falls_back_when_an_engine_fails_later(self, trt, caplog, fault, cause):
        before = render(renderer := renderer_on("auto"), 2)
        failed = renderer.engines.build(simulated()[0])
        trt.fault, trt.driver.is_broken = fault, not fault
        assert_alike(before, render(renderer, 2))
        assert cause in caplog.text
        renderer.engines.report_failure(failed, EvfiError("from an interval on another thread"))
        render(renderer, 1)
        assert caplog.text.count("FALLING BACK") == 1


def test_the_check_prints_one_block_whether_it_passes_or_fails(trt, evfi, capsys, monkeypatch):
    monkeypatch.setattr(check, "seconds_each", lambda job, budget: [job() is not None and 0.002])
    before, block, after = evfi("export", "--check", "--size", "96x64").split("```")
    lines = dict(map(str.strip, line.split(":", 1)) for line in block.strip().splitlines())
    assert (before, after.strip()) == ("", f"ready for 96x64 on {lines['backend']}")
    assert f"numpy {np.__version__}" in lines["packages"]
    assert lines["backend"] == "tensorrt 10.3.0 (Stand-in, FP16)"
    assert float(lines["check passed"].split()[0]) < 0.1
    assert lines["speed"].startswith("2.0 ms")
    trt.fault = 2.5
    assert "differs from" in evfi("export", "-o", "rig.engine", "--check", "--size", "96x64", fails=True)
    assert "check failed: tensorrt 10.3.0" in capsys.readouterr().out
    assert not list(Path().glob("*.engine"))


def test_the_bench_leaves_the_gpu_row_unmeasured_and_counts_the_hosts_traffic(monkeypatch):
    monkeypatch.setattr(benchmark, "_INTERVALS", 2)
    monkeypatch.setattr(benchmark, "seconds_each", lambda job, budget: [job() or 0.5])
    on_gpu, steady, violent = benchmark.gpu(Case((320, 240), factor=8), Settings(backend="numba", auto_align=False))
    assert (on_gpu.throughput, steady.throughput, violent.throughput) == (None, 28, 28)
    assert steady.details["MB back"] == pytest.approx(7 * 320 * 240 / 1e6, abs=0.15)
    assert violent.details["MB to the device"] > steady.details["MB to the device"]


def test_the_stand_in_has_only_what_tensorrt_has():
    real = pytest.importorskip("tensorrt_rtx")
    trt = gpu.TensorRt(gpu.Driver())
    plan = gpu.Plan(trt, packing(Pictures.of(make_probe(MODELS["realtime"](), SIZE, colour=False))).SerializeToString())
    pairs = [
        (plan, real.ICudaEngine),
        (plan.create_runtime_config(), real.IRuntimeConfig),
        (gpu.KernelCache, real.IRuntimeCache),
        (gpu.Context, real.IExecutionContext),
        (trt.Runtime(None), real.Runtime),
        (trt.Builder(None).create_builder_config(), real.IBuilderConfig),
    ]
    for ours, theirs in pairs:
        functions = {name for name in dir(ours) if name[0] != "_" and callable(getattr(ours, name))}
        assert functions
        assert functions <= set(dir(theirs))
    assert (real.float32.itemsize, real.uint8.itemsize) == (4, 1)
    for name in ("MemoryPoolType", "TensorIOMode", "NetworkDefinitionCreationFlag"):
        assert vars(getattr(trt, name)).keys() <= getattr(real, name).__members__.keys()
