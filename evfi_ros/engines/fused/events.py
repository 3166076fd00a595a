"""What `networks.realtime.network` does with the events at full and at half size."""

from __future__ import annotations

from evfi_ros.engines.fused.lanes import LANES, everywhere, load, store, total
from evfi_ros.engines.fused.planes import (
    Planes,
    clamp,
    enlarged,
    exp,
    grey,
    log_ratio,
    planes_kernel,
    source_rows,
    tanh,
)
from evfi_ros.networks.realtime.constants import DARK

FIRST, SECOND, LOG_CHANGE, SIGNED, COUNT, CHANGED = range(6)  # The planes that describe an interval.
_CELL = 16


@planes_kernel
def mean(first: Planes, second: Planes) -> float:
    brightness = 0.0
    for y in range(first.shape[1]):
        sums = everywhere(0.0)
        for x in range(0, first.shape[2], LANES):
            sums += grey(first, y, x) + grey(second, y, x)
        brightness += total(sums)
    return brightness / (2 * first.shape[1] * first.shape[2])


@planes_kernel
def describe(first: Planes, second: Planes, counts: Planes, gain: float, interval: Planes) -> None:
    for y in range(interval.shape[1]):
        for x in range(0, interval.shape[2], LANES):
            a, b = grey(first, y, x) * gain, grey(second, y, x) * gain
            darker, brighter, change = load(counts, 0, y, x), load(counts, 1, y, x), log_ratio(b + DARK, a + DARK)
            values = a, b, change, brighter - darker, brighter + darker, abs(change) * 1e5 + brighter + darker
            for plane in range(len(values)):
                store(interval, plane, y, x, values[plane])


@planes_kernel
def find_misfit(interval: Planes, darker: float, brighter: float, misfit: Planes, bridge: Planes) -> None:
    """Write what the events miss of the second keyframe, and as `bridge` each event's part of that."""
    for y in range(interval.shape[1]):
        for x in range(0, interval.shape[2], LANES):
            count = load(interval, COUNT, y, x)
            explained = load(interval, SIGNED, y, x) * ((brighter - darker) / 2) + count * ((brighter + darker) / 2)
            gap = load(interval, LOG_CHANGE, y, x) - explained
            store(misfit, 0, y, x, tanh(gap))
            store(misfit, 1, y, x, tanh(count * 0.25))
            for plane in range(len(bridge)):
                store(bridge, plane, y, x, gap / (count + 0.5))


@planes_kernel
def read_bins(bins: Planes, contrast: float, retiming: Planes, squashed: Planes, retimed: Planes) -> None:
    """Write the squashed bins, and their reweighted sum."""
    for y in range(bins.shape[1]):
        for x in range(0, bins.shape[2], LANES):
            sums = everywhere(0.0)
            for k in range(len(bins)):
                sums += load(bins, k, y, x) * retiming[0, 0, k]
                store(squashed, k, y, x, tanh(load(bins, k, y, x) * (0.02 + contrast / 4)))
            store(retimed, 0, y, x, sums * (contrast / 8))


@planes_kernel
def integrate(
    since: Planes,
    wide: Planes,
    darker_step: float,
    brighter_step: float,
    origin: Planes,
    bridge: Planes,
    phase: float,
    white: float,
    guide: Planes,
) -> None:
    """`RealtimeMode._integrate`, with the retimed bins widened. When predicting, `bridge` has no planes."""
    for y in range(guide.shape[1]):
        rows = source_rows(wide, y, guide.shape[1])
        for x in range(0, guide.shape[2], LANES):
            darker, brighter = load(since, 0, y, x), load(since, 1, y, x)
            change = enlarged(wide, 0, rows, x) + darker * darker_step + brighter * brighter_step
            if len(bridge):
                change += (darker + brighter + 0.5 * phase) * load(bridge, 0, y, x)
            store(guide, 0, y, x, min((load(origin, 0, y, x) + DARK) * exp(clamp(change, -4.0, 4.0)) - DARK, white))


@planes_kernel
def keep_still(changed: Planes, since: Planes, second: Planes, activity: Planes, image: Planes) -> None:
    """Where nothing at all has changed in a cell or beside it, put the keyframe back."""
    rows, cells = changed.shape[1:]
    for row in range(rows):
        for cell in range(cells):
            activity[0, row, cell] = _CELL * _CELL * changed[0, row, cell]
            if activity[0, row, cell] < 1:
                sums = everywhere(0.0)
                for y in range(_CELL * row, _CELL * (row + 1)):
                    for x in range(_CELL * cell, _CELL * (cell + 1), LANES):
                        sums += load(since, 0, y, x) + load(since, 1, y, x)
                activity[0, row, cell] += total(sums)
    for row in range(rows):
        for cell in range(cells):
            moving = activity[0, row, cell]
            if moving >= 1:
                continue
            for y in range(max(row - 1, 0), min(row + 2, rows)):
                for x in range(max(cell - 1, 0), min(cell + 2, cells)):
                    moving = max(moving, activity[0, y, x])
            for colour in range(len(image) if moving < 1 else 0):
                for y in range(_CELL * row, _CELL * (row + 1)):
                    for x in range(_CELL * cell, _CELL * (cell + 1), LANES):
                        kept = load(second, colour, y, x)
                        store(image, colour, y, x, kept + (load(image, colour, y, x) - kept) * moving)
