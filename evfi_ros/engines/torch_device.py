"""A torch device as one queue of work. On the CPU, where the tests run it, everything happens at once."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from evfi_ros.engines.device import Device, Work
from evfi_ros.items import Array

_WARM_UP_RUNS = 3  # Kernels are chosen, and Torch-TensorRT compiles, in the first runs, which cannot be recorded.


class TorchDevice(Device):
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._stream = torch.cuda.Stream() if kind == "cuda" else None
        # No result of a graph stays in its own memory, so all of them can use the same.
        self._scratch = torch.cuda.graph_pool_handle() if kind == "cuda" else None
        self.name = torch.cuda.get_device_name() if kind == "cuda" else kind.upper()

    def active(self) -> AbstractContextManager[object]:
        return nullcontext() if self._stream is None else torch.cuda.stream(self._stream)

    def allocate(self, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self.kind)

    def pin(self, size: int) -> Array:
        return torch.empty(size, dtype=torch.uint8, pin_memory=self._stream is not None).numpy()

    def upload(self, target: Tensor, source: Array) -> None:
        self.copy(target, torch.from_numpy(source))

    def download(self, target: Array, source: Tensor) -> None:
        self.copy(torch.from_numpy(target), source)

    def copy(self, target: Tensor, source: Tensor) -> None:
        target.copy_(source, non_blocking=True)

    def record(self, work: Work) -> Work:
        if self._stream is None:
            work()
            return work
        for _ in range(_WARM_UP_RUNS):
            work()
        graph = torch.cuda.CUDAGraph()
        # The node may be running another engine on another thread.
        with torch.cuda.graph(graph, self._scratch, self._stream, capture_error_mode="thread_local"):
            work()
        return graph.replay

    def wait(self) -> None:
        if self._stream is not None:
            self._stream.synchronize()
