"""The recipes' optimisers. Rates are tensors, so that a recorded CUDA graph follows the schedule."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Adamax, AdamW, Optimizer

from evfi_ros.training.recipe import Recipe

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Jordan et al., "Muon", 2024.
_THINNEST = 16


class Muon(Optimizer):
    """Orthogonalised momentum. Unlike torch's, it takes convolutions, batches them by shape, and can be recorded."""

    def __init__(self, parameters: Iterable[Tensor], lr: Tensor, weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for parameter in parameters:
            by_shape[parameter.shape].append(parameter)
        super().__init__([{"params": group} for group in by_shape.values()], {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            parameters = group["params"]
            gradients = torch.stack([parameter.grad for parameter in parameters]).flatten(2)
            momentum = self.state[parameters[0]].setdefault("momentum", torch.zeros_like(gradients))
            update = _orthogonalise(gradients.lerp(momentum.lerp_(gradients, 1 - _MOMENTUM), _MOMENTUM))
            # This size gives the steps of AdamW at the same rate.
            update = update * (-0.2 * max(update.shape[1:]) ** 0.5 * group["lr"])
            torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(parameters, update.reshape(-1, *parameters[0].shape).unbind())


def _orthogonalise(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices


def make_optimizers(recipe: Recipe, parameters: list[Tensor]) -> list[Optimizer]:
    rate = torch.tensor(recipe.learning_rate, device=parameters[0].device)
    on_gpu, decay = rate.is_cuda, recipe.weight_decay
    if recipe.optimizer == "adamax":
        return [Adamax(parameters, rate, weight_decay=decay, capturable=on_gpu)]
    if recipe.optimizer == "adamw":
        return [AdamW(parameters, rate, weight_decay=decay, capturable=on_gpu, fused=True)]
    wide = [p for p in parameters if p.ndim > 1 and len(p) >= _THINNEST and p[0].numel() >= _THINNEST]
    thin = [p for p in parameters if all(p is not other for other in wide)]
    return [Muon(wide, rate, decay), AdamW(thin, rate, (0.9, 0.99), weight_decay=0, capturable=on_gpu, fused=True)]
