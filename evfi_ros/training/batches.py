"""Batches that depend on the seed and the step alone, so that a resumed run sees what an unbroken one would."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Protocol

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from evfi_ros.engines.base import Feed
from evfi_ros.errors import EvfiError
from evfi_ros.networks.base import Tensors
from evfi_ros.stream.models.base import Model
from evfi_ros.training.examples import Example
from evfi_ros.training.recipe import Recipe


class Source(Protocol):
    """An endless, numbered supply of examples."""

    @property
    def epoch(self) -> int:
        """The number of examples in one pass."""

    def examples(self, index: int, models: Sequence[Model]) -> list[Example]:
        """Return example `index`, once for each model."""


class Tensorised(Dataset[Feed]):
    """A source's examples as network inputs, under the names `mode/input`."""

    def __init__(self, source: Source, models: Sequence[Model]) -> None:
        self._source, self._models = source, models

    def __getitem__(self, index: int) -> Feed:
        pairs = zip(self._source.examples(index, self._models), self._models, strict=True)
        return {f"{model.mode}/{name}": x[0] for example, model in pairs for name, x in example.tensors(model).items()}


def of_mode(batch: Tensors, mode: str) -> Tensors:
    return {name.removeprefix(f"{mode}/"): x for name, x in batch.items() if name.startswith(f"{mode}/")}


def _one_thread(_: int) -> None:
    cv2.setNumThreads(0)


def batches(
    dataset: Tensorised, recipe: Recipe, first_step: int, device: torch.device, workers: int, rank: int, world: int
) -> Iterator[Tensors]:
    """Yield this process's share of each batch.

    A batch is drawn from a pool of the latest examples, kept on the device, because a GPU learns from
    examples faster than a CPU makes them. With `reuse` 1 the pool is the batch.
    """
    if recipe.batch % (world * recipe.reuse):
        raise EvfiError(f"batch={recipe.batch} must be a multiple of reuse times processes, {recipe.reuse * world}")
    share = recipe.batch // world
    fresh = share // recipe.reuse
    chunks = max(recipe.pool // world, share) // fresh
    wanted = (range((k * world + rank) * fresh, (k * world + rank + 1) * fresh) for k in itertools.count(first_step))
    loader = DataLoader(
        dataset,
        batch_sampler=map(list, wanted),
        num_workers=workers,
        worker_init_fn=_one_thread,
        pin_memory=device.type == "cuda",
    )
    pool: Tensors = {}
    for chunk, examples in enumerate(loader, start=first_step):
        pool = pool or {name: x.new_empty((chunks, *x.shape), device=device) for name, x in examples.items()}
        for name, x in examples.items():
            pool[name][chunk % chunks].copy_(x, non_blocking=True)
        step = chunk - chunks + 1
        if step >= first_step:
            drawn = np.random.default_rng([recipe.seed, step]).choice(chunks * fresh, share, replace=False)
            chosen = torch.from_numpy(np.sort(drawn)).to(device, non_blocking=True)
            yield {name: x.flatten(0, 1)[chosen] for name, x in pool.items()}
