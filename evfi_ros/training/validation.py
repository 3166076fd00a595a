"""Scores on examples that are not trained on, and the TensorBoard record of a run."""

from __future__ import annotations

import logging
from collections import defaultdict
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Subset

from evfi_ros.errors import require
from evfi_ros.networks.base import Network
from evfi_ros.training.batches import Tensorised, of_mode
from evfi_ros.training.losses import LOSSES, masked_mean
from evfi_ros.training.recipe import Recipe

_log = logging.getLogger(__name__)
_PICTURES = 4


def _psnr(image: Tensor, truth: Tensor, valid: Tensor) -> Tensor:
    # Rounding to 8 bits leaves this much error, which keeps one still example from deciding a mean.
    return -10 * torch.log10(masked_mean((image.clamp(0, 1) - truth).square(), valid) + 1 / 12 / 255**2)


class Validation:
    def __init__(self, dataset: Tensorised, recipe: Recipe, folder: Path) -> None:
        self._recipe = recipe
        self._batches = DataLoader(Subset(dataset, range(recipe.validation_examples)), min(recipe.batch, 32))
        self._board = require("torch.utils.tensorboard", "train", "training").SummaryWriter(folder)

    def curves(self, values: dict[str, float], step: int) -> None:
        for name, value in values.items():
            self._board.add_scalar(name, value, step)

    @torch.no_grad()
    def run(self, network: Network, step: int, steps: int) -> dict[str, float]:
        """Return each mode's loss and PSNR, beside the PSNR of a blend (or, when predicting, a hold)."""
        device, scores = next(network.parameters()).device, defaultdict[str, list[float]](list)
        for index, both_modes in enumerate(self._batches):
            for mode in self._recipe.modes:
                batch = {name: x.to(device) for name, x in of_mode(both_modes, mode).items()}
                made, truth = network.for_mode(mode)(batch)["image"], batch["truth"]
                plain = torch.lerp(batch["first"], batch["second"], batch["blend_share"])
                scores[f"{mode}/psnr"] += _psnr(made, truth, batch["valid"]).tolist()
                scores[f"{mode}/blend_psnr"] += _psnr(plain, truth, batch["valid"]).tolist()
                scores[f"{mode}/loss"] += [float(LOSSES[self._recipe.loss](network.for_mode(mode), batch))] * len(made)
                if index == 0:
                    sheet = torch.cat([plain, made, truth, 4 * (made - truth).abs()], dim=3)[:_PICTURES].clamp(0, 1)
                    self._board.add_image(f"{mode}/blend, made, truth, error", torch.cat(list(sheet), dim=1), step)
        means = {name: sum(values) / len(values) for name, values in scores.items()}
        self.curves(means, step)
        self._board.flush()
        _log.info("step %d of %d: %s", step, steps, ", ".join(f"{name} {mean:.3f}" for name, mean in means.items()))
        return means
