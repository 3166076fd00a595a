"""Scoring every exposure, readout and lag at once, by how well the events then predict the change between frames.

An exposure is taken to average the log of the light. That is only roughly true, but it is linear in the events.
"""

from __future__ import annotations

import numpy as np

from evfi_ros.compiled import kernel
from evfi_ros.items import Array
from evfi_ros.shutter.integral import Response
from evfi_ros.shutter.patches import Patches

# All as shares of an interval.
EXPOSURES = np.linspace(0, 1, 11)
READOUTS = np.linspace(-1, 1, 41)
LAGS = np.linspace(-0.2, 0.2, 17)
REACH = 0.8  # The events that are looked at, before the first frame and after the second.

_SLICES = 40  # In an interval.
_MARGIN = round(REACH * _SLICES)
_BANDS = 16


def fits(patches: Patches) -> Array:
    """Return readouts x lags x exposures: how well the events then predict the change, as a correlation."""
    (start, end), events = patches.times, patches.events
    bands = ((patches.heights + 0.5) * _BANDS).astype(np.int64)
    change = patches.change(Response.dark)
    products, energies = _band_sums(events.t, events.y, events.p, start, end - start, change, bands)
    heights = np.bincount(bands, patches.heights, _BANDS) / np.maximum(np.bincount(bands, None, _BANDS), 1)
    return _along_lines(products, energies, heights) / np.sqrt(np.square(change).sum() + 1e-3)


@kernel
def _band_sums(
    t: Array, patch: Array, p: Array, start: int, duration: int, change: Array, bands: Array
) -> tuple[Array, Array]:
    """Return bands x shifts x exposures: the sums of a least-squares fit of the change by the events."""
    slices, shifts = _SLICES + 2 * _MARGIN, 2 * _MARGIN + 1
    signs, per_slice = np.zeros((len(change), slices), np.float32), _SLICES / duration
    for i in range(len(t)):
        place = (t[i] - start) * per_slice + _MARGIN
        if 0 <= place < slices:
            signs[patch[i], int(place)] += np.float32(2 * np.int32(p[i] & 1) - 1)
    products, energies = np.zeros((2, _BANDS, shifts, len(EXPOSURES)))
    between, area = np.empty(shifts), np.zeros(shifts)
    for n in range(len(change)):
        between[0] = signs[n, :_SLICES].sum()
        for k in range(1, shifts):
            between[k] = between[k - 1] + signs[n, k - 1 + _SLICES] - signs[n, k - 1]
            area[k] = area[k - 1] + (between[k - 1] + between[k]) / 2
        for e in range(len(EXPOSURES)):
            half = round(EXPOSURES[e] * _SLICES / 2)
            for k in range(shifts):
                first, last = max(k - half, 0), min(k + half, shifts - 1)
                predicted = (area[last] - area[first]) / (last - first) if half else between[k]
                products[bands[n], k, e] += predicted * change[n]
                energies[bands[n], k, e] += predicted * predicted
    return products, energies


@kernel
def _along_lines(products: Array, energies: Array, heights: Array) -> Array:
    scores = np.empty((len(READOUTS), len(LAGS), len(EXPOSURES)))
    product, energy = np.empty((2, len(EXPOSURES)))
    for r in range(len(READOUTS)):
        for g in range(len(LAGS)):
            product[:], energy[:] = 0, 30
            for band in range(_BANDS):
                place = (LAGS[g] + READOUTS[r] * heights[band]) * _SLICES + _MARGIN
                k, share = int(place), place % 1
                for e in range(len(EXPOSURES)):
                    product[e] += (1 - share) * products[band, k, e] + share * products[band, k + 1, e]
                    energy[e] += (1 - share) * energies[band, k, e] + share * energies[band, k + 1, e]
            for e in range(len(EXPOSURES)):
                scores[r, g, e] = product[e] / np.sqrt(energy[e])
    return scores
