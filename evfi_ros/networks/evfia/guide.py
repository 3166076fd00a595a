"""Our addition to E-VFIA: the picture that the events' integral gives, which a guided network improves on."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from evfi_ros.networks.layers import shrink

WINDOW_BINS = 8
HINTS = 6
_DARK = 0.04  # Of white, added before the logarithm.
_CLIPPED = 0.98
_FIT_CELL = 4  # Pixels on a side, over which the sensor's noise averages out.
_DOUBT = 2.0  # An event leaves a keyframe as unreliable as this many intervals of time do.
_HALF_ACTIVE = 0.1  # Of white.
_MOST_CHANGE = 4.0  # Of log brightness. A hot pixel would overflow.


@dataclass(frozen=True)
class Guide:
    """Each list has an entry for each keyframe.

    Attributes:
        picture: The frame by event integration.
        activity: Near 0 where the nearest keyframes are like `picture`, and near 1 where they are not.
        keyframes: As they were taken.
        carried: The keyframes, each with its events up to the target added.
        slots: Voxel grids of the change in log brightness toward the target.
        hints: How each keyframe compares with `picture`, for the encoders.
    """

    picture: Tensor
    activity: Tensor
    keyframes: list[Tensor]
    carried: list[Tensor]
    slots: list[Tensor]
    hints: list[Tensor]


def _grey(picture: Tensor) -> Tensor:
    return picture.mean(dim=1, keepdim=True)


def _blur(maps: Tensor) -> Tensor:
    return functional.avg_pool2d(maps, 3, 1, 1)


def _fit_steps(greys: list[Tensor], counts: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the log-brightness steps of a darker and a brighter event, and the share of change that they explain."""
    starts, ends = torch.cat(greys[:-1], dim=1), torch.cat(greys[1:], dim=1)
    seen = (torch.maximum(starts, ends) < _CLIPPED).float()
    change = shrink(seen * torch.log((ends + _DARK) / (starts + _DARK)), _FIT_CELL)
    intervals = torch.stack([counts[0], counts[1] + counts[2], counts[3]], dim=2)
    darker, brighter = (shrink(seen * each, _FIT_CELL) for each in intervals.unbind(1))
    signed, total = brighter - darker, brighter + darker
    pairs = (signed, signed), (signed, total), (total, total), (signed, change), (total, change), (change, change)
    ss, st, tt, sc, tc, cc = ((a * b).sum(dim=(1, 2, 3), keepdim=True) for a, b in pairs)
    # Least squares, held to small and equal steps where the events say little.
    ss, tt = ss + 0.25, tt + 0.05 * ss + 1
    determinant = ss * tt - st * st
    common, imbalance = (sc * tt - tc * st) / determinant, (tc * ss - sc * st) / determinant
    return imbalance - common, imbalance + common, (common * sc + imbalance * tc) / (cc + 0.01)


def make_guide(keyframes: list[Tensor], windows: list[Tensor], phase: Tensor) -> Guide:
    """`windows` count the darker, then the brighter events from each keyframe toward the target, in bins."""
    greys = [_grey(keyframe) for keyframe in keyframes]
    halves = [window.split(WINDOW_BINS, dim=1) for window in windows]
    counts = [torch.cat([half.sum(dim=1, keepdim=True) for half in both], dim=1) for both in halves]
    darker, brighter, explained = _fit_steps(greys, counts)
    # The later two run backwards in time.
    slots = [way * (darker * off + brighter * on) for way, (off, on) in zip((1, 1, -1, -1), halves, strict=True)]
    changes = _to_target([slot.sum(dim=1, keepdim=True) for slot in slots])
    doubts = _to_target([_DOUBT * _blur(count.sum(dim=1, keepdim=True)) for count in counts])
    distances = [1 + phase, phase, 1 - phase, 2 - phase]

    def carry(index: int, change: Tensor) -> Tensor:
        return ((keyframes[index] + _DARK) * change.clamp(-_MOST_CHANGE, _MOST_CHANGE).exp() - _DARK).clamp(0, 1)

    # Single events are coarser than the change that they stand for. What is white at both ends may be far brighter.
    seen = (torch.minimum(greys[1], greys[2]) < _CLIPPED).float()
    first, second = (carry(index, seen * (changes[index] + _blur(changes[index])) / 2) for index in (1, 2))
    picture = first + (second - first) * ((phase + doubts[1]) / (1 + doubts[1] + doubts[2]))
    carried, grey = [carry(index, change) for index, change in enumerate(changes)], _grey(picture)
    hints = []
    for own, new, doubt, distance in zip(greys, carried, doubts, distances, strict=True):
        compared = functional.softsign(torch.cat([20 * (own - grey), 20 * (_grey(new) - grey), doubt], dim=1))
        context = grey, explained.expand_as(grey), (distance / 2).expand_as(grey)
        hints.append(torch.cat([compared, torch.cat(context, dim=1) - 0.5], dim=1))
    apart = _blur((greys[1] - grey).abs() + (greys[2] - grey).abs())
    return Guide(
        picture,
        apart / (apart + _HALF_ACTIVE),
        keyframes,
        carried,
        [functional.softsign(4 * slot) for slot in slots],
        hints,
    )


def _to_target(windows: list[Tensor]) -> list[Tensor]:
    """Return the sums from each keyframe all the way to the target."""
    earlier, first, second, later = windows
    return [earlier + first, first, second, later + second]
