"""One update of the weights."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from evfi_ros.networks.base import Network, Tensors
from evfi_ros.training.batches import of_mode
from evfi_ros.training.losses import LOSSES
from evfi_ros.training.optimizers import make_optimizers
from evfi_ros.training.recipe import Recipe

_STEPS_BEFORE_RECORDING = 3  # cuDNN chooses its kernels and the optimisers make their state.


class _Objective(nn.Module):
    """The sum of the modes' losses. On a GPU they run side by side, as none fills it."""

    def __init__(self, network: Network, recipe: Recipe, device: torch.device) -> None:
        super().__init__()
        self.network, self._recipe, self._on_gpu = network, recipe, device.type == "cuda"
        self._streams = [torch.cuda.Stream(device) if self._on_gpu else None for _ in recipe.modes]

    def forward(self, batch: Tensors) -> Tensor:
        losses = []
        mixed = self._on_gpu and self._recipe.mixed_precision
        for mode, stream in zip(self._recipe.modes, self._streams, strict=True):
            if stream:
                stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream), torch.autocast("cuda", torch.bfloat16, mixed, cache_enabled=False):
                losses.append(LOSSES[self._recipe.loss](self.network.for_mode(mode), of_mode(batch, mode)))
        for stream in filter(None, self._streams):
            torch.cuda.current_stream().wait_stream(stream)
        return torch.stack(losses).sum()


class Updater:
    """Runs updates: across processes under `torchrun`, and as one recorded CUDA graph on a single GPU."""

    def __init__(self, network: Network, recipe: Recipe, device: torch.device, world: int) -> None:
        trained = {id(p) for mode in recipe.modes for p in network.for_mode(mode).parameters()}
        for name, parameter in network.named_parameters():
            parameter.requires_grad_(name.startswith(recipe.trains) and id(parameter) in trained)
        self._parameters: list[Tensor] = [p for p in network.parameters() if p.requires_grad]
        self._optimizers = make_optimizers(recipe, self._parameters)
        objective = _Objective(network, recipe, device)
        self._objective = DistributedDataParallel(objective) if world > 1 else objective
        self._clip = recipe.clip
        self._until_recording = _STEPS_BEFORE_RECORDING if device.type == "cuda" and world == 1 else -1
        self._recorded: tuple[torch.cuda.CUDAGraph, Tensors, Tensor] | None = None

    def __call__(self, batch: Tensors, rate: float) -> Tensor:
        """Learn from a batch, and return its loss."""
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"].fill_(rate)
        if self._until_recording == 0:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self._recorded = graph, batch, self._update(batch)
        self._until_recording -= 1
        if self._recorded is None:
            return self._update(batch)
        graph, inputs, loss = self._recorded
        for name, x in batch.items():
            inputs[name].copy_(x)
        graph.replay()
        return loss.clone()

    def _update(self, batch: Tensors) -> Tensor:
        for optimizer in self._optimizers:
            optimizer.zero_grad()
        loss: Tensor = self._objective(batch)
        loss.backward()
        if self._clip:
            nn.utils.clip_grad_norm_(self._parameters, self._clip)
        for parameter in self._parameters:
            # One broken example must not end a run of hours.
            torch.nan_to_num_(parameter.grad, 0, 0, 0)  # type: ignore[arg-type]
        for optimizer in self._optimizers:
            optimizer.step()
        return loss.detach()

    def state(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict()["state"] for optimizer in self._optimizers]

    def restore(self, states: list[dict[str, Any]]) -> None:
        """Take the optimisers' memory but not their settings, so that a run can move between CPU and GPU."""
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
