"""`networks.realtime.contrast`. Every map that it compares is a weighted sum of a few, so their products suffice."""

from __future__ import annotations

import numpy as np

from evfi_ros.engines.fused.lanes import LANES, everywhere, load, total
from evfi_ros.engines.fused.layers import Layers, Perceptron
from evfi_ros.engines.fused.planes import Planes, inside, planes_kernel
from evfi_ros.items import Array
from evfi_ros.networks.realtime.constants import BINS, HIDDEN, PRIOR_WEIGHT, SUMMARY, USUAL_CONTRAST


@planes_kernel
def _multiply_all(these: Planes, those: Planes, products: Planes) -> None:
    for i in range(len(these)):
        for j in range(len(those)):
            sums = everywhere(0.0)
            for y in range(these.shape[1]):
                row = everywhere(0.0)
                for x in range(0, these.shape[2], LANES):
                    row += inside(these, i, y, x) * load(those, j, y, x)
                sums += row
            products[0, i, j] = total(sums)


def _products(these: Planes, those: Planes) -> Array:
    products = np.empty((1, len(these), len(those)), np.float32)
    _multiply_all(these, those, products)
    return products[0].astype(float)


class ContrastFit:
    def __init__(self, layers: Layers) -> None:
        self._describe = Perceptron(layers / "describe", BINS + 10, HIDDEN, SUMMARY)
        self._correct = Perceptron(layers / "correct", SUMMARY, 4)

    def __call__(self, maps: Planes, coarse: Planes, bins: Planes, facts: Array) -> tuple[Array, Array]:
        """Return the log-brightness step of a darker and of a brighter event, and the interval's summary.

        `maps` are the log change, and the signed sum and the count of events, at quarter size like the mean sums in
        `bins`. `coarse` is `maps` at a sixteenth.
        """
        dots, (change, signed, count) = _products(maps, maps), np.eye(3)
        energy = dots[1, 1]
        common = (dots[1, 0] + PRIOR_WEIGHT * USUAL_CONTRAST) / (energy + PRIOR_WEIGHT)
        overlap = dots[2, 1] / (energy + PRIOR_WEIGHT)
        left, apart = change - common * signed, count - overlap * signed
        apart_energy = apart @ dots @ apart
        imbalance = apart @ dots @ left / (apart_energy + 0.05 * energy + 4 * PRIOR_WEIGHT)
        step, left = common - imbalance * overlap, left - imbalance * apart

        bin_energy = np.array([_products(bins[k : k + 1], bins[k : k + 1])[0, 0] for k in range(BINS)]) / 16
        timing = _products(bins, maps) @ left / 4 / (bin_energy + PRIOR_WEIGHT) / (abs(common) + 0.02)
        coarse_dots = _products(coarse, coarse)
        evidence = [
            *np.tanh([*timing / 2, 3 * common, 10 * imbalance]),
            left @ dots @ left / (dots[0, 0] + 0.01),
            left @ coarse_dots @ left / (coarse_dots[0, 0] + 0.001),
            energy / (energy + 4),
            energy / (energy + apart_energy + PRIOR_WEIGHT),
            dots[1, 2] / (dots[2, 2] + PRIOR_WEIGHT),
            np.tanh(5 * coarse[0].mean()),
            *facts,
        ]
        summary = self._describe(np.array(evidence, np.float32))
        correction = self._correct(summary)
        return np.array([imbalance - step, imbalance + step]) * (1 + correction[:2]) + 0.1 * correction[2:], summary
