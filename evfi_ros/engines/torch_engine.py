"""torch: eager anywhere, or in FP16 as recorded CUDA graphs."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from evfi_ros.engines.base import RESULTS, Engine, Feed, Probe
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
        return {name: torch.from_numpy(x).to(self._device) for name, x in feed.items()}

    @torch.inference_mode()
    @_true_fp32()
    def share(self, feed: Feed) -> None:
        self._shared = self._upload(feed)
        self._shared |= self._network.share(self._shared)

    @torch.inference_mode()
    @_true_fp32()
    def draw(self, feed: Feed) -> Feed:
        drawn = self._network.draw(self._shared | self._upload(feed))
        return {name: drawn[name].cpu().numpy() for name in RESULTS if name in drawn}


class _Recording:
    """One stage as a CUDA graph, which reads and writes the same device memory at every replay."""

    def __init__(self, stage: Stage, feed: Feed, given: Tensors) -> None:
        self._inputs = {name: torch.from_numpy(x).cuda() for name, x in feed.items()}
        self.tensors = given | self._inputs
        with torch.autocast("cuda", torch.float16, cache_enabled=False):
            # Kernels are chosen, and Torch-TensorRT compiles, in the first runs, which cannot be recorded.
            works = all(stage(self.tensors) for _ in range(3))
            self._graph = torch.cuda.CUDAGraph() if works else None
            if self._graph:
                with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                    self.tensors |= stage(self.tensors)
        self(feed)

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


class CudaGraphEngine(Engine):
    @torch.no_grad()
    def __init__(self, network: Network, probe: Probe, *, tensorrt: bool) -> None:
        how = "Torch-TensorRT, CUDA graphs" if tensorrt else "CUDA graphs"
        self.description = f"torch {torch.__version__} ({torch.cuda.get_device_name()}, FP16, {how})"
        self._network = network = copy.deepcopy(network).cuda()
        share, draw = (
            map(_through_tensorrt, (network.share, network.draw)) if tensorrt else (network.share, network.draw)
        )
        self._share = _Recording(share, probe.shared, {})
        self._draw = _Recording(draw, probe.frame, self._share.tensors)
        drawn = self._draw.tensors
        self._results = {name: torch.empty(drawn[name].shape, pin_memory=True) for name in RESULTS if name in drawn}

    def share(self, feed: Feed) -> None:
        self._share(feed)

    def draw(self, feed: Feed) -> Feed:
        self._draw(feed)
        for name, result in self._results.items():
            result.copy_(self._draw.tensors[name], non_blocking=True)
        torch.cuda.current_stream().synchronize()
        return {name: result.numpy() for name, result in self._results.items()}
