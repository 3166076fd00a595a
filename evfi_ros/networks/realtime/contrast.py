"""How much brightness one event stands for, and how far this interval's events can be trusted."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from evfi_ros.networks.layers import conv, shrink
from evfi_ros.networks.realtime.constants import BINS, SUMMARY

HIDDEN = 64  # Of each perceptron.
USUAL_CONTRAST = 0.2
PRIOR_WEIGHT = 0.25  # A few events' worth: it only decides when there are next to none.


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(dim=(2, 3), keepdim=True)


def perceptron(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(conv(inputs, HIDDEN, 1), nn.LeakyReLU(0.1), conv(HIDDEN, outputs, 1))


class ContrastFit(nn.Module):
    """Fits the darker and brighter thresholds by least squares, then corrects the fit from how well it went."""

    def __init__(self) -> None:
        super().__init__()
        self.describe = perceptron(BINS + 13, SUMMARY)
        self.correct = conv(SUMMARY, 4, 1)

    def forward(self, log_change: Tensor, counts: Tensor, bins: Tensor, facts: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log-brightness step of a darker and of a brighter event, and the interval's summary.

        All maps are at quarter size, where sensor noise has mostly averaged out.
        """
        darker, brighter = counts.split(1, dim=1)
        signed = brighter - darker
        energy = _dot(signed, signed)
        common = (_dot(signed, log_change) + PRIOR_WEIGHT * USUAL_CONTRAST) / (energy + PRIOR_WEIGHT)
        left = log_change - common * signed

        # The part of the event count that the signed sum does not explain measures the thresholds' imbalance.
        total = brighter + darker
        overlap = _dot(total, signed) / (energy + PRIOR_WEIGHT)
        apart = total - overlap * signed
        apart_energy = _dot(apart, apart)
        imbalance = _dot(apart, left) / (apart_energy + 0.05 * energy + 4 * PRIOR_WEIGHT)
        step = common - imbalance * overlap
        left = left - imbalance * apart

        # Late events and long exposures show as first and last bins that weigh more or less than the others.
        timing = _dot(bins, left) / (_dot(bins, bins) + PRIOR_WEIGHT) / (common.abs() + 0.02)
        changed = _dot(log_change, log_change) + 0.01
        coarse_left, coarse_change = shrink(left, 4), shrink(log_change, 4)
        evidence = [
            torch.tanh(timing / 2),
            torch.tanh(3 * common),
            torch.tanh(10 * imbalance),
            _dot(left, left) / changed,
            _dot(coarse_left, coarse_left) / (_dot(coarse_change, coarse_change) + 0.001),
            energy / (energy + 4),
            energy / (energy + apart_energy + PRIOR_WEIGHT),
            _dot(signed, total) / (_dot(total, total) + PRIOR_WEIGHT),
            torch.tanh(5 * log_change.mean(dim=(2, 3), keepdim=True)),
            facts,
        ]
        summary = self.describe(torch.cat(evidence, dim=1))
        gain, offset = self.correct(summary).float().split(2, dim=1)
        steps = torch.cat([imbalance - step, imbalance + step], dim=1)
        return steps * (1 + gain) + 0.1 * offset, summary.float()
