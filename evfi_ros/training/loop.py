"""The one training loop: every model, on one CPU or many GPUs, with validation and exact resume."""

from __future__ import annotations

import copy
import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from evfi_ros.errors import EvfiError, blame
from evfi_ros.files import atomic
from evfi_ros.networks import checkpoints
from evfi_ros.networks.base import Network
from evfi_ros.networks.label import FORMAT, Label
from evfi_ros.networks.realtime.migration import options_from_format_1
from evfi_ros.stream.models import MODELS
from evfi_ros.training.batches import Source, Tensorised, batches
from evfi_ros.training.recipe import Recipe
from evfi_ros.training.update import Updater
from evfi_ros.training.validation import Validation

_log = logging.getLogger(__name__)
_REPORT_EVERY = 50
_FREE_ON_RESUME = {"steps", "epochs", "check_every", "validation_examples"}

WEIGHTS = "weights.safetensors"
CHECKPOINT = "checkpoint.pt"


@dataclass(frozen=True)
class Processes:
    """This process's place under `torchrun`."""

    rank: int
    world: int
    device: torch.device


@contextmanager
def processes() -> Iterator[Processes]:
    rank, world, local = (int(os.environ.get(name, 0)) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
    device = torch.device("cuda", local) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if world > 1:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Processes(rank, max(world, 1), device)
    finally:
        if world > 1:
            distributed.destroy_process_group()


def first_weights(recipe: Recipe, start: Path | None) -> Network:
    """Return the recipe's network: seeded, then overwritten with what `start` holds."""
    torch.manual_seed(recipe.seed)
    if start is None:
        return checkpoints.build(recipe.model, recipe.options)
    label, loaded = checkpoints.load(start)
    if label.model != recipe.model:
        raise EvfiError(f"{start}: holds {label.model}, but the recipe trains {recipe.model}")
    network = checkpoints.build(recipe.model, {**label.options, **recipe.options})
    with blame(start):
        # Not strictly: a recipe may add attention to the authors' E-VFIA.
        network.load_state_dict(loaded.state_dict(), strict=False)
    return network


def _resume(path: Path, recipe: Recipe, network: Network) -> tuple[Network, list[dict[str, Any]] | None, int]:
    """Return a checkpoint's network, its optimisers' memory if that still fits, and its step."""
    with blame(path):
        saved = checkpoints.read_tensors(path)
        now = recipe.model_dump(mode="json", exclude=_FREE_ON_RESUME)
        if changed := [name for name, value in now.items() if saved["recipe"].get(name, value) != value]:
            raise EvfiError(f"was trained with another {', '.join(changed)}; choose a new output folder")
        label = Label(recipe.model, saved.get("options", network.options()), format=saved.get("format", 1))
        if label.is_outdated and not label.options["every_frame"]:
            # Format 1 recorded no options, and the shipped weights that the run began from have had others since.
            label = replace(label, options=options_from_format_1(recipe.options))
        network = checkpoints.build(recipe.model, label.options)
        checkpoints.fill(network, label, saved["network"])
    _log.info("resuming at step %d", saved["step"])
    return network, None if label.is_outdated else saved["optimizers"], int(saved["step"])


def _save(folder: Path, recipe: Recipe, network: Network, updater: Updater, step: int) -> None:
    state = {"recipe": recipe.model_dump(mode="json"), "step": step, "network": network.state_dict()}
    state |= {"format": FORMAT, "options": network.options()}
    with atomic(folder / CHECKPOINT) as draft, blame(folder / CHECKPOINT):
        torch.save(state | {"optimizers": updater.state()}, draft)
    if not recipe.keep_only_better:
        checkpoints.store(folder / WEIGHTS, recipe.model, network)


def train(
    recipe: Recipe,
    network: Network,
    sources: tuple[Source, Source],
    folder: Path,
    *,
    workers: int = 0,
    minutes: float = math.inf,
) -> list[str]:
    """Train on the first source and validate on the second; return a report, a line each.

    A folder that holds a checkpoint is resumed. After `minutes` the run saves and stops.
    """
    deadline = time.monotonic() + 60 * minutes
    first, memory, step = copy.deepcopy(network), None, 0
    if (folder / CHECKPOINT).exists():
        network, memory, step = _resume(folder / CHECKPOINT, recipe, network)
        first = first if memory else copy.deepcopy(network)
    elif (folder / WEIGHTS).exists():
        raise EvfiError(f"{folder / WEIGHTS}: is not from a run that can be resumed; choose a new output folder")
    models = [MODELS[recipe.model](mode, network.options()) for mode in recipe.modes]
    if "predict" in recipe.modes and not models[0].can_predict:
        raise EvfiError(f"{recipe.model} cannot predict: take predict out of the recipe's modes")
    steps = recipe.steps or math.ceil(recipe.epochs * sources[0].epoch * recipe.reuse / recipe.batch)
    with processes() as place:
        updater = Updater(network.to(place.device).train(), recipe, place.device, place.world)
        if memory:
            updater.restore(memory)
        validation = Validation(Tensorised(sources[1], models), recipe, folder) if place.rank == 0 else None
        before = (
            validation.run(first.to(place.device).train(), 0, steps) if validation and recipe.keep_only_better else {}
        )
        supply = batches(Tensorised(sources[0], models), recipe, step, place.device, workers, place.rank, place.world)
        losses: list[torch.Tensor] = []
        while step < steps:
            rate = recipe.rate_at(step, steps)
            losses.append(updater(next(supply), rate))
            step += 1
            if step % _REPORT_EVERY == 0:
                if validation:
                    validation.curves({"loss": float(torch.stack(losses).mean()), "learning_rate": rate}, step)
                losses.clear()
                if _agree(time.monotonic() > deadline, place):
                    break
            if validation and step % recipe.check_every == 0 and step < steps:
                _save(folder, recipe, network, updater, step)
                validation.run(network, step, steps)
        if validation is None:
            return []
        _save(folder, recipe, network, updater, step)
        after = validation.run(network, step, steps)
    report = [f"stopped at step {step} of {steps}; run the same command to go on"] if step < steps else []
    improved = []
    for mode in recipe.modes:
        score, plain = after[f"{mode}/psnr"], after[f"{mode}/blend_psnr"]
        was = f", {before[f'{mode}/psnr']:.2f} dB before training" if before else ""
        report.append(f"{mode}: {score:.2f} dB{was}, {plain:.2f} dB for {'hold' if mode == 'predict' else 'blend'}")
        if not before or score > before[f"{mode}/psnr"]:
            improved.append(mode)
        else:
            network.for_mode(mode).load_state_dict(first.for_mode(mode).state_dict())
            report[-1] += "; not better, so the first weights are kept"
    if not improved:
        return [*report, "no weights were written"]
    checkpoints.store(folder / WEIGHTS, recipe.model, network)
    return [*report, f"use them with --weights {folder / WEIGHTS}"]


def _agree(stop: bool, place: Processes) -> bool:
    """Return whether any process wants to stop, so that all stop at one step."""
    votes = torch.tensor(float(stop), device=place.device)
    if place.world > 1:
        distributed.all_reduce(votes)
    return bool(votes)
