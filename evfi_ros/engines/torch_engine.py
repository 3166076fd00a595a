"""torch: eager anywhere, or in FP16 as recorded CUDA graphs."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from evfi_ros.engines.base import RESULTS, DeviceEngine, Engine, Feed, Probe, Shared, as_floats
from evfi_ros.files import cache_folder
from evfi_ros.networks.base import Network, Tensors

Stage = Callable[[Tensors], Tensors]


@contextmanager
def _true_fp32() -> Iterator[None]:
    """cuDNN's default, TF32, rounds as coarsely as the FP16 that a reference is there to judge."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


class EagerEngine(Engine):
    """Plain FP32 torch, which is also the reference for the other torch engines."""

    def __init__(self, network: Network, device: str) -> None:
        self.description = f"torch {torch.__version__} ({device.upper()}, eager)"
        self._network, self._device = copy.deepcopy(network).to(device), device

    def _upload(self, feed: Feed) -> Tensors:
        return {name: torch.from_numpy(x).to(self._device) for name, x in as_floats(feed).items()}

    @torch.inference_mode()
    @_true_fp32()
    def share(self, feed: Feed) -> Shared:
        inputs = self._upload(feed)
        return inputs | self._network.share(inputs)

    @torch.inference_mode()
    @_true_fp32()
    def run(self, stage: str, shared: Shared, feed: Feed) -> Feed:
        return _download(stage, getattr(self._network, stage)({**shared, **self._upload(feed)}))


def _download(stage: str, tensors: Tensors) -> Feed:
    return {name: tensors[name].cpu().numpy() for name in RESULTS.get(stage, ()) if name in tensors}


class _Recording:
    """One stage as a CUDA graph, which reads and writes the same device memory at every replay."""

    def __init__(self, stage: Stage, feed: Feed, given: Tensors) -> None:
        self._inputs = {name: torch.from_numpy(x).cuda() for name, x in as_floats(feed).items()}
        self.tensors = given | self._inputs
        with torch.autocast("cuda", torch.float16, cache_enabled=False):
            # Kernels are chosen, and Torch-TensorRT compiles, in the first runs, which cannot be recorded.
            works = all(stage(self.tensors) for _ in range(3))
            self._graph = torch.cuda.CUDAGraph() if works else None
            if self._graph:
                with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                    self.tensors |= stage(self.tensors)
        self(as_floats(feed))

    def __call__(self, feed: Feed) -> None:
        for name, x in self._inputs.items():
            x.copy_(torch.from_numpy(feed[name]), non_blocking=True)
        if self._graph:
            self._graph.replay()


def _through_tensorrt(stage: Stage) -> Stage:
    import torch_tensorrt  # noqa: F401  (It registers the backend.)

    options = {
        "use_explicit_typing": True,
        "pass_through_build_failures": True,
        "immutable_weights": False,
        "cache_built_engines": True,
        "reuse_cached_engines": True,
        "engine_cache_dir": str(cache_folder() / "torch_tensorrt"),
    }
    return torch.compile(stage, backend="torch_tensorrt", dynamic=False, options=options)  # type: ignore[arg-type]


class CudaGraphEngine(DeviceEngine):
    @torch.no_grad()
    def __init__(self, network: Network, probe: Probe, *, tensorrt: bool) -> None:
        how = "Torch-TensorRT, CUDA graphs" if tensorrt else "CUDA graphs"
        self.description = f"torch {torch.__version__} ({torch.cuda.get_device_name()}, FP16, {how})"
        self._network = network = copy.deepcopy(network).cuda()
        stages = {name: getattr(network, name) for name in ("share", *RESULTS)}
        stages = {name: _through_tensorrt(stage) for name, stage in stages.items()} if tensorrt else stages
        self._stages = {"share": _Recording(stages["share"], probe.shared, {})}
        for name, feed in (("estimate", probe.instant), ("draw", probe.frame)):
            self._stages[name] = _Recording(stages[name], feed, self._stages["share"].tensors)

    def _execute(self, stage: str, feed: Feed) -> Feed:
        self._stages[stage](feed)
        return _download(stage, self._stages[stage].tensors)
